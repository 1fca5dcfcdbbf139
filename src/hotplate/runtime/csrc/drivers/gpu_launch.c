// Launches kernels, and replays a run of them as one graph once it has come twice unchanged.
//
// A recording is found by its contents, so a run on other buffers is simply another recording, and
// a graph never needs updating. The least recently used makes way for a new one.
#include <stdlib.h>
#include <string.h>

#include "core/system.h"
#include "drivers/gpu.h"

// How a launch's constants begin. The kernel's numbers follow, in eight bytes each.
typedef struct {
    uint32_t grid[3], threads, shared_bytes, unused;
} Geometry;

// Triton's kernels end with two pointers to scratch memory, which ours never use.
enum { HIDDEN_ARGUMENTS = 2 };

static Error *launch_on(const GpuApi *api, void *stream, const Launch *launch) {
    static void *const no_scratch = NULL;
    const Geometry *geometry = launch->constants;
    const uint64_t *numbers = (const uint64_t *)(geometry + 1);
    size_t number_count = (launch->constants_size - sizeof *geometry) / sizeof *numbers;

    const void *parameters[number_count + launch->arg_count + HIDDEN_ARGUMENTS];
    const void **next = parameters;
    for (size_t i = 0; i < number_count; i++) *next++ = numbers + i;
    for (size_t i = 0; i < launch->arg_count; i++) *next++ = launch->args + i;
    for (size_t i = 0; i < HIDDEN_ARGUMENTS; i++) *next++ = &no_scratch;

    const uint32_t *grid = geometry->grid;
    int status = api->launch(launch->function, grid[0], grid[1], grid[2], geometry->threads, 1, 1,
                             geometry->shared_bytes, stream, (void **)parameters, NULL);
    return gpu_check(api, status, "launching a kernel");
}

static Error *launch_each(const GpuApi *api, void *stream, const Launch *launches, size_t count) {
    for (size_t i = 0; i < count; i++) TRY(launch_on(api, stream, launches + i));
    return NULL;
}

Error *gpu_launch(void *self, Stream *stream, const Launch *launch) {
    return launch_on(gpu_enter(self), gpu_stream(self, stream), launch);
}

static Recording describe(const Launch *launches, size_t count) {
    Recording run = {0};
    for (const Launch *launch = launches; launch < launches + count; launch++)
        run.word_count += 1 + launch->arg_count + launch->constants_size / sizeof *run.words;
    uint64_t *next = run.words = NEW(uint64_t, run.word_count);
    for (const Launch *launch = launches; launch < launches + count; launch++) {
        *next++ = (uintptr_t)launch->function;
        for (size_t i = 0; i < launch->arg_count; i++) *next++ = (uintptr_t)launch->args[i];
        memcpy(next, launch->constants, launch->constants_size);
        next += launch->constants_size / sizeof *next;
    }
    return run;
}

static void forget(Gpu *gpu, Recording *recording) {
    if (recording->graph) {
        gpu->api.synchronize_device();  // HIP does not keep a graph that is still running
        gpu->api.destroy_replay(recording->graph);
    }
    free(recording->words);
    *recording = (Recording){0};
}

// The recording of a run that has come before. Otherwise NULL, and the run is remembered.
static Recording *seen_before(Gpu *gpu, Recording run) {
    Recording *oldest = gpu->recordings;
    run.last_use = ++gpu->uses;
    for (Recording *known = gpu->recordings; known < gpu->recordings + GPU_RECORDINGS; known++) {
        if (known->word_count == run.word_count &&
            !memcmp(known->words, run.words, run.word_count * sizeof *run.words)) {
            free(run.words);
            known->last_use = run.last_use;
            return known;
        }
        if (known->last_use < oldest->last_use) oldest = known;
    }
    forget(gpu, oldest);
    *oldest = run;
    return NULL;
}

static Error *capture(Gpu *gpu, const Launch *launches, size_t count, void **replayable) {
    const GpuApi *api = &gpu->api;
    const char *what = "recording a graph";
    void *graph = NULL;
    TRY(gpu_check(api, api->begin_capture(gpu->capture_stream, GPU_CAPTURE_THREAD_LOCAL), what));
    Error *error = launch_each(api, gpu->capture_stream, launches, count);
    error = error_first(error, gpu_check(api, api->end_capture(gpu->capture_stream, &graph), what));
    if (!error) error = gpu_check(api, api->instantiate(replayable, graph, 0), what);
    if (graph) api->destroy_graph(graph);
    return error;
}

Error *gpu_launch_all(void *self, Stream *stream, const Launch *launches, size_t count) {
    Gpu *gpu = self;
    const GpuApi *api = gpu_enter(gpu);
    void *queue = gpu_stream(gpu, stream);
    Error *error = NULL;
    pthread_mutex_lock(&gpu->recording_lock);
    Recording *recording = seen_before(gpu, describe(launches, count));
    if (recording && !recording->graph) error = capture(gpu, launches, count, &recording->graph);
    if (recording && !error)
        error = gpu_check(api, api->replay(recording->graph, queue), "replaying a graph");
    pthread_mutex_unlock(&gpu->recording_lock);
    return recording ? error : launch_each(api, queue, launches, count);
}

void gpu_forget_recordings(Gpu *gpu) {
    pthread_mutex_lock(&gpu->recording_lock);
    for (size_t i = 0; i < GPU_RECORDINGS; i++) forget(gpu, gpu->recordings + i);
    pthread_mutex_unlock(&gpu->recording_lock);
}
