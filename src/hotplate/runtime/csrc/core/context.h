// What a CPU kernel sees of the runtime. Generated code relies on this layout.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define SCRATCH_BYTES (4 << 20)

typedef struct Context Context;

typedef void Kernel(void *const *args, const void *constants, Context *context);
typedef void Task(void *const *args, const void *constants, Context *own, void *shared,
                  int64_t begin, int64_t end);

struct Context {
    // Returns when tasks [0, tasks) are done. Runs them serially when called from a task.
    void (*parallel)(Context *, Task *, void *const *args, const void *constants, void *shared,
                     int64_t tasks);
    // Memory that lasts until the kernel returns; on NULL the kernel must return at once.
    void *(*workspace)(Context *, int64_t bytes);
    void *scratch;                  // this thread's own SCRATCH_BYTES, aligned to 64
    const _Atomic int32_t *cancel;  // a loop that may be long leaves when this is not zero
    int64_t threads;
};
