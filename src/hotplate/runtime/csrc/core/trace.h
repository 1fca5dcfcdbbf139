// Records when each thunk starts and ends, as seen from its own stream.
#pragma once

#include "core/thunk.h"

typedef struct Span {
    void *owner, *tag;  // the program's and the thunk's
    int device, stream;
    int64_t start_ns, end_ns;
    unsigned trace;
    struct Span *next;
} Span;

#define MAX_SPANS (1 << 20)

// Returns false if a trace is already under way.
bool trace_start(void);
// The spans, latest first, for the caller to free, and how many more there was no room for.
Span *trace_stop(int64_t *dropped);
bool is_tracing(void);

ThunkFunction run_traced;
