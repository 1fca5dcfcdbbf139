// A loaded executable, and how to call it. plan/executable.py describes the parts.
#pragma once

#include "core/array.h"
#include "core/thunk.h"

typedef enum { PARAMETER, DONATED_PARAMETER, RESULT, CONSTANT, TEMPORARY } AllocationKind;

typedef struct {
    int64_t kind, space, bytes;
    void *constant;
} Allocation;

typedef struct {
    int64_t allocation, offset;
} Buffer;

typedef struct {
    size_t allocation;
    ArrayType type;
} Result;

struct Program {
    size_t parameter_count, allocation_count, buffer_count, result_count, event_count;
    size_t max_args;  // of any thunk
    Allocation *allocations;
    Buffer *buffers;
    Result *results;
    Sequence main;
    void *owner;  // keeps alive whatever the program points at
};

// One device's part in a call.
typedef struct {
    const Program *program;
    Device *device;
    int partition;
    Array *const *arguments;
    Array **results;
} Part;

enum { CANCEL_INTERRUPTED = 1, CANCEL_FAILED = 2 };  // the bits of a cancel flag

typedef struct {
    const Part *parts;
    int count;
    const int64_t *kept;  // arguments that must not be donated this time
    size_t kept_count;
    _Atomic int32_t *cancel;  // this call's alone, and zero at first
} Call;

// Runs the parts, all at once. It returns when their work is done or, on a device with a queue,
// queued. An interrupted call succeeds, and its results carry the error.
Error *execute(const Call *call);

void sequence_free(Sequence *sequence);
void program_free(Program *program);
