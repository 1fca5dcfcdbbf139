/* See device.h. Streams, events and graphs are never freed: a test's process is short. */
#define _GNU_SOURCE
#include "device.h"

#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "arena.h"

#define ARENA_BYTES ((size_t)64 << 30)
#define DEVICE_BASE ((uint64_t)0x00A0 << 48) /* No process can map it. */
enum { ALIGNMENT = 256, POISONED_BYTES = 4 << 20, MAX_PARAMETERS = 512, MAX_CARDS = 8 };

typedef struct Work {
    enum { LAUNCH, COPY, WAIT, CALL, FREE } kind;
    struct Work *next;
    char *request;    /* LAUNCH: the line for the server */
    Module *module;   /* LAUNCH */
    void *to;         /* COPY, FREE; the argument of a CALL */
    const void *from; /* COPY */
    void *staged;     /* COPY: ordinary memory is read when the copy is queued */
    size_t bytes;     /* COPY; for a WAIT, how much of the other stream's work must be done */
    Stream *other;    /* WAIT */
    void (*call)(void *);
} Work;

struct Stream {
    int number, card;
    Work *first, **last;
    size_t queued, done;
    Graph *capture;
    Stream *next;
};
struct Event {
    Stream *stream;
    size_t position;
};
struct Module {
    char *image; /* in hexadecimal; NULL once unloaded */
    int card;
};
struct Function {
    Module *module;
    char *name;
    int number, shared_limit, count, sizes[MAX_PARAMETERS];
};
struct Graph {
    Stream work;
};

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Arena *arena;
static int arena_file;
static size_t arena_used = sizeof(Arena), bytes_in_use[MAX_CARDS];
static int owners[MAX_ALLOCATIONS]; /* the card of each allocation; -1 for pinned memory */
static FILE *requests, *replies;
static Stream *streams;
static char message[1024];
static size_t text_length; /* Where open_memstream reports what nobody needs. */
static int fault;          /* As on a card, it fails everything after it. */
static _Thread_local int card = -1;

static void unlock(int *unused) {
    pthread_mutex_unlock(&lock);
}
#define ENTER                                                              \
    __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&lock); \
    if (card < 0) return device_refuse("no device is current on this thread")

const char *device_text(const char *name, const char *otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}

int device_number(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

void device_log(const char *format, ...) {
    FILE *file = getenv("SIMULATOR_LOG") ? fopen(getenv("SIMULATOR_LOG"), "a") : NULL;
    if (!file) return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fputc('\n', file);
    fclose(file);
}

int device_refuse(const char *why) {
    if (!fault) snprintf(message, sizeof message, "%s", why);
    return INVALID_VALUE;
}

static void fail(const char *why) {
    device_refuse(why);
    fault = FAULT;
}

const char *device_error(void) {
    return message;
}
int device_count(void) {
    return device_number("SIMULATOR_CARDS", 1);
}

int device_select(int ordinal) {
    if (ordinal < 0 || ordinal >= device_count()) return device_refuse("there is no such device");
    card = ordinal;
    return OK;
}

/* The server. */

static void open_arena(void) {
    if (arena) return;
    arena_file = memfd_create("simulated-gpu", MFD_CLOEXEC);
    if (arena_file < 0 || ftruncate(arena_file, ARENA_BYTES)) abort();
    arena =
        mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, arena_file, 0);
    if (arena == MAP_FAILED) abort();
}

static void start_server(void) {
    int pair[2];
    open_arena();
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair)) abort();
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, pair[1], 0);
    posix_spawn_file_actions_adddup2(&actions, arena_file, 1);
    char *command[] = {getenv("SIMULATOR_PYTHON"), "-m", "simulators.server", NULL};
    if (posix_spawn(&(pid_t){0}, command[0], &actions, NULL, command, environ)) abort();
    close(pair[1]);
    requests = fdopen(pair[0], "w"), replies = fdopen(fcntl(pair[0], F_DUPFD_CLOEXEC, 3), "r");
}

/* What follows "ok" in the reply to what has been written to `requests`, or NULL on a fault. */
static char *reply(void) {
    static char *line;
    static size_t capacity;
    fputc('\n', requests), fflush(requests);
    bool answered = getline(&line, &capacity, replies) > 0;
    if (answered && !strncmp(line, "ok", 2)) return line + 2;
    fail(answered ? line : "the simulator crashed");
    return NULL;
}

/* Memory. */

static bool is_device(const void *address) {
    return (uint64_t)address >= DEVICE_BASE;
}
static bool in_arena(const void *address) {
    return is_device(address) || (arena && (size_t)((char *)address - (char *)arena) < ARENA_BYTES);
}

int device_allocate(void **address, size_t bytes, bool pinned) {
    ENTER;
    open_arena();
    if (!bytes) return device_refuse("an allocation of no bytes");
    size_t offset = (arena_used / ALIGNMENT + 2) * ALIGNMENT;
    if (bytes > (pinned ? ARENA_BYTES - offset : DEVICE_MEMORY - bytes_in_use[card]) ||
        arena->count == MAX_ALLOCATIONS)
        return OUT_OF_MEMORY;
    arena_used = offset + bytes;
    if (!pinned) bytes_in_use[card] += bytes;
    memset((char *)arena + offset, 0xFF, bytes < POISONED_BYTES ? bytes : POISONED_BYTES);
    *address = (pinned ? (char *)arena : (char *)DEVICE_BASE) + offset;
    owners[arena->count] = pinned ? -1 : card;
    arena->allocations[arena->count++] = (Allocation){(uint64_t)*address, bytes, offset};
    return OK;
}

int device_free(void *address) {
    ENTER;
    Allocation *found = arena ? arena_find(arena, (uint64_t)address, 1) : NULL;
    if (!found || found->address != (uint64_t)address) return fail("a bad free"), fault;
    int *owner = owners + (found - arena->allocations);
    if (*owner >= 0) bytes_in_use[*owner] -= found->size;
    fallocate(arena_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, found->offset, found->size);
    *found = arena->allocations[--arena->count];
    *owner = owners[arena->count];
    return OK;
}

static void *host_view(const void *address, size_t bytes) {
    return in_arena(address) ? arena_resolve(arena, (uint64_t)address, bytes) : (void *)address;
}

/* Streams. */

static void advance(Stream *stream, size_t position);

static void perform(Work *work) {
    if (work->kind == WAIT) advance(work->other, work->bytes);
    if (work->kind == CALL) work->call(work->to);
    if (work->kind == FREE) device_free(work->to);
    if (work->kind == COPY && !fault) {
        void *to = host_view(work->to, work->bytes), *from = host_view(work->from, work->bytes);
        to &&from ? (void)memmove(to, from, work->bytes) : fail("a copy out of bounds");
    }
    if (work->kind == LAUNCH && !work->module->image) fail("a launch of unloaded code");
    if (work->kind == LAUNCH && !fault) fputs(work->request, requests), reply();
}

static void advance(Stream *stream, size_t position) {
    while (stream->done < position) {
        Work *work = stream->first;
        if (!(stream->first = work->next)) stream->last = &stream->first;
        stream->done++;
        perform(work);
        free(work->request), free(work->staged), free(work);
    }
}

static int enqueue(Stream *stream, Work work) {
    if (!stream) return device_refuse("work on the legacy stream, which orders all others");
    if (stream->card != card) return device_refuse("the stream is another device's");
    if (stream->capture) stream = &stream->capture->work;
    *stream->last = memcpy(malloc(sizeof work), &work, sizeof work);
    stream->last = &(*stream->last)->next;
    stream->queued++;
    return fault;
}

int stream_create(Stream **created) {
    ENTER;
    Stream *stream = *created = calloc(1, sizeof *stream);
    *stream =
        (Stream){streams ? streams->number + 1 : 0, card, NULL, &stream->first, .next = streams};
    streams = stream;
    return OK;
}

int stream_synchronize(Stream *stream) {
    ENTER;
    advance(stream, stream->queued);
    return fault;
}

int device_synchronize(void) {
    ENTER;
    for (Stream *stream = streams; stream; stream = stream->next)
        if (stream->card == card) advance(stream, stream->queued);
    return fault;
}

int stream_wait(Stream *stream, Event *event) {
    ENTER;
    if (!event->stream) return OK;
    return enqueue(stream, (Work){WAIT, .other = event->stream, .bytes = event->position});
}

int stream_call(Stream *stream, void (*function)(void *), void *argument) {
    ENTER;
    return enqueue(stream, (Work){CALL, .call = function, .to = argument});
}

int device_free_ordered(void *address, Stream *stream) {
    ENTER;
    return enqueue(stream, (Work){FREE, .to = address});
}

int device_copy(void *to, const void *from, size_t bytes, Stream *stream) {
    ENTER;
    void *staged = in_arena(from) ? NULL : memcpy(malloc(bytes), from, bytes);
    device_log("copy bytes=%zu stream=%d", bytes, stream ? stream->number : -1);
    Work work = {COPY, .to = to, .from = staged ? staged : from, .staged = staged, .bytes = bytes};
    return enqueue(stream, work);
}

int event_create(Event **event) {
    return *event = calloc(1, sizeof **event), OK;
}

int event_record(Event *event, Stream *stream) {
    ENTER;
    *event = (Event){stream, stream->queued};
    return fault;
}

/* Whoever polls sees the work advance by one step each time. */
int event_query(Event *event) {
    ENTER;
    if (!event->stream || event->stream->done >= event->position) return fault;
    advance(event->stream, event->stream->done + 1);
    return NOT_READY;
}

/* Code. */

static void print_hex(FILE *file, const unsigned char *bytes, size_t count) {
    for (size_t n = 0; n < count; n++) fprintf(file, "%02x", bytes[n]);
}

int module_load(Module **loaded, const void *image) {
    ENTER;
    const Elf64_Ehdr *header = image;
    if (memcmp(image, ELFMAG, SELFMAG)) return device_refuse("the image is no ELF file");
    Module *module = *loaded = calloc(1, sizeof *module);
    module->card = card;
    FILE *text = open_memstream(&module->image, &text_length);
    print_hex(text, image, header->e_shoff + header->e_shnum * header->e_shentsize);
    fclose(text);
    return OK;
}

int module_unload(Module *module) {
    ENTER;
    free(module->image);
    module->image = NULL;
    return OK;
}

int module_function(Function **found, Module *module, const char *name, int shared_limit) {
    ENTER;
    if (!requests) start_server();
    fprintf(requests, "function %s %s", name, module->image);
    char *numbers = reply();
    if (!numbers) return fault;
    Function *function = *found = calloc(1, sizeof *function);
    *function = (Function){module, strdup(name), strtol(numbers, &numbers, 10), shared_limit};
    while (*numbers == ' ') function->sizes[function->count++] = strtol(numbers, &numbers, 10);
    return OK;
}

int function_allow_shared(Function *function, int bytes) {
    return function->shared_limit = bytes, OK;
}

int function_launch(Function *function, const unsigned grid[3], const unsigned block[3],
                    unsigned shared, Stream *stream, void **parameters) {
    ENTER;
    if (function->module->card != card) return device_refuse("the function is another device's");
    if (shared > (unsigned)function->shared_limit) return device_refuse("too much shared memory");
    if (!grid[0] || grid[0] >> 31 || !grid[1] || grid[1] >> 16 || !grid[2] || grid[2] >> 16 ||
        block[1] != 1 || block[2] != 1)
        return device_refuse("a bad grid or block");
    Work work = {LAUNCH, .module = function->module};
    FILE *text = open_memstream(&work.request, &text_length);
    fprintf(text, "launch %d %u %u %u %u %u", function->number, grid[0], grid[1], grid[2], block[0],
            shared);
    for (int n = 0; n < function->count; n++)
        fputc(' ', text), print_hex(text, parameters[n], function->sizes[n]);
    fclose(text);
    if (stream && !stream->capture)
        device_log("launch name=%s card=%d stream=%d blocks=%u threads=%u", function->name, card,
                   stream->number, grid[0] * grid[1] * grid[2], block[0]);
    return enqueue(stream, work);
}

/* Graphs, of kernels alone. */

int stream_begin_capture(Stream *stream) {
    ENTER;
    if (stream->capture) return device_refuse("the stream is capturing already");
    stream->capture = calloc(1, sizeof(Graph));
    stream->capture->work.last = &stream->capture->work.first;
    return OK;
}

int stream_end_capture(Stream *stream, Graph **graph) {
    ENTER;
    *graph = stream->capture;
    stream->capture = NULL;
    return *graph ? OK : device_refuse("the stream is not capturing");
}

int graph_launch(Graph *graph, Stream *stream) {
    ENTER;
    device_log("replay kernels=%zu stream=%d", graph->work.queued, stream->number);
    int status = OK;
    for (Work *work = graph->work.first; work && !status; work = work->next)
        status = enqueue(stream,
                         (Work){LAUNCH, .request = strdup(work->request), .module = work->module});
    return status;
}
