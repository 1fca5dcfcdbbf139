/* A stand-in libamdhip64.so. AMD's header checks each signature and supplies each constant. */
#include <hip/hip_runtime_api.h>
#include <stdio.h>

#include "device.h"

hipError_t hipInit(unsigned flags) {
    return device_count() ? OK : hipErrorNoDevice;
}
hipError_t hipDrvGetErrorString(hipError_t error, const char **text) {
    return *text = device_error(), OK;
}
hipError_t hipDriverGetVersion(int *version) {
    return *version = device_number("SIMULATOR_VERSION", HIP_VERSION), OK;
}
hipError_t hipGetDeviceCount(int *count) {
    return *count = device_count(), OK;
}
hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t device) {
    return *bytes = DEVICE_MEMORY, OK;
}
hipError_t hipDeviceGetName(char *name, int length, hipDevice_t device) {
    return snprintf(name, length, "Simulated AMD GPU"), OK;
}

hipError_t hipDeviceGet(hipDevice_t *device, int ordinal) {
    EXPECT(ordinal >= 0 && ordinal < device_count());
    return *device = ordinal, OK;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    *properties = (hipDeviceProp_t){0};
    sprintf(properties->gcnArchName, "%s:sramecc+:xnack-",
            device_text("SIMULATOR_ARCHITECTURE", "gfx942"));
    return OK;
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device) {
    switch (attribute) {
        case hipDeviceAttributeMultiprocessorCount: return *value = 3 + device, OK;
        case hipDeviceAttributeL2CacheSize: return *value = 1 << 20, OK;
        case hipDeviceAttributeClockRate: return *value = 1500000, OK;
        case hipDeviceAttributeMemoryClockRate: return *value = 2000000, OK;
        case hipDeviceAttributeMemoryBusWidth: return *value = 4096, OK;
        default: return device_refuse("an unexpected attribute");
    }
}

hipError_t hipSetDevice(int device) {
    return device_select(device);
}
hipError_t hipDeviceSynchronize(void) {
    return device_synchronize();
}
hipError_t hipDeviceCanAccessPeer(int *able, int device, int peer) {
    return *able = device != peer, OK;
}
hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) {
    return device_log("peer card=%d", peer), OK;
}

hipError_t hipMalloc(void **address, size_t bytes) {
    return device_allocate(address, bytes, false);
}
hipError_t hipFree(void *address) {
    return device_free(address);
}
hipError_t hipHostFree(void *address) {
    return device_free(address);
}

hipError_t hipHostMalloc(void **address, size_t bytes, unsigned flags) {
    EXPECT(flags == (hipHostMallocPortable | hipHostMallocMapped));
    return device_allocate(address, bytes, true);
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind,
                          hipStream_t stream) {
    EXPECT(kind == hipMemcpyDefault);
    return device_copy(to, from, bytes, STREAM(stream));
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    return module_load((Module **)module, image);
}
hipError_t hipModuleUnload(hipModule_t module) {
    return module_unload((Module *)module);
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    return module_function((Function **)function, (Module *)module, name, 64 << 10);
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared, hipStream_t stream,
                                 void **parameters, void **extra) {
    EXPECT(!extra);
    return function_launch((Function *)function, (unsigned[]){grid_x, grid_y, grid_z},
                           (unsigned[]){block_x, block_y, block_z}, shared, STREAM(stream),
                           parameters);
}

hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void *argument) {
    return stream_call(STREAM(stream), function, argument);
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    EXPECT(flags == hipStreamNonBlocking);
    return stream_create((Stream **)stream);
}

hipError_t hipStreamDestroy(hipStream_t stream) {
    return stream_synchronize(STREAM(stream));
}
hipError_t hipStreamSynchronize(hipStream_t stream) {
    return stream_synchronize(STREAM(stream));
}
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
    return stream_wait(STREAM(stream), (Event *)event);
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    EXPECT(flags == hipEventDisableTiming);
    return event_create((Event **)event);
}

hipError_t hipEventDestroy(hipEvent_t event) {
    return OK;
}
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    return event_record((Event *)event, STREAM(stream));
}
hipError_t hipEventQuery(hipEvent_t event) {
    return event_query((Event *)event);
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
    EXPECT(mode == hipStreamCaptureModeThreadLocal);
    return stream_begin_capture(STREAM(stream));
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) {
    return stream_end_capture(STREAM(stream), (Graph **)graph);
}
hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *ready, hipGraph_t graph,
                                        unsigned long long flags) {
    return *ready = (hipGraphExec_t)graph, OK;
}
hipError_t hipGraphLaunch(hipGraphExec_t ready, hipStream_t stream) {
    return graph_launch((Graph *)ready, STREAM(stream));
}
hipError_t hipGraphDestroy(hipGraph_t graph) {
    return OK;
}
hipError_t hipGraphExecDestroy(hipGraphExec_t ready) {
    return OK;
}

_Static_assert(NOT_READY == (int)hipErrorNotReady && OUT_OF_MEMORY == (int)hipErrorOutOfMemory,
               "codes");
