#include "core/device.h"

#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "core/pool.h"
#include "core/system.h"

size_t host_memory_size(void) {
    struct sysinfo info;
    if (sysinfo(&info)) return (size_t)1 << 47;
    return ((size_t)info.totalram + info.totalswap) * info.mem_unit;
}

static Error *choose_strategy(const Driver *driver, const DeviceOptions *options,
                              const Strategy **strategy) {
    bool recycle = driver->is_host && !options->preallocate;
    *strategy = recycle ? &RECYCLING_STRATEGY : &BFC_STRATEGY;
    const Strategy *named[] = {&BFC_STRATEGY, &PLATFORM_STRATEGY, &ORDERED_STRATEGY};
    for (size_t i = 0; i < COUNT_OF(named); i++) {
        if (!strcmp(options->allocator, named[i]->name)) *strategy = named[i];
    }
    if (*strategy != &ORDERED_STRATEGY || driver->allocate_ordered) return NULL;
    return error_new(FAILED_PRECONDITION,
                     "The cuda_async allocator needs CUDA's stream-ordered pool, which the %s "
                     "driver does not have. Use default, platform or bfc.",
                     driver->name);
}

static Error *open_allocator(Device *device, Space space, const Strategy *strategy, int64_t limit,
                             bool preallocate) {
    Allocator *allocator = &device->allocators[space];
    *allocator = (Allocator){device, space, strategy, .stats.limit = limit};
    if (!strategy->open || strategy->open(allocator, preallocate)) return NULL;
    return error_new(RESOURCE_EXHAUSTED, "Cannot preallocate memory on device %d.",
                     device->options.id);
}

static int64_t device_memory_limit(const DeviceOptions *options, size_t total) {
    int64_t limit = (int64_t)(total * options->memory_fraction) - options->set_aside;
    if (options->memory_limit >= 0 && options->memory_limit < limit) return options->memory_limit;
    return limit > 0 ? limit : 0;
}

Error *device_open(const char *driver_name, const DeviceOptions *options, Device **result) {
    const Driver *driver = driver_named(driver_name);
    if (!driver) return error_new(INVALID_ARGUMENT, "There is no driver named %s.", driver_name);
    const Strategy *strategy;
    TRY(choose_strategy(driver, options, &strategy));
    void *self;
    size_t total;
    TRY(driver->open(options->ordinal, &self, &total));

    Device *device = NEW(Device, 1);
    *device = (Device){driver, self, *options, .holds = 1};
    device->options.allocator = strategy->name;
    const Strategy *pinned = strategy == &PLATFORM_STRATEGY ? strategy : &RECYCLING_STRATEGY;
    Error *error = open_allocator(device, SPACE_PINNED_HOST, pinned, host_memory_size(), false);
    if (!error) {
        error = open_allocator(device, SPACE_DEVICE, strategy, device_memory_limit(options, total),
                               options->preallocate);
    }
    if (error) device_release(device);
    *result = error ? NULL : device;
    return error;
}

void device_release(Device *device) {
    if (--device->holds) return;
    for (int i = 0; i < SIDE_STREAMS; i++) {
        Stream *stream = device->side_streams[i];
        if (stream) device->driver->destroy_stream(device->self, stream);
    }
    for (Space space = 0; space < SPACE_COUNT; space++) {
        Allocator *allocator = &device->allocators[space];
        if (allocator->state) allocator->strategy->close(allocator);
    }
    device->driver->close(device->self);
    free(device);
}

Error *device_side_stream(Device *device, int index, Stream **stream) {
    if ((*stream = device->side_streams[index])) return NULL;
    Stream *created;
    TRY(device->driver->create_stream(device->self, &created));
    if (atomic_compare_exchange_strong(&device->side_streams[index], stream, created)) {
        *stream = created;
    } else {
        device->driver->destroy_stream(device->self, created);
    }
    return NULL;
}

Error *device_copy(const Device *device, Stream *stream, void *to, const void *from, size_t bytes) {
    if (!bytes || to == from) return NULL;
    if (stream || !device->driver->is_host) {
        return device->driver->copy(device->self, stream, to, from, bytes);
    }
    pool_copy(to, from, bytes, device->options.threads);
    return NULL;
}

Error *device_copy_now(const Device *device, void *to, const void *from, size_t bytes) {
    TRY(device_copy(device, NULL, to, from, bytes));
    return device->driver->synchronize(device->self, NULL);
}
