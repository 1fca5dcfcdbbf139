// One open GPU. gpu.c fills in the driver table, and gpu_launch.c holds launches and their replay.
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "core/driver.h"
#include "drivers/gpu_api.h"

enum { GPU_RECORDINGS = 256 };

// A run of launches that has been seen, and from its second time on, its graph.
typedef struct {
    uint64_t *words;  // every function, argument and constant: all that a replay repeats
    size_t word_count;
    void *graph;
    uint64_t last_use;
} Recording;

typedef struct Gpu {
    GpuApi api;
    int device;
    void *context;
    void *main_stream;
    struct Gpu *next_open;

    pthread_mutex_t recording_lock;
    void *capture_stream;  // apart, so that other threads' work on the main stream is not captured
    Recording recordings[GPU_RECORDINGS];
    uint64_t uses;
} Gpu;

// Makes the GPU current on this thread, as every call to the vendor's library needs.
const GpuApi *gpu_enter(Gpu *gpu);

static inline void *gpu_stream(Gpu *gpu, Stream *stream) {
    return stream ? (void *)stream : gpu->main_stream;
}

Error *gpu_launch(void *self, Stream *stream, const Launch *launch);
Error *gpu_launch_all(void *self, Stream *stream, const Launch *launches, size_t count);
// To be called before any function that a recording may name is unloaded.
void gpu_forget_recordings(Gpu *gpu);
