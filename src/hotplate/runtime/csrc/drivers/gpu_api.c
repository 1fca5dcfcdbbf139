#include "drivers/gpu_api.h"

#include <dlfcn.h>
#include <string.h>

#include "core/system.h"

enum { GPU_OUT_OF_MEMORY = 2 };

// runtime/cards.py tries the same names, in the same order.
static const struct {
    const char *name;
    const char *files[4];
} LIBRARIES[] = {
    [VENDOR_CUDA] = {"CUDA", {"libcuda.so.1"}},
    [VENDOR_HIP] = {"HIP", {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"}},
};

static const struct {
    size_t offset;
    const char *symbols[2];
} FUNCTIONS[] = {
#define ROW(field, cuda, hip, ...) {offsetof(GpuApi, field), {cuda, hip}},
    GPU_FUNCTIONS(ROW)
#undef ROW
};

Error *gpu_api_load(Vendor vendor, GpuApi *api) {
    *api = (GpuApi){.name = LIBRARIES[vendor].name};
    void *library = NULL;
    for (const char *const *file = LIBRARIES[vendor].files; *file && !library; file++)
        library = dlopen(*file, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return error_new(FAILED_PRECONDITION, "no %s driver was found: %s", api->name, dlerror());
    for (size_t i = 0; i < COUNT_OF(FUNCTIONS); i++) {
        const char *symbol = FUNCTIONS[i].symbols[vendor];
        if (!symbol) continue;
        void *address = dlsym(library, symbol);
        if (!address)
            return error_new(FAILED_PRECONDITION, "the %s driver is too old: it lacks %s",
                             api->name, symbol);
        memcpy((char *)api + FUNCTIONS[i].offset, &address, sizeof address);
    }
    return gpu_check(api, api->init(0), "starting the driver");
}

Error *gpu_check(const GpuApi *api, int status, const char *what) {
    if (!status) return NULL;
    const char *reason = NULL;
    api->error_string(status, &reason);
    return error_new(status == GPU_OUT_OF_MEMORY ? RESOURCE_EXHAUSTED : INTERNAL,
                     "%s failed with %s error %d: %s", what, api->name, status,
                     reason ? reason : "unknown");
}
