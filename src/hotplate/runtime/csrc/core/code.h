// The host's machine code: one mapping for each image.
#pragma once

#include <stddef.h>

#include "core/error.h"

typedef struct Code {
    char *start;
    size_t bytes;
    struct Code *next, **link;  // in the list of all that is loaded
} Code;

Error *code_load(const void *image, size_t bytes, Code **code);
void code_unload(Code *code);

// Removes all loaded code from every cache of every core.
void code_evict_all(void);
