// Threads for the devices of one call. They may block, so each call gets threads of its own.
#pragma once

#include <stddef.h>

#include "core/error.h"

// Calls `function` on each of `count` items of `size` bytes, all at once, the first on this thread.
// Either all are called, or none is and an error is returned.
Error *crew_run(void (*function)(void *item), void *items, size_t size, int count);
