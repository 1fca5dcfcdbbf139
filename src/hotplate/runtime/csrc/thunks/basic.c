#include "thunks/basic.h"

#include <stdlib.h>
#include <string.h>

#include "core/program.h"
#include "core/system.h"

#define MAX_DELAY_NS 200000

Error *run_kernel(const Thunk *thunk, void *const *args, Run *run) {
    ((Kernel *)thunk->function)(args, thunk->payload, &run->context);
    return run->error;
}

Error *run_launch(const Thunk *thunk, void *const *args, Run *run) {
    Launch launch = {thunk->function, args, thunk->arg_count, thunk->payload, thunk->payload_size};
    return run->device->driver->launch(run->device->self, run->stream, &launch);
}

Error *run_launches(const Thunk *thunk, void *const *args, Run *run) {
    (void)args;
    const Sequence *body = thunk->bodies;
    if (run->traced) return run_sequence(body, run);  // a trace shows each kernel
    Launch *launches = NEW(Launch, body->count);
    void **addresses = NEW(void *, body->count * run->program->max_args), **next = addresses;
    for (size_t i = 0; i < body->count; i++) {
        const Thunk *one = &body->thunks[i];
        launches[i] = (Launch){one->function, next, one->arg_count, one->payload, one->payload_size};
        for (uint32_t j = 0; j < one->arg_count; j++) *next++ = run->buffers[one->args[j]];
    }
    const Device *device = run->device;
    Error *error = device->driver->launch_all(device->self, run->stream, launches, body->count);
    free(addresses);
    free(launches);
    return error;
}

Error *run_copy(const Thunk *thunk, void *const *args, Run *run) {
    return device_copy(run->device, run->stream, args[1], args[0], *(int64_t *)thunk->payload);
}

Error *read_value(const Run *run, void *value, const void *address, size_t bytes) {
    const Device *device = run->device;
    if (device->driver->is_host && !run->stream) {
        memcpy(value, address, bytes);
        return NULL;
    }
    TRY(device->driver->copy(device->self, run->stream, value, address, bytes));
    return device->driver->synchronize(device->self, run->stream);
}

static void swap_pairs(const Thunk *thunk, Run *run) {
    for (uint32_t i = 0; i + 1 < thunk->arg_count; i += 2) {
        void **state = &run->buffers[thunk->args[i]], **spare = &run->buffers[thunk->args[i + 1]];
        void *address = *state;
        *state = *spare;
        *spare = address;
    }
}

Error *run_while(const Thunk *thunk, void *const *args, Run *run) {
    (void)args;
    const int64_t *numbers = thunk->payload, trip_count = numbers[0];
    int64_t trips = 0;
    for (; trips != trip_count; trips++) {
        if (trip_count < 0) {
            TRY(run_sequence(&thunk->bodies[0], run));
            uint8_t again;
            TRY(read_value(run, &again, run->buffers[thunk->args[thunk->arg_count - 1]], 1));
            if (!again) break;
        }
        TRY(run_sequence(&thunk->bodies[1], run));
        swap_pairs(thunk, run);
    }
    if (trips % 2 == 0) return NULL;
    swap_pairs(thunk, run);
    for (uint32_t i = 0; i + 1 < thunk->arg_count; i += 2) {
        TRY(device_copy(run->device, run->stream, run->buffers[thunk->args[i]],
                        run->buffers[thunk->args[i + 1]], numbers[1 + i / 2]));
    }
    return NULL;
}

Error *run_conditional(const Thunk *thunk, void *const *args, Run *run) {
    uint32_t index;
    TRY(read_value(run, &index, args[0], sizeof index));
    return run_sequence(&thunk->bodies[index < thunk->body_count ? index : thunk->body_count - 1],
                        run);
}

static void pause_at_random(void *unused) {
    (void)unused;
    uint64_t noise = (uint64_t)now_ns() * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    if (noise % 2) sleep_ns(noise / 2 % MAX_DELAY_NS);
}

static Error *delay_if_asked(const Device *device, Stream *stream) {
    if (!device->options.stream_delays) return NULL;
    return device->driver->call_host(device->self, stream, pause_at_random, NULL);
}

// The wait for the current stream is part of starting, so no plan can leave it out.
Error *run_async_start(const Thunk *thunk, void *const *args, Run *run) {
    (void)args;
    const int64_t *numbers = thunk->payload;
    Device *device = run->device;
    const Driver *driver = device->driver;
    int index = numbers[1] % SIDE_STREAMS, outer_number = run->stream_number;
    Stream *outer = run->stream, *side;
    TRY(device_side_stream(device, index, &side));
    run->started |= 1u << index;
    Event *ready = run->events[run->program->event_count];
    TRY(driver->record(device->self, outer, ready));
    TRY(driver->wait(device->self, side, ready));
    TRY(delay_if_asked(device, side));

    run->stream = side;
    run->stream_number = (int)numbers[1];
    Error *error = run_sequence(&thunk->bodies[0], run);
    run->stream = outer;
    run->stream_number = outer_number;
    TRY(error);
    TRY(driver->record(device->self, side, run->events[numbers[0]]));
    return delay_if_asked(device, outer);
}

Error *run_async_done(const Thunk *thunk, void *const *args, Run *run) {
    (void)args;
    Event *event = run->events[*(int64_t *)thunk->payload];
    return run->device->driver->wait(run->device->self, run->stream, event);
}
