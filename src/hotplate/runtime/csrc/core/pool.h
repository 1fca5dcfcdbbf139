// The process's one pool of threads, which kernels split their work over.
#pragma once

#include <stddef.h>

#include "core/context.h"

#define MAX_THREADS 1024

// The two values of `Context.parallel`.
void pool_parallel(Context *context, Task *task, void *const *args, const void *constants,
                   void *shared, int64_t tasks);
void pool_serial(Context *context, Task *task, void *const *args, const void *constants,
                 void *shared, int64_t tasks);

// memcpy, on several threads if that pays.
void pool_copy(void *to, const void *from, size_t bytes, int threads);

// Calls a function once on each of the first `threads` threads, the caller's included. Returns how
// many it reached, which is fewer only if some stay busy for a second.
int pool_visit(void (*function)(void), int threads);
