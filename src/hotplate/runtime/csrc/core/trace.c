#include "core/trace.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/program.h"
#include "core/system.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic unsigned current;  // odd during a trace
static Span *spans;
static int64_t span_count;

bool is_tracing(void) {
    return current % 2;
}

bool trace_start(void) {
    unsigned idle = current & ~1u;
    return atomic_compare_exchange_strong(&current, &idle, idle + 1);
}

Span *trace_stop(int64_t *dropped) {
    pthread_mutex_lock(&lock);
    if (is_tracing()) current++;
    Span *recorded = spans;
    *dropped = span_count > MAX_SPANS ? span_count - MAX_SPANS : 0;
    spans = NULL;
    span_count = 0;
    pthread_mutex_unlock(&lock);
    return recorded;
}

static void open_span(void *span) {
    ((Span *)span)->start_ns = now_ns();
}

static void close_span(void *argument) {
    Span *span = argument;
    span->end_ns = now_ns();
    pthread_mutex_lock(&lock);
    if (span->trace == current && is_tracing() && span_count++ < MAX_SPANS) {
        span->next = spans;
        spans = span;
    } else {
        free(span);
    }
    pthread_mutex_unlock(&lock);
}

Error *run_traced(const Thunk *thunk, void *const *args, Run *run) {
    const Device *device = run->device;
    Span *span = NEW(Span, 1);
    *span = (Span){run->program->owner, thunk->tag, device->options.id, run->stream_number,
                   .trace = current};
    Error *error = device->driver->call_host(device->self, run->stream, open_span, span);
    if (error) {
        free(span);
        return error;
    }
    error = thunk->run(thunk, args, run);
    return error_first(error,
                       device->driver->call_host(device->self, run->stream, close_span, span));
}
