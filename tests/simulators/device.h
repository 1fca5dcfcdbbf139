/* The simulated cards behind both stand-in drivers, cuda.c and hip.c.
 *
 * Work waits in its stream until somebody waits for it, so a missing wait reads stale data. Device
 * addresses mean nothing to the host, fresh memory is poisoned, and no address is used twice.
 * Functions return the codes that CUDA and HIP share, and explain a failure in `device_error`. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_READY = 600, FAULT = 700 };

#define DEVICE_MEMORY ((size_t)256 << 20)
#define STREAM(handle) ((Stream *)(handle))
#define EXPECT(condition) \
    if (!(condition)) return device_refuse("expected " #condition)

typedef struct Stream Stream;
typedef struct Event Event;
typedef struct Module Module;
typedef struct Function Function;
typedef struct Graph Graph;

/* An environment variable of the test's, as a number or as text. */
int device_number(const char *name, int otherwise);
const char *device_text(const char *name, const char *otherwise);
/* Appends a line to the file that SIMULATOR_LOG names. */
void device_log(const char *format, ...) __attribute__((format(printf, 1, 2)));
int device_refuse(const char *why);
const char *device_error(void);

int device_count(void);
int device_select(int ordinal);
int device_synchronize(void);

int device_allocate(void **address, size_t bytes, bool pinned);
int device_free(void *address);
int device_free_ordered(void *address, Stream *stream);
int device_copy(void *to, const void *from, size_t bytes, Stream *stream);

int module_load(Module **module, const void *image);
int module_unload(Module *module);
int module_function(Function **function, Module *module, const char *name, int shared_limit);
int function_allow_shared(Function *function, int bytes);
int function_launch(Function *function, const unsigned grid[3], const unsigned block[3],
                    unsigned shared, Stream *stream, void **parameters);

int stream_create(Stream **stream);
int stream_synchronize(Stream *stream);
int stream_wait(Stream *stream, Event *event);
int stream_call(Stream *stream, void (*function)(void *), void *argument);
int stream_begin_capture(Stream *stream);
int stream_end_capture(Stream *stream, Graph **graph);
int graph_launch(Graph *graph, Stream *stream);

int event_create(Event **event);
int event_record(Event *event, Stream *stream);
int event_query(Event *event);
