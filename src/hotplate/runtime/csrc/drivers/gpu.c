// The driver table for CUDA and for HIP.
#include "drivers/gpu.h"

#include <stdlib.h>

#include "core/system.h"

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER;
static Gpu *open_gpus;

const GpuApi *gpu_enter(Gpu *gpu) {
    // If this fails, so does the call that follows, which reports it.
    if (gpu->api.set_context)
        gpu->api.set_context(gpu->context);
    else
        gpu->api.set_device(gpu->device);
    return &gpu->api;
}

#define CALL(self, what, function, ...) \
    gpu_check(&((Gpu *)(self))->api, gpu_enter(self)->function(__VA_ARGS__), what)

// Lets copies go straight between two cards. Where they cannot, the driver stages them itself.
static void enable_peer(Gpu *gpu, Gpu *peer) {
    const GpuApi *api = gpu_enter(gpu);
    int able = 0;
    if (api->can_access_peer(&able, gpu->device, peer->device) || !able) return;
    if (api->enable_peer_context)
        api->enable_peer_context(peer->context, 0);
    else
        api->enable_peer_device(peer->device, 0);
}

static Error *create_stream(void *self, Stream **stream) {
    return CALL(self, "making a stream", create_stream, (void **)stream, GPU_STREAM_NON_BLOCKING);
}

static void destroy_stream(void *self, Stream *stream) {
    gpu_enter(self)->destroy_stream(stream);
}

static Error *connect_gpu(Gpu *gpu, Vendor vendor, int ordinal, size_t *total_memory) {
    GpuApi *api = &gpu->api;
    TRY(gpu_api_load(vendor, api));
    TRY(gpu_check(api, api->device_get(&gpu->device, ordinal), "finding the GPU"));
    if (api->retain_context)
        TRY(gpu_check(api, api->retain_context(&gpu->context, gpu->device), "opening the GPU"));
    TRY(CALL(gpu, "measuring the GPU's memory", total_memory, total_memory, gpu->device));
    TRY(create_stream(gpu, (Stream **)&gpu->main_stream));
    return create_stream(gpu, (Stream **)&gpu->capture_stream);
}

static void release_gpu(Gpu *gpu) {
    if (gpu->main_stream) destroy_stream(gpu, gpu->main_stream);
    if (gpu->capture_stream) destroy_stream(gpu, gpu->capture_stream);
    if (gpu->context) gpu->api.release_context(gpu->device);
    pthread_mutex_destroy(&gpu->recording_lock);
    free(gpu);
}

static Error *open_gpu(Vendor vendor, int ordinal, void **self, size_t *total_memory) {
    Gpu *gpu = NEW(Gpu, 1);
    pthread_mutex_init(&gpu->recording_lock, NULL);
    Error *error = connect_gpu(gpu, vendor, ordinal, total_memory);
    if (error) {
        release_gpu(gpu);
        return error;
    }
    pthread_mutex_lock(&open_lock);
    for (Gpu *peer = open_gpus; peer; peer = peer->next_open) {
        if (peer->api.init != gpu->api.init || peer->device == gpu->device) continue;
        enable_peer(gpu, peer);
        enable_peer(peer, gpu);
    }
    gpu->next_open = open_gpus;
    *self = open_gpus = gpu;
    pthread_mutex_unlock(&open_lock);
    return NULL;
}

static Error *open_cuda(int ordinal, void **self, size_t *total_memory) {
    return open_gpu(VENDOR_CUDA, ordinal, self, total_memory);
}

static Error *open_rocm(int ordinal, void **self, size_t *total_memory) {
    return open_gpu(VENDOR_HIP, ordinal, self, total_memory);
}

static void close_gpu(void *self) {
    pthread_mutex_lock(&open_lock);
    Gpu **link = &open_gpus;
    while (*link != self) link = &(*link)->next_open;
    *link = (*link)->next_open;
    pthread_mutex_unlock(&open_lock);
    gpu_enter(self)->synchronize_device();
    gpu_forget_recordings(self);
    release_gpu(self);
}

static void *allocate(void *self, Space space, size_t bytes) {
    const GpuApi *api = gpu_enter(self);
    void *data = NULL;
    bytes = bytes ? bytes : 1;
    int status = space == SPACE_DEVICE
                     ? api->allocate(&data, bytes)
                     : api->allocate_pinned(&data, bytes, GPU_HOST_PORTABLE_AND_MAPPED);
    return status ? NULL : data;
}

static void free_memory(void *self, Space space, void *data, size_t bytes) {
    (void)bytes;
    const GpuApi *api = gpu_enter(self);
    api->synchronize_device();
    (space == SPACE_DEVICE ? api->free : api->free_pinned)(data);
}

static void *allocate_ordered(void *self, size_t bytes) {
    void *data = NULL;
    int status =
        gpu_enter(self)->allocate_ordered(&data, bytes ? bytes : 1, gpu_stream(self, NULL));
    return status ? NULL : data;
}

static void free_ordered(void *self, void *data) {
    gpu_enter(self)->free_ordered(data, gpu_stream(self, NULL));
}

static Error *load_code(void *self, const void *image, size_t bytes, void **code) {
    (void)bytes;
    return CALL(self, "loading a kernel", load_module, code, image);
}

static void unload_code(void *self, void *code) {
    const GpuApi *api = gpu_enter(self);
    api->synchronize_device();
    gpu_forget_recordings(self);
    api->unload_module(code);
}

static Error *find_kernel(void *self, void *code, const char *name, size_t offset, void **found) {
    (void)offset;
    Gpu *gpu = self;
    TRY(CALL(gpu, "finding a kernel", get_function, found, code, name));
    if (!gpu->api.set_function_attribute) return NULL;
    // CUDA gives a launch more than 48 KiB of shared memory only if its function has opted in.
    const char *what = "allowing a kernel its shared memory";
    int most, taken;
    TRY(CALL(gpu, what, device_attribute, &most, CUDA_DEVICE_MAX_SHARED_OPT_IN, gpu->device));
    TRY(CALL(gpu, what, function_attribute, &taken, CUDA_FUNCTION_STATIC_SHARED, *found));
    return CALL(gpu, what, set_function_attribute, *found, CUDA_FUNCTION_MAX_DYNAMIC_SHARED,
                most - taken);
}

static Error *synchronize(void *self, Stream *stream) {
    return CALL(self, "running on the GPU", synchronize, gpu_stream(self, stream));
}

// Addresses are unified, so the driver sees which side is on the host or on another card.
static Error *copy(void *self, Stream *stream, void *to, const void *from, size_t bytes) {
    if (!bytes) return NULL;
    void *queue = gpu_stream(self, stream);
    if (((Gpu *)self)->api.copy) return CALL(self, "a copy", copy, to, from, bytes, queue);
    return CALL(self, "a copy", copy_of_kind, to, from, bytes, HIP_MEMCPY_DEFAULT, queue);
}

static Error *call_host(void *self, Stream *stream, void (*function)(void *), void *argument) {
    return CALL(self, "calling the host", call_host, gpu_stream(self, stream), function, argument);
}

static Error *create_event(void *self, Event **event) {
    return CALL(self, "making an event", create_event, (void **)event, GPU_EVENT_DISABLE_TIMING);
}

static void destroy_event(void *self, Event *event) {
    gpu_enter(self)->destroy_event(event);
}

static Error *record(void *self, Stream *stream, Event *event) {
    return CALL(self, "recording an event", record, event, gpu_stream(self, stream));
}

static Error *query(void *self, Event *event, bool *done) {
    const GpuApi *api = gpu_enter(self);
    int status = api->query(event);
    *done = status != GPU_NOT_READY;
    return *done ? gpu_check(api, status, "running on the GPU") : NULL;
}

static Error *wait_for(void *self, Stream *stream, Event *event) {
    return CALL(self, "waiting for an event", wait, gpu_stream(self, stream), event, 0);
}

#define GPU_ENTRIES                                                                         \
    .close = close_gpu, .allocate = allocate, .free = free_memory, .load_code = load_code,  \
    .unload_code = unload_code, .find_kernel = find_kernel, .create_stream = create_stream, \
    .destroy_stream = destroy_stream, .synchronize = synchronize, .copy = copy,             \
    .launch = gpu_launch, .launch_all = gpu_launch_all, .call_host = call_host,             \
    .create_event = create_event, .destroy_event = destroy_event, .record = record,         \
    .query = query, .wait = wait_for

const Driver CUDA_DRIVER = {
    .name = "cuda",
    .open = open_cuda,
    .allocate_ordered = allocate_ordered,
    .free_ordered = free_ordered,
    GPU_ENTRIES,
};

const Driver ROCM_DRIVER = {.name = "rocm", .open = open_rocm, GPU_ENTRIES};
