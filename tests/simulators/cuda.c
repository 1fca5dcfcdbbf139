/* A stand-in libcuda.so.1. NVIDIA's header checks each signature and supplies each constant. */
#include <cuda.h>
#include <stdio.h>

#include "device.h"

static int capability(void) {
    return device_number("SIMULATOR_CAPABILITY", 90);
}
static int most_shared(void) {
    return (capability() == 80 ? 163 : 227) << 10;
}

CUresult cuInit(unsigned flags) {
    return device_count() ? OK : CUDA_ERROR_NO_DEVICE;
}
CUresult cuGetErrorString(CUresult error, const char **text) {
    return *text = device_error(), OK;
}
CUresult cuDriverGetVersion(int *version) {
    return *version = device_number("SIMULATOR_VERSION", CUDA_VERSION), OK;
}
CUresult cuDeviceGetCount(int *count) {
    return *count = device_count(), OK;
}
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    return *bytes = DEVICE_MEMORY, OK;
}
CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    return snprintf(name, length, "Simulated NVIDIA GPU"), OK;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    EXPECT(ordinal >= 0 && ordinal < device_count());
    return *device = ordinal, OK;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = capability() / 10, OK;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = capability() % 10, OK;
        case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
            return *value = most_shared(), OK;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 3 + device, OK;
        case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return *value = 1 << 20, OK;
        case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return *value = 1500000, OK;
        case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return *value = 2000000, OK;
        case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return *value = 4096, OK;
        default: return device_refuse("an unexpected attribute");
    }
}

/* A context is its device's ordinal plus one. */
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return *context = (CUcontext)(device + 1L), OK;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return OK;
}
CUresult cuCtxSetCurrent(CUcontext context) {
    return device_select((long)context - 1);
}
CUresult cuCtxSynchronize(void) {
    return device_synchronize();
}
CUresult cuDeviceCanAccessPeer(int *able, CUdevice device, CUdevice peer) {
    return *able = device != peer, OK;
}
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    return device_log("peer card=%ld", (long)peer - 1), OK;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    return device_allocate((void **)address, bytes, false);
}
CUresult cuMemFree(CUdeviceptr address) {
    return device_free((void *)address);
}
CUresult cuMemFreeHost(void *address) {
    return device_free(address);
}
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return device_free_ordered((void *)address, STREAM(stream));
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
    device_log("allocate_ordered bytes=%zu", bytes);
    return cuMemAlloc(address, bytes);
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    EXPECT(flags == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    return device_allocate(address, bytes, true);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return device_copy((void *)to, (void *)from, bytes, STREAM(stream));
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return module_load((Module **)module, image);
}
CUresult cuModuleUnload(CUmodule module) {
    return module_unload((Module *)module);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return module_function((Function **)function, (Module *)module, name, 48 << 10);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    EXPECT(attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    return *value = 0, OK;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    EXPECT(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= most_shared());
    return function_allow_shared((Function *)function, value);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **parameters, void **extra) {
    EXPECT(!extra);
    return function_launch((Function *)function, (unsigned[]){grid_x, grid_y, grid_z},
                           (unsigned[]){block_x, block_y, block_z}, shared, STREAM(stream),
                           parameters);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *argument) {
    return stream_call(STREAM(stream), function, argument);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    EXPECT(flags == CU_STREAM_NON_BLOCKING);
    return stream_create((Stream **)stream);
}

CUresult cuStreamDestroy(CUstream stream) {
    return stream_synchronize(STREAM(stream));
}
CUresult cuStreamSynchronize(CUstream stream) {
    return stream_synchronize(STREAM(stream));
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return stream_wait(STREAM(stream), (Event *)event);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    EXPECT(flags == CU_EVENT_DISABLE_TIMING);
    return event_create((Event **)event);
}

CUresult cuEventDestroy(CUevent event) {
    return OK;
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
    return event_record((Event *)event, STREAM(stream));
}
CUresult cuEventQuery(CUevent event) {
    return event_query((Event *)event);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    EXPECT(mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    return stream_begin_capture(STREAM(stream));
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    return stream_end_capture(STREAM(stream), (Graph **)graph);
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags) {
    return *ready = (CUgraphExec)graph, OK;
}
CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
    return graph_launch((Graph *)ready, STREAM(stream));
}
CUresult cuGraphDestroy(CUgraph graph) {
    return OK;
}
CUresult cuGraphExecDestroy(CUgraphExec ready) {
    return OK;
}

_Static_assert(NOT_READY == (int)CUDA_ERROR_NOT_READY &&
                   OUT_OF_MEMORY == (int)CUDA_ERROR_OUT_OF_MEMORY,
               "codes");
