// A driver is all that the runtime knows of a kind of device. drivers/drivers.c lists them.
//
// `self` is what `open` made for one device. Every entry may be called from any thread.
// Work is queued on a stream, in order. The stream NULL is the device's main stream, which on the
// host is the calling thread itself. An event stands for the work queued before its last `record`.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core/error.h"

typedef enum { SPACE_DEVICE, SPACE_PINNED_HOST, SPACE_COUNT } Space;

typedef struct Stream Stream;  // each driver casts these to its own types
typedef struct Event Event;

typedef struct {
    void *function;  // from `find_kernel`
    void *const *args;
    size_t arg_count;
    const void *constants;  // on the host, alive as long as the code; a GPU's start with its grid
    size_t constants_size;
} Launch;

typedef struct {
    const char *name;
    bool is_host;  // device memory is the process's own, and the main stream runs inline

    Error *(*open)(int ordinal, void **self, size_t *total_memory);
    void (*close)(void *self);

    // `allocate` gives NULL when memory has run out. `free` waits for work that is under way.
    void *(*allocate)(void *self, Space space, size_t bytes);
    void (*free)(void *self, Space space, void *data, size_t bytes);
    // The driver's own pool of device memory, ordered on the main stream. NULL if it has none.
    void *(*allocate_ordered)(void *self, size_t bytes);
    void (*free_ordered)(void *self, void *data);

    Error *(*load_code)(void *self, const void *image, size_t bytes, void **code);
    void (*unload_code)(void *self, void *code);
    // A GPU looks a kernel up by `name`, the host by its `offset` in the image.
    Error *(*find_kernel)(void *self, void *code, const char *name, size_t offset, void **function);

    Error *(*create_stream)(void *self, Stream **stream);
    void (*destroy_stream)(void *self, Stream *stream);
    Error *(*synchronize)(void *self, Stream *stream);

    // Either side may be in device, pinned or ordinary memory.
    Error *(*copy)(void *self, Stream *stream, void *to, const void *from, size_t bytes);
    Error *(*launch)(void *self, Stream *stream, const Launch *launch);
    // Several launches in order, which the driver may replay as one graph. NULL on the host.
    Error *(*launch_all)(void *self, Stream *stream, const Launch *launches, size_t count);
    Error *(*call_host)(void *self, Stream *stream, void (*function)(void *), void *argument);

    Error *(*create_event)(void *self, Event **event);
    void (*destroy_event)(void *self, Event *event);
    Error *(*record)(void *self, Stream *stream, Event *event);
    Error *(*query)(void *self, Event *event, bool *done);
    Error *(*wait)(void *self, Stream *stream, Event *event);  // the stream waits, not the caller
} Driver;

// The driver of that name, or NULL.
const Driver *driver_named(const char *name);
