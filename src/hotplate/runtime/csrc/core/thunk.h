// Thunks, the steps of a program, and the state of one run on one device.
//
// To add a kind of thunk: write its ThunkFunction in thunks/, give it a row in thunks/kinds.c, and
// register an encoder for its Python class in runtime/encoding.py. A kind that is Python's
// business needs no C: the kind "python" calls a function with the addresses of its buffers.
#pragma once

#include "core/context.h"
#include "core/driver.h"

typedef struct Block Block;
typedef struct Device Device;
typedef struct Program Program;
typedef struct Run Run;
typedef struct Thunk Thunk;

// `args` holds the address of each of the thunk's buffers, until the next thunk starts.
typedef Error *ThunkFunction(const Thunk *thunk, void *const *args, Run *run);

typedef struct {
    Thunk *thunks;
    size_t count;
} Sequence;

struct Thunk {
    ThunkFunction *run;
    void *function;  // a kernel, a library's routine or a Python callable
    void *payload;   // bytes that mean what the kind likes, aligned to 64
    uint32_t payload_size;
    uint32_t arg_count;
    uint32_t *args;  // the numbers of its buffers
    uint32_t body_count;
    Sequence *bodies;
    void *tag;  // what stands for it in a trace
};

// The runs of one call, one on each device and each on a thread of its own.
typedef struct {
    Run *runs;
    int count;
    // Set by Ctrl-C and when any of the runs fails. Whoever waits for another run must poll it.
    _Atomic int32_t *cancel;
    char *_Atomic *slots;  // where two runs meet in a collective: [sender][receiver]
} Team;

struct Run {
    Context context;  // first, so that a kernel's context is its run
    const Program *program;
    Device *device;
    Team *team;
    int rank;        // this run's place in the team
    int partition;   // its place among the devices of all processes
    Stream *stream;  // where thunks queue their work
    int stream_number;
    void **buffers;  // the address of each buffer
    void **args;
    Event **events;    // the program's, and then one for starting a side stream
    uint32_t started;  // a bit for each side stream that was given work
    bool traced;
    Block *workspace;
    Error *error;  // what a kernel could not return

    // For collectives: how many transfers other runs have made for this one.
    _Alignas(64) _Atomic uint32_t progress;
    _Atomic uint32_t sleepers;
};

Error *run_sequence(const Sequence *sequence, Run *run);

// An error if the run should stop.
Error *run_cancelled(const Run *run);

// The function of the kind of that name, or NULL.
ThunkFunction *thunk_kind_named(const char *name);
