#include "thunks/library.h"

#include <stdbool.h>
#include <stdlib.h>

#include "core/device.h"

#define MOST_ARGUMENTS 16

// Fortran passes everything by address, and a callee ignores arguments beyond its own.
typedef void Routine(void *, void *, void *, void *, void *, void *, void *, void *, void *, void *,
                     void *, void *, void *, void *, void *, void *);

typedef struct {
    enum { CONSTANT, BUFFER, WORKSPACE } kind;
    int32_t buffer;
    int64_t step;  // the bytes of one matrix in a buffer, or an offset in the workspace
    char constant[16];
} FortranArgument;

typedef struct {
    int64_t batch, workspace_bytes, is_parallel, count;
    FortranArgument arguments[];
} FortranCall;

typedef struct {
    Routine *routine;
    _Atomic bool out_of_memory;
} Batch;

static void call_for_matrices(void *const *args, const void *constants, Context *own, void *shared,
                              int64_t begin, int64_t end) {
    const FortranCall *call = constants;
    Batch *batch = shared;
    bool fits = call->workspace_bytes <= SCRATCH_BYTES;
    char *workspace = fits ? own->scratch : malloc(call->workspace_bytes);
    if (!workspace) {
        batch->out_of_memory = true;
        return;
    }
    for (int64_t matrix = begin; matrix < end && !*own->cancel; matrix++) {
        void *a[MOST_ARGUMENTS] = {0};
        for (int64_t i = 0; i < call->count; i++) {
            const FortranArgument *argument = &call->arguments[i];
            if (argument->kind == CONSTANT) a[i] = (void *)argument->constant;
            if (argument->kind == WORKSPACE) a[i] = workspace + argument->step;
            if (argument->kind == BUFFER) {
                a[i] = (char *)args[argument->buffer] + matrix * argument->step;
            }
        }
        batch->routine(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11],
                       a[12], a[13], a[14], a[15]);
    }
    if (!fits) free(workspace);
}

Error *run_fortran(const Thunk *thunk, void *const *args, Run *run) {
    const FortranCall *call = thunk->payload;
    Batch batch = {(Routine *)thunk->function, false};
    Context *context = &run->context;
    if (call->is_parallel) {
        context->parallel(context, call_for_matrices, args, call, &batch, call->batch);
    } else {
        call_for_matrices(args, call, context, &batch, 0, call->batch);
    }
    if (batch.out_of_memory) return error_new(RESOURCE_EXHAUSTED, "no memory for LAPACK's work");
    return run_cancelled(run);
}

static Error *run_on_copies(const Thunk *thunk, void *const *args, void **copies, Run *run) {
    const int64_t *numbers = thunk->payload, reads = numbers[0], *sizes = numbers + 1;
    const Device *device = run->device;
    for (int64_t i = 0; i < reads; i++) {
        if (sizes[i]) TRY(device->driver->copy(device->self, run->stream, copies[i], args[i], sizes[i]));
    }
    TRY(device->driver->synchronize(device->self, run->stream));
    const Thunk *inner = &thunk->bodies[0].thunks[0];
    TRY(inner->run(inner, copies, run));
    for (int64_t i = reads; i < thunk->arg_count; i++) {
        if (sizes[i]) TRY(device->driver->copy(device->self, run->stream, args[i], copies[i], sizes[i]));
    }
    return NULL;
}

Error *run_on_host(const Thunk *thunk, void *const *args, Run *run) {
    const int64_t *sizes = (const int64_t *)thunk->payload + 1;
    void *copies[thunk->arg_count + 1], *owned[thunk->arg_count + 1];
    Error *error = NULL;
    for (uint32_t i = 0; i < thunk->arg_count; i++) {
        uint32_t first = 0;  // A result that is also an operand shares its copy.
        while (thunk->args[first] != thunk->args[i]) first++;
        owned[i] = first == i ? malloc(sizes[i] + 1) : NULL;
        copies[i] = owned[first];
        if (!copies[i] && !error) error = error_new(RESOURCE_EXHAUSTED, "no memory for a host copy");
    }
    if (!error) error = run_on_copies(thunk, args, copies, run);
    error = error_first(error, run->device->driver->synchronize(run->device->self, run->stream));
    for (uint32_t i = 0; i < thunk->arg_count; i++) free(owned[i]);
    return error;
}
