// The thunks that every program is made of. Payloads are arrays of int64 unless they are constants.
#pragma once

#include "core/thunk.h"

ThunkFunction run_kernel;       // a CPU kernel on the main stream; payload: its constants
ThunkFunction run_launch;       // any other kernel, through the driver; payload: its constants
ThunkFunction run_launches;     // bodies: launches, which the driver may replay as one graph
ThunkFunction run_copy;         // args: from, to; payload: bytes
ThunkFunction run_while;        // args: pairs to swap, then the predicate if there is one;
                                // payload: the trip count or -1, then each pair's bytes;
                                // bodies: condition, body
ThunkFunction run_conditional;  // args: the index; bodies: the branches
ThunkFunction run_async_start;  // payload: event, stream; bodies: what the stream does
ThunkFunction run_async_done;   // payload: event

// Reads a few bytes of device memory, once the run's stream has written them.
Error *read_value(const Run *run, void *value, const void *address, size_t bytes);
