// A device: a driver's handle, an allocator for each memory space, and side streams.
#pragma once

#include "core/allocator.h"

#define SIDE_STREAMS 4

typedef struct {
    int id, ordinal, threads;
    const char *allocator;  // default, platform, bfc or cuda_async
    bool preallocate;
    double memory_fraction;  // of the driver's total
    int64_t memory_limit;    // a further cap on device memory, or -1
    int64_t set_aside;       // bytes that the device's allocator must leave to others
    bool poison;             // fresh memory is filled with 0xff
    bool stream_delays;      // streams pause at random
} DeviceOptions;

struct Device {
    const Driver *driver;
    void *self;
    DeviceOptions options;
    Allocator allocators[SPACE_COUNT];
    Stream *_Atomic side_streams[SIDE_STREAMS];
    _Atomic int64_t holds;
};

Error *device_open(const char *driver, const DeviceOptions *options, Device **device);
void device_release(Device *device);

static inline Device *device_hold(Device *device) {
    atomic_fetch_add_explicit(&device->holds, 1, memory_order_relaxed);
    return device;
}

Error *device_side_stream(Device *device, int index, Stream **stream);

// Queues a copy; on the host's main stream the pool shares the work.
Error *device_copy(const Device *device, Stream *stream, void *to, const void *from, size_t bytes);
// Copies after all that the main stream has been given, and waits for that.
Error *device_copy_now(const Device *device, void *to, const void *from, size_t bytes);

size_t host_memory_size(void);
