#include "thunks/network.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "core/system.h"

#define FAREWELL_TAG 0  // a process that exits sends this to all the others
#define MAX_MESSAGE_BYTES ((size_t)1 << 30)
#define EAGER_NS 2000000
#define NAP_NS 50000
#define GRACE_NS 1000000000  // for what was sent before a farewell to arrive

typedef struct {
    int64_t room[8];
} Status;

static Error *failed(Network *network, const char *call, int process, int code) {
    network->is_broken = true;
    return error_new(INTERNAL, "%s with process %d failed with MPI error %d.", call, process, code);
}

static Message *new_message(Messages *messages) {
    if (messages->count == messages->capacity) {
        messages->capacity = 2 * messages->capacity + 8;
        Message *grown = NEW(Message, messages->capacity);
        if (messages->count) memcpy(grown, messages->pending, messages->count * sizeof *grown);
        free(messages->pending);
        messages->pending = grown;
    }
    return &messages->pending[messages->count];
}

Error *messages_post(Messages *messages, const Transfer *transfer, int partition, char *data,
                     size_t bytes) {
    Network *network = messages->network;
    if (network->is_broken) {
        return error_new(FAILED_PRECONDITION,
                         "An earlier collective was abandoned, so the processes are out of step.");
    }
    bool receives = transfer->action == RECEIVE;
    int64_t sender = receives ? transfer->peer : partition;
    int64_t receiver = receives ? partition : transfer->peer;
    int tag = FAREWELL_TAG + 1 + sender * messages->partitions + receiver;
    for (size_t done = 0; done < bytes; done += MAX_MESSAGE_BYTES) {
        int count = bytes - done < MAX_MESSAGE_BYTES ? bytes - done : MAX_MESSAGE_BYTES;
        Message *message = new_message(messages);
        *message = (Message){0, transfer->process, receives};
        int code = (receives ? network->irecv : network->isend)(
            data + done, count, network->byte_type, message->process, tag, network->comm,
            &message->request);
        if (code) return failed(network, "Starting a message", message->process, code);
        messages->count++;
    }
    messages->began_ns = now_ns();
    return NULL;
}

static Error *check_peers(Messages *messages, int64_t now) {
    Network *network = messages->network;
    for (size_t i = 0; i < messages->count; i++) {
        int process = messages->pending[i].process, has_left = 0;
        int code = network->iprobe(process, FAREWELL_TAG, network->comm, &has_left, &(Status){0});
        if (code) return failed(network, "Probing", process, code);
        if (!has_left) continue;
        if (!messages->farewell_ns) messages->farewell_ns = now;
        if (now - messages->farewell_ns < GRACE_NS) return NULL;
        return error_new(FAILED_PRECONDITION, "Process %d exited while a collective waited for it.",
                         process);
    }
    messages->farewell_ns = 0;
    return NULL;
}

Error *messages_poll(Messages *messages) {
    Network *network = messages->network;
    for (size_t i = messages->count; i-- > 0;) {
        Message *message = &messages->pending[i];
        int done = 0, code = network->test(&message->request, &done, &(Status){0});
        if (code) return failed(network, "A message", message->process, code);
        if (done) *message = messages->pending[--messages->count];
    }
    if (!messages->count) return NULL;
    int64_t now = now_ns();
    if (now - messages->began_ns < EAGER_NS) {
        sched_yield();
        return NULL;
    }
    sleep_ns(NAP_NS);
    return check_peers(messages, now);
}

void messages_close(Messages *messages) {
    for (size_t i = 0; i < messages->count; i++) {
        messages->network->is_broken = true;
        if (messages->pending[i].receives) messages->network->cancel(&messages->pending[i].request);
    }
    free(messages->pending);
}
