// The thunks of programs that run on several devices. They only move bytes.
#pragma once

#include "core/thunk.h"

// args: operand, result; payload: an Exchange; function: the Network, if a peer is in another
// process. runtime/collectives.py writes both.
ThunkFunction run_exchange;
// args: a u32 that receives the run's partition
ThunkFunction run_partition_id;

typedef enum { SEND, RECEIVE, KEEP, ZERO } Action;

// One thing that one partition does with one chunk.
typedef struct {
    int64_t action;
    int64_t peer;     // the partition at the other end
    int64_t process;  // the peer's rank in the network, or -1 if it is in this process
    int64_t from, to;  // offsets in the sender's operand and in the receiver's result
} Transfer;

typedef struct {
    int64_t chunk_bytes, partitions;
    int64_t first[];  // of each partition's transfers, which follow, and then their total
} Exchange;
