// The host as a device. A side stream is a thread with a queue, and counts the work that it has
// finished; an event is a stream and a count to reach.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "core/code.h"
#include "core/device.h"
#include "core/floats.h"
#include "core/pages.h"
#include "core/pool.h"
#include "core/system.h"

#define SPIN_NS 20000

typedef struct Work Work;

struct Stream {
    pthread_mutex_t lock;
    Work *first, *last;
    _Atomic uint32_t queued, finished, idle, waiters;
    int generation;
};

struct Event {
    Stream *stream;
    uint32_t count;
};

struct Work {
    enum { COPY, LAUNCH, CALL, WAIT, QUIT } kind;
    Work *next;
    union {
        struct {
            void *to;
            const void *from;
            size_t bytes;
        } copy;
        struct {
            Kernel *kernel;
            const void *constants;
            void **args;
        } launch;
        struct {
            void (*function)(void *);
            void *argument;
        } call;
        Event event;
    };
};

// A fork leaves a stream without its thread, so in the child it runs inline like the main one.
static bool is_inline(const Stream *stream) {
    return !stream || stream->generation != fork_generation();
}

static bool has_reached(uint32_t finished, uint32_t count) {
    return finished - count < UINT32_MAX / 2;
}

static void await_event(Event event) {
    if (is_inline(event.stream)) return;
    for (uint32_t seen; !has_reached(seen = event.stream->finished, event.count);) {
        await_change(&event.stream->finished, seen, &event.stream->waiters, SPIN_NS, 0);
    }
}

typedef struct {
    Context context;
    void *workspace;
} SideContext;

// Plans put only kernels that move data on a side stream, so this is outside the device's limit.
static void *take_workspace(Context *context, int64_t bytes) {
    return ((SideContext *)context)->workspace = new_aligned_record(bytes);
}

// A launched kernel leaves the pool to the main stream.
static void call_kernel(Kernel *kernel, void *const *args, const void *constants) {
    static const _Atomic int32_t never;
    SideContext side = {{pool_serial, take_workspace, thread_scratch(), &never, 1}, NULL};
    uint64_t mode = flush_denormals();
    kernel(args, constants, &side.context);
    set_float_mode(mode);
    free(side.workspace);
}

static void perform(const Work *work) {
    switch (work->kind) {
        case COPY: memcpy(work->copy.to, work->copy.from, work->copy.bytes); break;
        case CALL: work->call.function(work->call.argument); break;
        case WAIT: await_event(work->event); break;
        case QUIT: break;
        case LAUNCH:
            call_kernel(work->launch.kernel, work->launch.args, work->launch.constants);
            free(work->launch.args);
    }
}

static void *stream_main(void *argument) {
    Stream *stream = argument;
    for (bool quit = false; !quit;) {
        await_change(&stream->queued, stream->finished, &stream->idle, 0, 0);
        pthread_mutex_lock(&stream->lock);
        Work *work = stream->first;
        stream->first = work->next;
        pthread_mutex_unlock(&stream->lock);
        perform(work);
        quit = work->kind == QUIT;
        free(work);
        stream->finished++;
        announce_change(&stream->finished, &stream->waiters);
    }
    pthread_mutex_destroy(&stream->lock);
    free(stream);
    return NULL;
}

static Error *submit(Stream *stream, Work work) {
    if (is_inline(stream)) {
        perform(&work);
        return NULL;
    }
    Work *queued = copy_record(&work, sizeof work);
    pthread_mutex_lock(&stream->lock);
    *(stream->first ? &stream->last->next : &stream->first) = queued;
    stream->last = queued;
    stream->queued++;
    announce_change(&stream->queued, &stream->idle);  // under the lock, since QUIT frees the stream
    pthread_mutex_unlock(&stream->lock);
    return NULL;
}

static Error *create_stream(void *self, Stream **result) {
    (void)self;
    Stream *stream = *result = NEW(Stream, 1);
    pthread_mutex_init(&stream->lock, NULL);
    stream->generation = fork_generation();
    if (start_thread("hotplate-stream", stream_main, stream)) return NULL;
    free(stream);
    return error_new(RESOURCE_EXHAUSTED, "Cannot start a thread for a stream.");
}

static void destroy_stream(void *self, Stream *stream) {
    (void)self;
    submit(stream, (Work){.kind = QUIT});
}

static Error *record(void *self, Stream *stream, Event *event) {
    (void)self;
    *event = (Event){stream, stream ? stream->queued : 0};
    return NULL;
}

static Error *synchronize(void *self, Stream *stream) {
    Event event;
    record(self, stream, &event);
    await_event(event);
    return NULL;
}

static Error *query(void *self, Event *event, bool *done) {
    (void)self;
    *done = is_inline(event->stream) || has_reached(event->stream->finished, event->count);
    return NULL;
}

static Error *wait_for(void *self, Stream *stream, Event *event) {
    (void)self;
    return event->stream ? submit(stream, (Work){WAIT, .event = *event}) : NULL;
}

static Error *copy(void *self, Stream *stream, void *to, const void *from, size_t bytes) {
    (void)self;
    return submit(stream, (Work){COPY, .copy = {to, from, bytes}});
}

static Error *launch(void *self, Stream *stream, const Launch *launch) {
    (void)self;
    void **args = copy_record(launch->args, launch->arg_count * sizeof *args);
    return submit(stream, (Work){LAUNCH, .launch = {launch->function, launch->constants, args}});
}

static Error *call_host(void *self, Stream *stream, void (*function)(void *), void *argument) {
    (void)self;
    return submit(stream, (Work){CALL, .call = {function, argument}});
}

static Error *create_event(void *self, Event **event) {
    (void)self;
    *event = NEW(Event, 1);
    return NULL;
}

static void destroy_event(void *self, Event *event) {
    (void)self;
    free(event);
}

static Error *load_code(void *self, const void *image, size_t bytes, void **code) {
    (void)self;
    Code *loaded = NULL;
    TRY(code_load(image, bytes, &loaded));
    *code = loaded;
    return NULL;
}

static void unload_code(void *self, void *code) {
    (void)self;
    code_unload(code);
}

static Error *find_kernel(void *self, void *loaded, const char *name, size_t offset,
                          void **function) {
    (void)self, (void)name;
    const Code *code = loaded;
    if (offset >= code->bytes) return error_new(INVALID_ARGUMENT, "A kernel is outside its image.");
    *function = code->start + offset;
    return NULL;
}

static void *allocate(void *self, Space space, size_t bytes) {
    (void)self, (void)space;
    return pages_allocate(bytes);
}

static void release(void *self, Space space, void *data, size_t bytes) {
    (void)self, (void)space;
    pages_free(data, bytes);
}

static Error *open_host(int ordinal, void **self, size_t *total_memory) {
    (void)ordinal;
    *self = NULL;
    *total_memory = host_memory_size();
    return NULL;
}

static void close_host(void *self) {
    (void)self;
}

const Driver HOST_DRIVER = {
    .name = "host",
    .is_host = true,
    .open = open_host,
    .close = close_host,
    .allocate = allocate,
    .free = release,
    .load_code = load_code,
    .unload_code = unload_code,
    .find_kernel = find_kernel,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .synchronize = synchronize,
    .copy = copy,
    .launch = launch,
    .call_host = call_host,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record = record,
    .query = query,
    .wait = wait_for,
};
