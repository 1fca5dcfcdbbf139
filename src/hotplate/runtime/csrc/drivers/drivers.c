#include <string.h>

#include "core/driver.h"
#include "core/system.h"

extern const Driver HOST_DRIVER, CUDA_DRIVER, ROCM_DRIVER;

const Driver *driver_named(const char *name) {
    static const Driver *const drivers[] = {&HOST_DRIVER, &CUDA_DRIVER, &ROCM_DRIVER};
    for (size_t i = 0; i < COUNT_OF(drivers); i++) {
        if (!strcmp(drivers[i]->name, name)) return drivers[i];
    }
    return NULL;
}
