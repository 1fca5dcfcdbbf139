// Compiling, loading and calling. plugin/programs.py describes each executable once, in full.
#include "pjrt/pjrt.h"

#include "core/floats.h"
#include "core/system.h"

enum { NAME, FINGERPRINT, ASSIGNMENT };

static bool read_strings(PyObject *list, Strings *strings) {
    Py_ssize_t count = list ? PyList_Size(list) : -1;
    if (count < 0) return false;
    *strings = (Strings){count, NEW(const char *, count), NEW(size_t, count)};
    for (Py_ssize_t i = 0; i < count; i++) {
        if (PyBytes_AsStringAndSize(PyList_GetItem(list, i), (char **)&strings->items[i],
                                    (Py_ssize_t *)&strings->sizes[i])) {
            return false;
        }
    }
    return true;
}

static void list_results(Executable *executable, const Program *program) {
    size_t total = 0;
    for (size_t i = 0; i < program->result_count; i++) total += program->results[i].type.rank;
    int64_t *dimensions = executable->result_dimensions = NEW(int64_t, total);
    executable->result_types = NEW(int, program->result_count);
    executable->result_ranks = NEW(size_t, program->result_count);
    for (size_t i = 0; i < program->result_count; i++) {
        const ArrayType *type = &program->results[i].type;
        executable->result_types[i] = type->element_type;
        executable->result_ranks[i] = type->rank;
        for (size_t d = 0; d < type->rank; d++) *dimensions++ = type->dimensions[d];
    }
}

static bool fill_executable(Executable *executable, const Client *client) {
    executable->description = PyObject_CallMethod(executable->object, "describe", NULL);
    PyObject *strings;
    if (!executable->description ||
        !PyArg_ParseTuple(executable->description, "O&iiO", as_loaded, &executable->loaded,
                          &executable->replicas, &executable->partitions, &strings)) {
        return false;
    }
    for (StringList list = 0; list < STRING_LISTS; list++) {
        if (!read_strings(PyTuple_GetItem(strings, list), &executable->strings[list])) return false;
    }
    const Loaded *loaded = executable->loaded;
    executable->devices = NEW(ClientDevice *, loaded->count);
    executable->logical_ids = NEW(struct LogicalId, loaded->count);
    for (int i = 0; i < loaded->count; i++) {
        const Part *part = &loaded->parts[i];
        executable->devices[i] = client_find_device(client, part->device->options.id);
        executable->logical_ids[i] = (struct LogicalId){part->partition / executable->partitions,
                                                        part->partition % executable->partitions};
    }
    if (loaded->count) list_results(executable, loaded->parts[0].program);
    return true;
}

static void executable_release(Executable *executable) {
    if (!executable || --executable->holds) return;
    if (executable->object) release_later(executable->object);
    if (executable->description) release_later(executable->description);
    for (StringList list = 0; list < STRING_LISTS; list++) {
        free(executable->strings[list].items);
        free(executable->strings[list].sizes);
    }
    for (size_t i = 0; i < executable->cost_count; i++) free((void *)executable->costs[i].name);
    free(executable->costs);
    free(executable->devices);
    free(executable->logical_ids);
    free(executable->result_types);
    free(executable->result_dimensions);
    free(executable->result_ranks);
    free(executable);
}

typedef struct {
    const char *data;
    size_t size;
} Bytes;

static Error *create(const Client *client, const char *method, Bytes code, Bytes options,
                     Executable **result) {
    PyGILState_STATE state;
    TRY(enter_python(&state));
    uint64_t mode = keep_denormals();  // jaxlib's threads flush them, which would change constants.
    Executable *executable = *result = NEW(Executable, 1);
    executable->holds = 1;
    executable->object =
        PyObject_CallMethod(client->object, method, "y#y#", code.size ? code.data : "", code.size,
                            options.size ? options.data : "", options.size);
    bool filled = executable->object && fill_executable(executable, client);
    Error *error = filled ? NULL : error_from_exception();
    set_float_mode(mode);
    leave_python(state);
    if (error) executable_release(executable);
    return error;
}

typedef struct {
    RECORD_HEADER;
    Client *client;
    const struct {
        RECORD_HEADER;
        Bytes code, format;
    } * program;
    Bytes options;
    Executable *executable;
} Compile;

static Error *compile(Compile *record) {
    Bytes format = record->program->format;
    if (format.size != 4 || memcmp(format.data, "mlir", 4)) {
        return error_new(UNIMPLEMENTED, "hotplate takes programs from PJRT only as MLIR.");
    }
    return create(record->client, "compile", record->program->code, record->options,
                  &record->executable);
}

typedef struct {
    RECORD_HEADER;
    Client *client;
    Bytes saved;
    Executable *executable;
    Bytes options;
} Deserialize;

static Error *deserialize(Deserialize *record) {
    return create(record->client, "deserialize", record->saved, record->options,
                  &record->executable);
}

typedef struct {
    RECORD_HEADER;
    Executable *executable;
    const struct {
        RECORD_HEADER;
        void *send_callbacks, *receive_callbacks;
        size_t send_count, receive_count;
        int launch_id;
        const int64_t *kept;
        size_t kept_count;
    } * options;
    Array *const *const *arguments;
    size_t device_count, argument_count;
    Array **const *results;
    Readiness **done;
    ClientDevice *only_device;
} Execute;

static Error *execute_program(Execute *record) {
    const Executable *executable = record->executable;
    const Loaded *loaded = executable->loaded;
    if (executable->deleted) return error_new(INVALID_ARGUMENT, "The executable has been deleted.");
    if (record->device_count != (size_t)loaded->count) {
        return error_new(INVALID_ARGUMENT,
                         "The executable needs arguments for %d devices, not %zu.", loaded->count,
                         record->device_count);
    }
    if (record->only_device && record->only_device != executable->devices[0]) {
        return error_new(INVALID_ARGUMENT, "The executable is not on %s.",
                         record->only_device->text);
    }
    TRY(call_loaded(loaded, record->arguments, record->argument_count, record->results,
                    record->options->kept, record->options->kept_count));
    for (int i = 0; i < loaded->count; i++) {
        for (size_t j = 0; j < loaded->parts[i].program->result_count; j++) {
            record->results[i][j]->owner = executable->devices[i];
        }
        if (record->done) record->done[i] = &READY;
    }
    return NULL;
}

static Executable *executable_of(const Query *query) {
    return query->subject;
}

static Error *destroy(Query *query) {
    executable_release(executable_of(query));
    return NULL;
}

static Error *get_executable(Query *query) {
    executable_of(query)->holds++;
    query->handle = query->subject;
    return NULL;
}

static Error *delete_executable(Query *query) {
    executable_of(query)->deleted = true;
    return NULL;
}

static Error *is_deleted(Query *query) {
    query->flag = executable_of(query)->deleted;
    return NULL;
}

static Error *answer_identity(Query *query, int part,
                              Error *answer(Query *, const void *, size_t)) {
    const Strings *identity = &executable_of(query)->strings[IDENTITY];
    return answer(query, identity->items[part], identity->sizes[part]);
}

static Error *name(Query *query) {
    return answer_identity(query, NAME, answer_items);
}

static Error *fingerprint(Query *query) {
    return answer_identity(query, FINGERPRINT, answer_items);
}

static Error *device_assignment(Query *query) {
    return answer_identity(query, ASSIGNMENT, answer_copy);
}

static Error *replica_count(Query *query) {
    query->size = executable_of(query)->replicas;
    return NULL;
}

static Error *partition_count(Query *query) {
    query->size = executable_of(query)->partitions;
    return NULL;
}

static Error *addressable_devices(Query *query) {
    return answer_items(query, executable_of(query)->devices, executable_of(query)->loaded->count);
}

static Error *logical_ids(Query *query) {
    return answer_items(query, executable_of(query)->logical_ids,
                        executable_of(query)->loaded->count);
}

static size_t count_results(const Executable *executable) {
    return executable->strings[RESULT_MEMORIES].count;
}

static Error *result_count(Query *query) {
    query->size = count_results(query->subject);
    return NULL;
}

static Error *check_placed(const Executable *executable) {
    if (executable->loaded->count) return NULL;
    return error_new(UNIMPLEMENTED, "The executable has no device in this process.");
}

static Error *result_types(Query *query) {
    TRY(check_placed(query->subject));
    return answer_items(query, executable_of(query)->result_types, count_results(query->subject));
}

static Error *result_dimensions(ListQuery *query) {
    const Executable *executable = query->subject;
    query->count = count_results(executable);
    query->items = executable->result_dimensions;
    query->sizes = executable->result_ranks;
    return check_placed(executable);
}

Error *answer_strings(ListQuery *query, StringList list) {
    const Strings *strings = &((Executable *)query->subject)->strings[list];
    query->count = strings->count;
    query->items = strings->items;
    query->sizes = strings->sizes;
    return NULL;
}

static Error *parameter_memories(ListQuery *query) {
    return answer_strings(query, PARAMETER_MEMORIES);
}

static Error *result_memories(ListQuery *query) {
    return answer_strings(query, RESULT_MEMORIES);
}

const Entry EXECUTABLE_ENTRIES[] = {
    {20, compile},
    {56, deserialize},
    {40, destroy},
    {41, name},
    {42, replica_count},
    {43, partition_count},
    {44, result_count},
    {47, result_memories},
    {90, result_types},
    {91, result_dimensions},
    {94, fingerprint},
    {134, parameter_memories},
    // The loaded executable's.
    {50, destroy},
    {51, get_executable},
    {52, addressable_devices},
    {53, delete_executable},
    {54, is_deleted},
    {55, execute_program},
    {57, fingerprint},
    {117, device_assignment},
    {130, logical_ids},
    {0},
};
