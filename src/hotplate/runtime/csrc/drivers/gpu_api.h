// The part of CUDA's driver API and of HIP that we use. The two differ in little but names.
//
// The libraries are opened at run time, so building needs no toolkit. The tests call through this
// table into stand-ins that are compiled against the vendors' own headers.
#pragma once

#include <stddef.h>

#include "core/error.h"

typedef enum { VENDOR_CUDA, VENDOR_HIP } Vendor;

enum {
    GPU_NOT_READY = 600,
    GPU_HOST_PORTABLE_AND_MAPPED = 3,
    GPU_STREAM_NON_BLOCKING = 1,
    GPU_EVENT_DISABLE_TIMING = 2,
    GPU_CAPTURE_THREAD_LOCAL = 1,
    CUDA_DEVICE_MAX_SHARED_OPT_IN = 97,
    CUDA_FUNCTION_STATIC_SHARED = 1,
    CUDA_FUNCTION_MAX_DYNAMIC_SHARED = 8,
    HIP_MEMCPY_DEFAULT = 4,
};

// A field, its symbol in CUDA and in HIP (NULL where it is not used), and its parameters.
// clang-format off
#define GPU_FUNCTIONS(X) \
    X(init, "cuInit", "hipInit", unsigned) \
    X(error_string, "cuGetErrorString", "hipDrvGetErrorString", int, const char **) \
    X(device_get, "cuDeviceGet", "hipDeviceGet", int *, int) \
    X(device_attribute, "cuDeviceGetAttribute", NULL, int *, int, int) \
    X(total_memory, "cuDeviceTotalMem_v2", "hipDeviceTotalMem", size_t *, int) \
    X(retain_context, "cuDevicePrimaryCtxRetain", NULL, void **, int) \
    X(release_context, "cuDevicePrimaryCtxRelease_v2", NULL, int) \
    X(set_context, "cuCtxSetCurrent", NULL, void *) \
    X(set_device, NULL, "hipSetDevice", int) \
    X(synchronize_device, "cuCtxSynchronize", "hipDeviceSynchronize", void) \
    X(can_access_peer, "cuDeviceCanAccessPeer", "hipDeviceCanAccessPeer", int *, int, int) \
    X(enable_peer_context, "cuCtxEnablePeerAccess", NULL, void *, unsigned) \
    X(enable_peer_device, NULL, "hipDeviceEnablePeerAccess", int, unsigned) \
    X(allocate, "cuMemAlloc_v2", "hipMalloc", void **, size_t) \
    X(free, "cuMemFree_v2", "hipFree", void *) \
    X(allocate_pinned, "cuMemHostAlloc", "hipHostMalloc", void **, size_t, unsigned) \
    X(free_pinned, "cuMemFreeHost", "hipHostFree", void *) \
    X(allocate_ordered, "cuMemAllocAsync", NULL, void **, size_t, void *) \
    X(free_ordered, "cuMemFreeAsync", NULL, void *, void *) \
    X(copy, "cuMemcpyAsync", NULL, void *, const void *, size_t, void *) \
    X(copy_of_kind, NULL, "hipMemcpyAsync", void *, const void *, size_t, int, void *) \
    X(load_module, "cuModuleLoadData", "hipModuleLoadData", void **, const void *) \
    X(unload_module, "cuModuleUnload", "hipModuleUnload", void *) \
    X(get_function, "cuModuleGetFunction", "hipModuleGetFunction", void **, void *, const char *) \
    X(function_attribute, "cuFuncGetAttribute", NULL, int *, int, void *) \
    X(set_function_attribute, "cuFuncSetAttribute", NULL, void *, int, int) \
    X(launch, "cuLaunchKernel", "hipModuleLaunchKernel", void *, unsigned, unsigned, unsigned, \
      unsigned, unsigned, unsigned, unsigned, void *, void **, void **) \
    X(call_host, "cuLaunchHostFunc", "hipLaunchHostFunc", void *, void (*)(void *), void *) \
    X(create_stream, "cuStreamCreate", "hipStreamCreateWithFlags", void **, unsigned) \
    X(destroy_stream, "cuStreamDestroy_v2", "hipStreamDestroy", void *) \
    X(synchronize, "cuStreamSynchronize", "hipStreamSynchronize", void *) \
    X(wait, "cuStreamWaitEvent", "hipStreamWaitEvent", void *, void *, unsigned) \
    X(create_event, "cuEventCreate", "hipEventCreateWithFlags", void **, unsigned) \
    X(destroy_event, "cuEventDestroy_v2", "hipEventDestroy", void *) \
    X(record, "cuEventRecord", "hipEventRecord", void *, void *) \
    X(query, "cuEventQuery", "hipEventQuery", void *) \
    X(begin_capture, "cuStreamBeginCapture_v2", "hipStreamBeginCapture", void *, int) \
    X(end_capture, "cuStreamEndCapture", "hipStreamEndCapture", void *, void **) \
    X(instantiate, "cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags", void **, void *, \
      unsigned long long) \
    X(destroy_graph, "cuGraphDestroy", "hipGraphDestroy", void *) \
    X(replay, "cuGraphLaunch", "hipGraphLaunch", void *, void *) \
    X(destroy_replay, "cuGraphExecDestroy", "hipGraphExecDestroy", void *)
// clang-format on

// Each function returns 0, or the vendor's code for what went wrong.
typedef struct {
    const char *name;
#define FIELD(field, cuda, hip, ...) int (*field)(__VA_ARGS__);
    GPU_FUNCTIONS(FIELD)
#undef FIELD
} GpuApi;

// Opens and initialises the vendor's library.
Error *gpu_api_load(Vendor vendor, GpuApi *api);
// NULL for a status of 0. `what` names the step, as in "launching a kernel".
Error *gpu_check(const GpuApi *api, int status, const char *what);
