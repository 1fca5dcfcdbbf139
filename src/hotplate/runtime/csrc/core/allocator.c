#include "core/allocator.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/device.h"
#include "core/system.h"

#define POISON 0xff  // a NaN in every wide float type

// One lock for all, so that a fork finds every allocator at rest.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void allocators_lock(void) {
    pthread_mutex_lock(&lock);
}

void allocators_unlock(void) {
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(allocators_lock, allocators_unlock, allocators_unlock);
}

const char *space_name(Space space) {
    return space == SPACE_DEVICE ? "device" : "pinned_host";
}

static void raise_to(int64_t *peak, int64_t value) {
    if (*peak < value) *peak = value;
}

static Error *out_of_memory(const Allocator *allocator, size_t bytes, const MemoryStats *stats) {
    return error_new(RESOURCE_EXHAUSTED,
                     "Out of memory while trying to allocate %zu bytes in the %s memory of device "
                     "%d: %lld bytes are in use, and the limit is %lld.",
                     bytes, space_name(allocator->space), allocator->device->options.id,
                     (long long)stats->in_use, (long long)stats->limit);
}

static Error *poison(const Block *block) {
    static unsigned char pattern[1 << 16] = {[0 ...(1 << 16) - 1] = POISON};
    const Device *device = block->allocator->device;
    for (size_t done = 0; done < block->bytes; done += sizeof pattern) {
        size_t left = block->bytes - done;
        TRY(device->driver->copy(device->self, NULL, (char *)block->data + done, pattern,
                                 left < sizeof pattern ? left : sizeof pattern));
    }
    return NULL;
}

Error *block_new(Allocator *allocator, size_t bytes, Lifetime lifetime, Block **result) {
    MemoryStats *stats = &allocator->stats;
    allocators_lock();
    bool fits = bytes <= (size_t)(stats->limit - stats->in_use);
    Block *block = *result = fits ? allocator->strategy->take(allocator, bytes, lifetime) : NULL;
    if (!block) {
        Error *error = out_of_memory(allocator, bytes, stats);
        allocators_unlock();
        return error;
    }
    stats->allocations++;
    raise_to(&stats->peak_in_use, stats->in_use += bytes);
    raise_to(&stats->largest_allocation, bytes);
    block->bytes = bytes;
    block->allocator = allocator;
    atomic_store_explicit(&block->holds, 1, memory_order_relaxed);
    allocators_unlock();
    device_hold(allocator->device);

    Error *error = allocator->device->options.poison ? poison(block) : NULL;
    if (error) {
        block_release(block);
        *result = NULL;
    }
    return error;
}

void block_release(Block *block) {
    if (!block || --block->holds) return;
    Allocator *allocator = block->allocator;
    allocators_lock();
    allocator->stats.in_use -= block->bytes;
    allocator->strategy->give(allocator, block);
    allocators_unlock();
    device_release(allocator->device);
}

MemoryStats allocator_stats(Allocator *allocator) {
    allocators_lock();
    MemoryStats stats = allocator->stats;
    const Strategy *strategy = allocator->strategy;
    stats.largest_free = strategy->largest_free ? strategy->largest_free(allocator) : 0;
    allocators_unlock();
    return stats;
}

void allocator_clear_stats(Allocator *allocator) {
    allocators_lock();
    MemoryStats *stats = &allocator->stats;
    stats->allocations = stats->largest_allocation = 0;
    stats->peak_in_use = stats->in_use;
    stats->peak_pooled = stats->pooled;
    allocators_unlock();
}

void allocator_trim(Allocator *allocator, size_t bytes) {
    if (!allocator->strategy->trim) return;
    allocators_lock();
    allocator->strategy->trim(allocator, bytes);
    allocators_unlock();
}

void *allocator_obtain(Allocator *allocator, size_t bytes) {
    const Device *device = allocator->device;
    void *data = device->driver->allocate(device->self, allocator->space, bytes);
    if (data) raise_to(&allocator->stats.peak_pooled, allocator->stats.pooled += bytes);
    return data;
}

void allocator_return(Allocator *allocator, void *data, size_t bytes) {
    const Device *device = allocator->device;
    device->driver->free(device->self, allocator->space, data, bytes);
    allocator->stats.pooled -= bytes;
}

// The two strategies that keep no pool of their own.

static Block *block_of(void *data, size_t capacity) {
    return data ? copy_record(&(Block){.data = data, .capacity = capacity}, sizeof(Block)) : NULL;
}

static Block *platform_take(Allocator *allocator, size_t bytes, Lifetime lifetime) {
    (void)lifetime;
    size_t capacity = bytes ? bytes : 1;
    return block_of(allocator_obtain(allocator, capacity), capacity);
}

static void platform_give(Allocator *allocator, Block *block) {
    allocator_return(allocator, block->data, block->capacity);
    free(block);
}

static Block *ordered_take(Allocator *allocator, size_t bytes, Lifetime lifetime) {
    (void)lifetime;
    const Device *device = allocator->device;
    return block_of(device->driver->allocate_ordered(device->self, bytes ? bytes : 1), bytes);
}

static void ordered_give(Allocator *allocator, Block *block) {
    allocator->device->driver->free_ordered(allocator->device->self, block->data);
    free(block);
}

const Strategy PLATFORM_STRATEGY = {"platform", .take = platform_take, .give = platform_give};
const Strategy ORDERED_STRATEGY = {"cuda_async", .take = ordered_take, .give = ordered_give};
