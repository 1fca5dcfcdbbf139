// Drives the C core from several threads, without Python, for the sanitizers to watch.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/pages.h"
#include "core/pool.h"
#include "core/program.h"
#include "core/system.h"
#include "core/trace.h"
#include "thunks/basic.h"
#include "thunks/collectives.h"

#define THREADS 4
#define COUNT 4096
#define BYTES (COUNT * sizeof(int64_t))

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))
#define SUCCEEDS(call) succeeds(__LINE__, call)

static void fail(int line, const char *what) {
    fprintf(stderr, "exercise.c:%d: %s\n", line, what);
    _Exit(1);
}

static void succeeds(int line, Error *error) {
    if (error) fail(line, error->message);
}

static void in_threads(void *(*function)(void *), void *argument) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, function, argument));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static unsigned next_seed(void) {
    static _Atomic unsigned seed;
    return ++seed;
}

static Device *open_host(int id, const char *allocator) {
    DeviceOptions options = {id,
                             id,
                             THREADS,
                             allocator,
                             .memory_fraction = 1,
                             .memory_limit = 64 << 20,
                             .stream_delays = true};
    Device *device;
    SUCCEEDS(device_open("host", &options, &device));
    return device;
}

static void close_host(Device *device) {
    for (Space space = 0; space < SPACE_COUNT; space++) {
        CHECK(allocator_stats(&device->allocators[space]).in_use == 0);
    }
    device_release(device);
}

// args: from, to
static void increment_range(void *const *args, const void *constants, Context *own, void *shared,
                            int64_t begin, int64_t end) {
    (void)constants, (void)shared;
    int64_t *scratch = own->scratch;
    for (int64_t i = begin; i < end; i++) {
        *scratch = ((int64_t *)args[0])[i];
        ((int64_t *)args[1])[i] = *scratch + 1;
    }
}

static void increment(void *const *args, const void *constants, Context *context) {
    context->parallel(context, increment_range, args, constants, NULL, COUNT);
}

static void *split_work(void *unused) {
    unsigned seed = next_seed();
    int64_t counts[200] = {0}, expected[200] = {0};
    void *args[] = {counts, counts};
    for (int round = 0; round < 2000; round++) {
        Context context = {pool_parallel, .scratch = thread_scratch(), .threads = 1 + round % 5};
        int tasks = rand_r(&seed) % 200;
        context.parallel(&context, increment_range, args, NULL, NULL, tasks);
        for (int i = 0; i < tasks; i++) expected[i]++;
        CHECK(!memcmp(counts, expected, sizeof counts));
    }
    return unused;
}

static void *churn_blocks(void *device) {
    unsigned seed = next_seed();
    Block *blocks[16] = {0};
    for (int round = 0; round < 3000; round++) {
        Block **block = &blocks[rand_r(&seed) % COUNT_OF(blocks)];
        if (*block) {
            char *data = (*block)->data;
            CHECK(data[0] == (char)(*block)->bytes && data[(*block)->bytes - 1] == data[0]);
            block_release(*block);
        }
        size_t bytes = 1 + rand_r(&seed) % (1 << rand_r(&seed) % 24);
        Error *error = block_new(((Device *)device)->allocators, bytes, round % 2, block);
        CHECK(!error || error->code == RESOURCE_EXHAUSTED);
        error_free(error);
        if (*block) ((char *)(*block)->data)[0] = ((char *)(*block)->data)[bytes - 1] = (char)bytes;
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) block_release(blocks[i]);
    return NULL;
}

static const ArrayType VECTOR = {5, sizeof(int64_t), 1, (int64_t[]){COUNT}, NULL};

static Array *filled(Device *device, int64_t value) {
    Array *array;
    SUCCEEDS(array_from_host(device->allocators, &VECTOR, &value, (int64_t[]){0}, &array));
    return array;
}

static void expect_and_destroy(Array *array, int64_t value) {
    int64_t values[COUNT];
    SUCCEEDS(array_to_host(array, values, NULL));
    for (int i = 0; i < COUNT; i++) CHECK(values[i] == value);
    array_destroy(array);
}

#define ARGS(...) \
    .args = (uint32_t[]){__VA_ARGS__}, .arg_count = COUNT_OF(((uint32_t[]){__VA_ARGS__}))
#define PAYLOAD(...)         \
    .payload = (int64_t[]) { \
        __VA_ARGS__          \
    }
#define SEQUENCE(...) \
    { (Thunk[]){__VA_ARGS__}, COUNT_OF(((Thunk[]){__VA_ARGS__})) }
#define BODIES(...)          \
    .bodies = (Sequence[]) { \
        __VA_ARGS__          \
    }
#define PROGRAM(...)                                                                       \
    {                                                                                      \
        .parameter_count = 1, .allocation_count = 3, .buffer_count = 3, .result_count = 1, \
        .event_count = 2, .max_args = 2, .allocations = ALLOCATIONS, .buffers = BUFFERS,   \
        .results = &(Result){0, VECTOR}, .main = SEQUENCE(__VA_ARGS__)                     \
    }

static Allocation ALLOCATIONS[] = {{DONATED_PARAMETER, SPACE_DEVICE, BYTES, NULL},
                                   {TEMPORARY, SPACE_DEVICE, BYTES, NULL},
                                   {TEMPORARY, SPACE_PINNED_HOST, BYTES, NULL}};
static Buffer BUFFERS[] = {{0, 0}, {1, 0}, {2, 0}};

static Error *call(const Program *program, Device **devices, int count, Array **arguments,
                   Array **results) {
    Part parts[count];
    for (int i = 0; i < count; i++) {
        parts[i] = (Part){program, devices[i], i, &arguments[i], &results[i]};
    }
    _Atomic int32_t cancel = 0;
    return execute(&(Call){parts, count, .cancel = &cancel});
}

static Error *fail_on_second_device(const Thunk *thunk, void *const *args, Run *run) {
    (void)thunk, (void)args;
    return run->rank == 1 ? error_new(INTERNAL, "on purpose") : NULL;
}

// Each trip adds one, goes out to the host, and adds one more on the way back.
static void *offload_in_a_loop(void *devices) {
    Thunk out = {run_async_start, PAYLOAD(0, 1),
                 BODIES(SEQUENCE({run_copy, PAYLOAD(BYTES), ARGS(1, 2)}))};
    Thunk in = {run_async_start, PAYLOAD(1, 2),
                BODIES(SEQUENCE({run_launch, increment, ARGS(2, 1)}))};
    Sequence body = SEQUENCE({run_kernel, increment, ARGS(0, 1)}, out, {run_async_done, PAYLOAD(0)},
                             in, {run_async_done, PAYLOAD(1)});
    Program looping = PROGRAM({run_while, PAYLOAD(3, BYTES), ARGS(0, 1), BODIES({0}, body)});
    Program failing = PROGRAM(out, {.run = fail_on_second_device},
                              {run_while, PAYLOAD(INT64_MAX), BODIES({0}, {0})});
    for (int round = 0; round < 250; round++) {
        Array *arguments[2], *results[2];
        for (int i = 0; i < 2; i++) arguments[i] = filled(((Device **)devices)[i], round + i);
        Error *error = call(round % 10 ? &looping : &failing, devices, 2, arguments, results);
        CHECK(round % 10 ? !error : error && error->code == INTERNAL);
        for (int i = 0; i < 2; i++) {
            if (!error) expect_and_destroy(results[i], round + i + 6);
            array_destroy(arguments[i]);
        }
        error_free(error);
    }
    return NULL;
}

static void *swap_between_devices(void *devices) {
    int64_t exchange[] = {BYTES, 2, 0,    2, 4,  SEND, 1, -1,      0, 0,  RECEIVE, 1, -1,
                          0,     0, SEND, 0, -1, 0,    0, RECEIVE, 0, -1, 0,       0};
    Program program = PROGRAM({run_kernel, increment, ARGS(0, 1)},
                              {run_exchange, .payload = exchange, ARGS(1, 0)});
    for (int round = 0; round < 100; round++) {
        Array *arguments[2], *results[2];
        for (int i = 0; i < 2; i++) arguments[i] = filled(((Device **)devices)[i], 10 * i);
        SUCCEEDS(call(&program, devices, 2, arguments, results));
        for (int i = 0; i < 2; i++) {
            expect_and_destroy(results[i], 10 * (1 - i) + 1);
            array_destroy(arguments[i]);
        }
    }
    return NULL;
}

// Every thread donates the same array: each is either refused, or sees its first value.
static void *donate_shared(void *array) {
    Program program = PROGRAM({run_kernel, increment, ARGS(0, 0)});
    Array *argument = array, *result;
    Error *error = call(&program, &argument->device, 1, &argument, &result);
    CHECK(!error || error->code == INVALID_ARGUMENT);
    if (!error) expect_and_destroy(result, 8);
    error_free(error);
    return NULL;
}

int main(int count, char **words) {
    (void)words;
    puts("started");
    fflush(stdout);
    if (count > 1) return 0;
    in_threads(split_work, NULL);
    const char *allocators[] = {"default", "bfc", "platform"};
    for (size_t i = 0; i < COUNT_OF(allocators); i++) {
        Device *device = open_host(0, allocators[i]);
        in_threads(churn_blocks, device);
        close_host(device);
    }

    Device *devices[] = {open_host(0, "default"), open_host(1, "bfc")};
    CHECK(trace_start());
    in_threads(offload_in_a_loop, devices);
    int64_t dropped;
    Span *span = trace_stop(&dropped);
    CHECK(span && !dropped);
    for (Span *next; span; span = next) {
        next = span->next;
        free(span);
    }
    in_threads(swap_between_devices, devices);
    for (int round = 0; round < 100; round++) {
        Array *array = filled(devices[0], 7);
        in_threads(donate_shared, array);
        array_destroy(array);
    }
    for (size_t i = 0; i < COUNT_OF(devices); i++) close_host(devices[i]);
    return 0;
}
