// Messages to other processes, through an MPI library that Python has already loaded.
//
// Nothing is compiled against MPI. A handle is an int in MPICH and a pointer in Open MPI; either
// fits a register, and a request of either kind fits a zeroed word.
#pragma once

#include "thunks/collectives.h"

typedef uintptr_t Handle;

typedef struct {
    int (*isend)(void *data, int count, Handle type, int to, int tag, Handle comm, Handle *request);
    int (*irecv)(void *data, int count, Handle type, int from, int tag, Handle comm, Handle *request);
    int (*test)(Handle *request, int *done, void *status);
    int (*iprobe)(int from, int tag, Handle comm, int *found, void *status);
    int (*cancel)(Handle *request);
    Handle comm, byte_type;
    _Atomic int64_t is_broken;  // a collective was abandoned, so the processes are out of step
} Network;

typedef struct {
    Handle request;
    int process;
    bool receives;
} Message;

// The messages of one run's part in one collective that are still under way.
typedef struct {
    Network *network;
    int64_t partitions;
    Message *pending;
    size_t count, capacity;
    int64_t began_ns, farewell_ns;
} Messages;

Error *messages_post(Messages *messages, const Transfer *transfer, int partition, char *data,
                     size_t bytes);
// Drops the messages that have arrived. If some are left, it lets other threads run for a moment.
Error *messages_poll(Messages *messages);
// Abandons what is still pending.
void messages_close(Messages *messages);
