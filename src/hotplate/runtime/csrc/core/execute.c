// One call: hold the arguments, find memory, take what is donated, run, and hand out the results.
// Nothing is donated until every device has all its memory, so a refused call changes nothing.
#include <stdlib.h>
#include <string.h>

#include "core/crew.h"
#include "core/floats.h"
#include "core/pages.h"
#include "core/pool.h"
#include "core/program.h"
#include "core/system.h"
#include "core/trace.h"

// A run's tables are one record: blocks, buffers, arguments and events.
static Block **blocks_of(const Run *run) {
    return (Block **)run->buffers - run->program->allocation_count;
}

static void *take_workspace(Context *context, int64_t bytes) {
    Run *run = (Run *)context;
    if (run->workspace && run->workspace->bytes >= (size_t)bytes) return run->workspace->data;
    block_release(run->workspace);
    Allocator *allocator = &run->device->allocators[SPACE_DEVICE];
    run->error = error_first(run->error, block_new(allocator, bytes, TRANSIENT, &run->workspace));
    return run->workspace ? run->workspace->data : NULL;
}

static void begin_run(Run *run, const Part *part, Team *team) {
    const Program *program = part->program;
    size_t events = program->event_count ? program->event_count + 1 : 0;
    void **tables =
        NEW(void *, program->allocation_count + program->buffer_count + program->max_args + events);
    *run = (Run){
        .context = {pool_parallel, take_workspace, NULL, team->cancel,
                    part->device->options.threads},
        .program = program,
        .device = part->device,
        .team = team,
        .rank = (int)(run - team->runs),
        .partition = part->partition,
        .buffers = tables + program->allocation_count,
        .traced = is_tracing(),
    };
    run->args = run->buffers + program->buffer_count;
    run->events = events ? (Event **)(run->args + program->max_args) : NULL;
}

static void end_run(Run *run) {
    const Device *device = run->device;
    Block **blocks = blocks_of(run);
    for (size_t i = 0; i < run->program->allocation_count; i++) block_release(blocks[i]);
    block_release(run->workspace);
    for (size_t i = 0; run->events && i <= run->program->event_count; i++) {
        if (run->events[i]) device->driver->destroy_event(device->self, run->events[i]);
    }
    free(blocks);
}

static Error *hold_arguments(Run *run, const Part *part) {
    Block **blocks = blocks_of(run);
    for (size_t i = 0; i < run->program->parameter_count; i++) {
        Array *array = part->arguments[i];
        TRY(array_hold(array, &blocks[i]));
        size_t expected = run->program->allocations[i].bytes;
        if (!expected) continue;  // JAX has several stand-ins for a token
        if (blocks[i]->bytes != expected) {
            return error_new(INVALID_ARGUMENT,
                             "Executable expected parameter %zu of size %zu but got buffer with "
                             "incompatible size %zu.",
                             i, expected, blocks[i]->bytes);
        }
        if (array->device != run->device) {
            return error_new(INVALID_ARGUMENT, "Argument %zu is on device %d, not on device %d.", i,
                             array->device->options.id, run->device->options.id);
        }
    }
    return NULL;
}

static Error *allocate(Run *run, size_t index, Lifetime lifetime, Block **block) {
    const Allocation *allocation = &run->program->allocations[index];
    return block_new(&run->device->allocators[allocation->space], allocation->bytes, lifetime,
                     block);
}

static Error *replace_by_copy(Run *run, size_t index) {
    Block **block = &blocks_of(run)[index], *original = *block, *copy;
    TRY(allocate(run, index, LASTING, &copy));
    *block = copy;
    Error *error = device_copy(run->device, NULL, copy->data, original->data, copy->bytes);
    block_release(original);
    return error;
}

// As in XLA, an array that NumPy views survives being donated.
static bool is_kept(const Call *call, const Part *part, size_t index) {
    for (size_t i = 0; i < call->kept_count; i++) {
        if ((size_t)call->kept[i] == index) return true;
    }
    return array_is_viewed(part->arguments[index]);
}

static Error *refuse_double_use(const Part *part, size_t donated) {
    for (size_t i = 0; i < part->program->parameter_count; i++) {
        if (i == donated || part->arguments[i] != part->arguments[donated]) continue;
        return error_new(INVALID_ARGUMENT,
                         "Attempt to use a buffer that is donated in the same call: arguments %zu "
                         "and %zu are one array.",
                         donated, i);
    }
    return NULL;
}

static Error *find_memory(Run *run, const Call *call, const Part *part) {
    const Program *program = run->program;
    Block **blocks = blocks_of(run);
    for (size_t i = 0; i < program->allocation_count; i++) {
        const Allocation *allocation = &program->allocations[i];
        if (allocation->kind == RESULT) {
            TRY(allocate(run, i, LASTING, &blocks[i]));
        } else if (allocation->kind == DONATED_PARAMETER) {
            bool shared = blocks[i]->holds > 2 || is_kept(call, part, i);  // two: the array and us
            if (shared) TRY(refuse_double_use(part, i));
            bool misplaced = blocks[i]->allocator != &run->device->allocators[allocation->space];
            if (shared || misplaced) TRY(replace_by_copy(run, i));
        }
    }
    // These come last, since they may borrow a block that a result would have fitted.
    for (size_t i = program->parameter_count; i < program->allocation_count; i++) {
        if (program->allocations[i].kind == TEMPORARY) TRY(allocate(run, i, TRANSIENT, &blocks[i]));
    }
    for (size_t i = 0; run->events && i <= program->event_count; i++) {
        TRY(run->device->driver->create_event(run->device->self, &run->events[i]));
    }
    return NULL;
}

static Error *take_donations(Run *run, const Call *call, const Part *part) {
    for (size_t i = 0; i < run->program->parameter_count; i++) {
        if (run->program->allocations[i].kind != DONATED_PARAMETER) continue;
        if (!is_kept(call, part, i)) array_delete(part->arguments[i]);
        // Another thread may have taken a hold since we looked.
        if (blocks_of(run)[i]->holds > 1) TRY(replace_by_copy(run, i));
    }
    return NULL;
}

static void locate_buffers(Run *run) {
    const Program *program = run->program;
    Block *const *blocks = blocks_of(run);
    for (size_t i = 0; i < program->buffer_count; i++) {
        Buffer buffer = program->buffers[i];
        const Block *block = blocks[buffer.allocation];
        char *start = block ? block->data : program->allocations[buffer.allocation].constant;
        run->buffers[i] = start + buffer.offset;
    }
}

// Even a run that failed must not let go of memory that a side stream still uses.
static Error *join_side_streams(Run *run) {
    const Device *device = run->device;
    Error *error = NULL;
    for (int i = 0; run->started >> i; i++) {
        if (!(run->started >> i & 1)) continue;
        Event *event = run->events[run->program->event_count];
        error = error_first(error,
                            device->driver->record(device->self, device->side_streams[i], event));
        error = error_first(error, device->driver->wait(device->self, NULL, event));
    }
    return error;
}

static void perform_run(void *argument) {
    Run *run = argument;
    locate_buffers(run);
    uint64_t mode = flush_denormals();
    run->context.scratch = thread_scratch();
    Error *error = run->context.scratch
                       ? run_sequence(&run->program->main, run)
                       : error_new(RESOURCE_EXHAUSTED, "Out of memory for a thread's scratch.");
    set_float_mode(mode);
    run->error = error_first(error, join_side_streams(run));
    if (run->error && run->team->count > 1) *run->team->cancel |= CANCEL_FAILED;
}

// The error of a run that failed by itself, if there is one.
static Error *root_cause(const Team *team) {
    Error *cause = NULL;
    for (int i = 0; i < team->count; i++) {
        Error *error = team->runs[i].error;
        bool is_better = error && cause && cause->code == ABORTED;
        cause = is_better ? error_first(error, cause) : error_first(cause, error);
    }
    return cause;
}

static void hand_out_results(Run *run, const Part *part, const Error *interruption) {
    for (size_t i = 0; i < run->program->result_count; i++) {
        const Result *result = &run->program->results[i];
        Block **block = &blocks_of(run)[result->allocation];
        part->results[i] = array_new(*block, &result->type);
        if ((*block)->bytes) part->results[i]->error = error_copy(interruption);  // not tokens
        *block = NULL;
    }
}

static Error *prepare_and_run(const Call *call, Team *team) {
    Run *runs = team->runs;
    for (int i = 0; i < call->count; i++) TRY(hold_arguments(&runs[i], &call->parts[i]));
    for (int i = 0; i < call->count; i++) TRY(find_memory(&runs[i], call, &call->parts[i]));
    for (int i = 0; i < call->count; i++) TRY(take_donations(&runs[i], call, &call->parts[i]));
    TRY(crew_run(perform_run, runs, sizeof(Run), call->count));

    Error *error = root_cause(team);
    if (error && error->code != CANCELLED) return error;
    for (int i = 0; i < call->count; i++) hand_out_results(&runs[i], &call->parts[i], error);
    error_free(error);
    return NULL;
}

Error *execute(const Call *call) {
    if (!call->count) return NULL;
    Run only, *runs = call->count > 1 ? new_aligned_record(call->count * sizeof(Run)) : &only;
    Team team = {runs, call->count, call->cancel, NULL};
    if (call->count > 1) team.slots = NEW(char *_Atomic, (size_t)call->count * call->count);
    for (int i = 0; i < call->count; i++) begin_run(&runs[i], &call->parts[i], &team);
    Error *error = prepare_and_run(call, &team);
    for (int i = 0; i < call->count; i++) end_run(&runs[i]);
    if (runs != &only) free(runs);
    free(team.slots);
    return error;
}
