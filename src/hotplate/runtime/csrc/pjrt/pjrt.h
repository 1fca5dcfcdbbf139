// The PJRT C API, version 0.114, as far as jaxlib uses it.
//
// The API is a table of functions. Each takes one record, which holds its inputs and its outputs,
// and returns an error or NULL. Each file here declares its records and lists its functions with
// their places in the table. Only what compiles, or describes a compilation, enters Python.
#pragma once

#include "python/bridge.h"

#define RECORD_HEADER   \
    size_t record_size; \
    void *extensions

typedef struct {
    int slot;
    void *function;
} Entry;

// Each list ends with a null function.
extern const Entry EVENT_ENTRIES[], CLIENT_ENTRIES[], DEVICE_ENTRIES[], BUFFER_ENTRIES[],
    EXECUTABLE_ENTRIES[], REPORT_ENTRIES[];

typedef struct Extension {
    size_t size;
    int type;
    struct Extension *next;
} Extension;

// The record of most functions: a subject, and one answer.
typedef struct {
    RECORD_HEADER;
    void *subject;
    union {
        void *handle;
        int number;
        bool flag;
        size_t size;
        struct {
            const void *items;
            size_t count;
            void *owner;  // these two only where the caller is to free the items
            void (*release)(void *owner);
        };
    };
} Query;

// The same, where the count comes first, and the items may be strings with sizes.
typedef struct {
    RECORD_HEADER;
    void *subject;
    size_t count;
    const void *items;
    const size_t *sizes;
} ListQuery;

typedef enum { VALUE_STRING, VALUE_INTEGER, VALUE_INTEGERS, VALUE_FLOAT, VALUE_BOOL } ValueType;

typedef struct {
    RECORD_HEADER;
    const char *name;
    size_t name_size;
    ValueType type;
    union {
        const char *string;
        int64_t integer;
        const int64_t *integers;
        float real;
        bool flag;
    };
    size_t count;
} NamedValue;

Error *answer_items(Query *query, const void *items, size_t count);
Error *answer_text(Query *query, const char *text);
Error *answer_copy(Query *query, const void *bytes, size_t count);
Error *answer_nothing(Query *query);
Error *do_nothing(void *record);

typedef struct Client Client;
typedef struct ClientDevice ClientDevice;

typedef struct {
    const void *methods;  // PJRT reserves this word, and lets it be NULL
    ClientDevice *device;
    Space space;
    char text[64];
} Memory;

// It serves as its own description too.
struct ClientDevice {
    Device *core;  // NULL if it belongs to another process
    int id, process;
    const char *kind;
    char text[48];
    Memory memories[SPACE_COUNT], *memory_list[SPACE_COUNT];
};

// It serves as its own topology too.
struct Client {
    PyObject *object, *description;  // the second owns the strings and the cores
    const char *version;
    int process;
    size_t device_count, local_count;
    ClientDevice **devices, **locals;
    Memory **memories;
};

extern PyObject *client_factory;

ClientDevice *client_find_device(const Client *client, int id);
void client_device_init(ClientDevice *device);

typedef struct {
    size_t count;
    const char **items;
    size_t *sizes;
} Strings;

// In the order of plugin/programs.py's `Description`.
typedef enum {
    IDENTITY,  // name, fingerprint and device assignment
    PARAMETER_MEMORIES,
    RESULT_MEMORIES,
    PARAMETER_SHARDINGS,
    RESULT_SHARDINGS,
    PARAMETER_LAYOUTS,
    RESULT_LAYOUTS,
    STRING_LISTS
} StringList;

// It serves both as an executable and as a loaded one.
typedef struct {
    _Atomic int holds;
    atomic_bool deleted;
    PyObject *object, *description;  // the second owns the strings and `loaded`
    Loaded *loaded;
    int replicas, partitions;
    ClientDevice **devices;  // one for each part of `loaded`, as are the next
    struct LogicalId {
        int replica, partition;
    } * logical_ids;
    Strings strings[STRING_LISTS];
    int *result_types;
    int64_t *result_dimensions;
    size_t *result_ranks;
    NamedValue *costs;
    size_t cost_count;
} Executable;

// Events. Work on the host is over when its call returns, so most are this one.
typedef struct Readiness Readiness;
extern Readiness READY;
Error *readiness_of(Array *array, Readiness **readiness);

Extension *layouts_extension(Extension *next);
Extension *shardings_extension(Extension *next);
Error *answer_strings(ListQuery *query, StringList list);
