// The thunk loop.
#include "core/program.h"

#include <stdlib.h>

#include "core/trace.h"

Error *run_cancelled(const Run *run) {
    int32_t cancel = atomic_load_explicit(run->context.cancel, memory_order_relaxed);
    if (!cancel) return NULL;
    if (cancel & CANCEL_INTERRUPTED) return error_new(CANCELLED, "The call was interrupted.");
    return error_new(ABORTED, "The call failed on another device.");
}

Error *run_sequence(const Sequence *sequence, Run *run) {
    void **args = run->args, *const *buffers = run->buffers;
    const _Atomic int32_t *cancel = run->context.cancel;
    const Thunk *thunk = sequence->thunks;
    for (size_t left = sequence->count;; left--, thunk++) {
        if (atomic_load_explicit(cancel, memory_order_relaxed)) TRY(run_cancelled(run));
        if (!left) return NULL;
        for (uint32_t i = 0, count = thunk->arg_count; i < count; i++) {
            args[i] = buffers[thunk->args[i]];
        }
        TRY(run->traced ? run_traced(thunk, args, run) : thunk->run(thunk, args, run));
    }
}

void sequence_free(Sequence *sequence) {
    for (size_t i = 0; i < sequence->count; i++) {
        Thunk *thunk = &sequence->thunks[i];
        for (uint32_t j = 0; j < thunk->body_count; j++) sequence_free(&thunk->bodies[j]);
        free(thunk->bodies);
        free(thunk->payload);
        free(thunk->args);
    }
    free(sequence->thunks);
}

void program_free(Program *program) {
    sequence_free(&program->main);
    for (size_t i = 0; i < program->result_count; i++) {
        free((void *)program->results[i].type.dimensions);
        free((void *)program->results[i].type.minor_to_major);
    }
    free(program->results);
    free(program->buffers);
    free(program->allocations);
    free(program);
}
