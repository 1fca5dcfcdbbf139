// Host memory, in huge pages where it is large enough.
#pragma once

#include <stddef.h>

// Aligned to 64 bytes; NULL when there is no memory. `pages_free` needs the same size.
void *pages_allocate(size_t bytes);
void pages_free(void *data, size_t bytes);

// The calling thread's scratch memory for kernels, or NULL.
void *thread_scratch(void);
