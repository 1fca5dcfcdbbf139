// Two partitions of one process meet at a slot of their own, one for each direction. The first to
// come leaves its address there, and the second copies for both. So there is no barrier: a run waits
// once, and only for its own peers, and groups may take different branches or numbers of iterations.
// A waiting run sleeps, so there may be many more devices than cores.
#include "thunks/collectives.h"

#include <stdlib.h>
#include <string.h>

#include "core/program.h"
#include "core/system.h"
#include "thunks/network.h"

#define SPIN_NS 30000
#define CANCEL_POLL_NS 2000000

// Does for a queue of work what the host's main stream has done already.
static Error *settle(const Run *run) {
    const Device *device = run->device;
    if (device->driver->is_host && !run->stream) return NULL;
    return device->driver->synchronize(device->self, run->stream);
}

static Error *copy_now(const Run *run, void *to, const void *from, size_t bytes) {
    TRY(device_copy(run->device, run->stream, to, from, bytes));
    return settle(run);
}

static Error *fill_with_zeros(const Run *run, void *to, size_t bytes) {
    if (run->device->driver->is_host && !run->stream) {
        memset(to, 0, bytes);
        return NULL;
    }
    void *zeros = calloc(bytes, 1);
    if (!zeros) return error_new(RESOURCE_EXHAUSTED, "Out of memory for %zu zeros.", bytes);
    Error *error = copy_now(run, to, zeros, bytes);
    free(zeros);
    return error;
}

static Run *run_of(const Team *team, int64_t partition) {
    for (int i = 0; i < team->count; i++) {
        Run *run = &team->runs[(partition + i) % team->count];
        if (run->partition == partition) return run;
    }
    return NULL;
}

// Counts in `awaited` a transfer that is left for the peer to make.
static Error *meet(Run *run, const Transfer *transfer, char *own, size_t bytes, uint32_t *awaited) {
    const Team *team = run->team;
    Run *peer = run_of(team, transfer->peer);
    if (!peer) {
        return error_new(FAILED_PRECONDITION, "A collective needs partition %d, which is not running.",
                         (int)transfer->peer);
    }
    bool sends = transfer->action == SEND;
    int sender = sends ? run->rank : peer->rank, receiver = sends ? peer->rank : run->rank;
    char *_Atomic *slot = &team->slots[sender * team->count + receiver];
    char *theirs = atomic_exchange(slot, own);
    if (!theirs) {
        ++*awaited;
        return NULL;
    }
    TRY(copy_now(run, sends ? theirs : own, sends ? own : theirs, bytes));
    *slot = NULL;
    peer->progress++;
    announce_change(&peer->progress, &peer->sleepers);
    return NULL;
}

static Error *start(Run *run, const Transfer *transfer, void *const *args, size_t bytes,
                    Messages *messages, uint32_t *awaited) {
    char *from = (char *)args[0] + transfer->from, *to = (char *)args[1] + transfer->to;
    if (transfer->action == KEEP) return copy_now(run, to, from, bytes);
    if (transfer->action == ZERO) return fill_with_zeros(run, to, bytes);
    char *own = transfer->action == SEND ? from : to;
    if (transfer->process < 0) return meet(run, transfer, own, bytes, awaited);
    return messages_post(messages, transfer, run->partition, own, bytes);
}

static Error *finish(Run *run, Messages *messages, uint32_t awaited) {
    for (uint32_t seen; (seen = run->progress) != awaited || messages->count;) {
        TRY(run_cancelled(run));
        if (messages->count) {
            TRY(messages_poll(messages));
        } else {
            await_change(&run->progress, seen, &run->sleepers, SPIN_NS, CANCEL_POLL_NS);
        }
    }
    return NULL;
}

Error *run_exchange(const Thunk *thunk, void *const *args, Run *run) {
    const Exchange *exchange = thunk->payload;
    const Transfer *transfers = (const Transfer *)&exchange->first[exchange->partitions + 1];
    const int64_t *range = &exchange->first[run->partition];
    Messages messages = {.network = thunk->function, .partitions = exchange->partitions};
    uint32_t awaited = run->progress;
    Error *error = settle(run);
    for (int64_t i = range[0]; i < range[1] && !error; i++) {
        error = start(run, &transfers[i], args, exchange->chunk_bytes, &messages, &awaited);
    }
    if (!error) error = finish(run, &messages, awaited);
    messages_close(&messages);
    return error;
}

Error *run_partition_id(const Thunk *thunk, void *const *args, Run *run) {
    (void)thunk;
    uint32_t partition = run->partition;
    return copy_now(run, args[0], &partition, sizeof partition);
}
