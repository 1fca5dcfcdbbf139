// The client and its topology. plugin/client.py opens the devices.
#include "pjrt/pjrt.h"

#include "core/system.h"

typedef struct {
    RECORD_HEADER;
    const NamedValue *options;
    size_t option_count;
    void *key_value_store[4];
    Client *client;
} Create;

static PyObject *option_value(const NamedValue *option) {
    switch (option->type) {
        case VALUE_STRING: return PyUnicode_FromStringAndSize(option->string, option->count);
        case VALUE_INTEGER: return PyLong_FromLongLong(option->integer);
        case VALUE_FLOAT: return PyFloat_FromDouble(option->real);
        case VALUE_BOOL: return PyBool_FromLong(option->flag);
        case VALUE_INTEGERS: break;
    }
    PyObject *list = PyList_New(option->count);
    for (size_t i = 0; list && i < option->count; i++) {
        PyList_SetItem(list, i, PyLong_FromLongLong(option->integers[i]));
    }
    return list;
}

static PyObject *option_pairs(const Create *record) {
    PyObject *pairs = PyList_New(record->option_count);
    for (size_t i = 0; pairs && i < record->option_count; i++) {
        const NamedValue *option = &record->options[i];
        PyObject *pair =
            Py_BuildValue("s#N", option->name, option->name_size, option_value(option));
        if (!pair || PyList_SetItem(pairs, i, pair)) Py_CLEAR(pairs);
    }
    return pairs;
}

static bool add_device(Client *client, PyObject *description) {
    ClientDevice *device = client->devices[client->device_count++] = NEW(ClientDevice, 1);
    PyObject *core;
    if (!PyArg_ParseTuple(description, "iisO", &device->id, &device->process, &device->kind,
                          &core)) {
        return false;
    }
    client_device_init(device);
    if (core == Py_None) return true;
    for (Space space = 0; space < SPACE_COUNT; space++) {
        client->memories[client->local_count * SPACE_COUNT + space] = &device->memories[space];
    }
    client->locals[client->local_count++] = device;
    return as_device(core, &device->core);
}

static bool fill_client(Client *client, const Create *record) {
    client->object = PyObject_CallFunction(client_factory, "N", option_pairs(record));
    if (client->object) client->description = PyObject_CallMethod(client->object, "describe", NULL);
    PyObject *devices;
    if (!client->description || !PyArg_ParseTuple(client->description, "siO!", &client->version,
                                                  &client->process, &PyList_Type, &devices)) {
        return false;
    }
    size_t count = PyList_Size(devices);
    client->devices = NEW(ClientDevice *, count);
    client->locals = NEW(ClientDevice *, count);
    client->memories = NEW(Memory *, count * SPACE_COUNT);
    for (size_t i = 0; i < count; i++) {
        if (!add_device(client, PyList_GetItem(devices, i))) return false;
    }
    return true;
}

static void client_free(Client *client) {
    if (!client) return;
    if (client->object) release_later(client->object);
    if (client->description) release_later(client->description);
    for (size_t i = 0; i < client->device_count; i++) free(client->devices[i]);
    free(client->devices);
    free(client->locals);
    free(client->memories);
    free(client);
}

static Error *client_create(Create *record) {
    PyGILState_STATE state;
    TRY(enter_python(&state));
    record->client = NEW(Client, 1);
    Error *error = fill_client(record->client, record) ? NULL : error_from_exception();
    leave_python(state);
    if (error) client_free(record->client);
    return error;
}

static Error *client_destroy(Query *query) {
    client_free(query->subject);
    return NULL;
}

static Error *platform_name(Query *query) {
    return answer_text(query, "hotplate");
}

static Error *platform_version(Query *query) {
    return answer_text(query, ((Client *)query->subject)->version);
}

static Error *process_index(Query *query) {
    query->number = ((Client *)query->subject)->process;
    return NULL;
}

static Error *all_devices(Query *query) {
    const Client *client = query->subject;
    return answer_items(query, client->devices, client->device_count);
}

static Error *addressable_devices(Query *query) {
    const Client *client = query->subject;
    return answer_items(query, client->locals, client->local_count);
}

static Error *addressable_memories(Query *query) {
    const Client *client = query->subject;
    return answer_items(query, client->memories, client->local_count * SPACE_COUNT);
}

ClientDevice *client_find_device(const Client *client, int id) {
    for (size_t i = 0; i < client->device_count; i++) {
        if (client->devices[i]->id == id) return client->devices[i];
    }
    return NULL;
}

typedef struct {
    RECORD_HEADER;
    Client *client;
    int id;
    ClientDevice *device;
} Lookup;

static Error *lookup_device(Lookup *record) {
    record->device = client_find_device(record->client, record->id);
    return record->device ? NULL
                          : error_new(INVALID_ARGUMENT, "There is no device %d.", record->id);
}

static Error *lookup_addressable_device(Lookup *record) {
    for (size_t i = 0; i < record->client->local_count; i++) {
        record->device = record->client->locals[i];
        if (record->device->core->options.ordinal == record->id) return NULL;
    }
    return error_new(INVALID_ARGUMENT, "There is no local device %d.", record->id);
}

typedef struct {
    RECORD_HEADER;
    Client *client;
    int replicas, partitions;
    size_t capacity;
    int *ids;
} DefaultAssignment;

static Error *default_assignment(DefaultAssignment *record) {
    size_t count = (size_t)record->replicas * record->partitions;
    if (count > record->client->device_count || count > record->capacity) {
        return error_new(INVALID_ARGUMENT, "%zu devices are needed, and there are %zu.", count,
                         record->client->device_count);
    }
    for (size_t i = 0; i < count; i++) record->ids[i] = record->client->devices[i]->id;
    return NULL;
}

static Error *topology(Query *query) {
    query->handle = query->subject;
    return NULL;
}

// The platform's version, which JAX hashes too, says what kind of devices these are.
static Error *topology_fingerprint(Query *query) {
    query->size = ((Client *)query->subject)->device_count;
    return NULL;
}

const Entry CLIENT_ENTRIES[] = {
    {10, client_create},
    {11, client_destroy},
    {12, platform_name},
    {13, process_index},
    {14, platform_version},
    {15, all_devices},
    {16, addressable_devices},
    {17, lookup_device},
    {18, lookup_addressable_device},
    {19, addressable_memories},
    {21, default_assignment},
    {95, topology},
    {113, do_nothing},  // news of the other processes, whose fate is MPI's business
    // The topology's.
    {84, platform_name},
    {85, platform_version},
    {86, all_devices},
    {88, answer_nothing},
    {133, topology_fingerprint},
    {0},
};
