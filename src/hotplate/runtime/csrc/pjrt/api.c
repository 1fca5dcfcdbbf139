// Assembles the table, and holds what its functions share.
#include "pjrt/pjrt.h"

#include "core/system.h"

#define SLOTS 138

static struct {
    RECORD_HEADER;
    struct {
        RECORD_HEADER;
        int major, minor;
    } version;
    void *functions[SLOTS];
} api;

PyObject *client_factory;

Error *answer_items(Query *query, const void *items, size_t count) {
    query->items = items;
    query->count = count;
    return NULL;
}

Error *answer_text(Query *query, const char *text) {
    return answer_items(query, text, strlen(text));
}

Error *answer_copy(Query *query, const void *bytes, size_t count) {
    query->owner = copy_record(bytes, count);
    query->release = free;
    return answer_items(query, query->owner, count);
}

Error *answer_nothing(Query *query) {
    return answer_items(query, NULL, 0);
}

Error *do_nothing(void *record) {
    (void)record;
    return NULL;
}

static Error *unsupported(void *record) {
    (void)record;
    return error_new(UNIMPLEMENTED, "hotplate does not implement this part of PJRT.");
}

typedef struct {
    RECORD_HEADER;
    const NamedValue *items;
    size_t count;
} PluginAttributes;

// JAX sends StableHLO of this version, whichever it knows itself.
static Error *plugin_attributes(PluginAttributes *record) {
    static const char name[] = "stablehlo_current_version";
    static const int64_t version[] = {1, 13, 7};
    static const NamedValue attribute = {sizeof attribute, NULL,           name,
                                         sizeof name - 1,  VALUE_INTEGERS, .integers = version,
                                         COUNT_OF(version)};
    record->items = &attribute;
    record->count = 1;
    return NULL;
}

static const Entry PLUGIN_ENTRIES[] = {
    {3, do_nothing},
    {4, plugin_attributes},
    {0},
};

static void fill_table(void) {
    const Entry *lists[] = {PLUGIN_ENTRIES, EVENT_ENTRIES,      CLIENT_ENTRIES, DEVICE_ENTRIES,
                            BUFFER_ENTRIES, EXECUTABLE_ENTRIES, REPORT_ENTRIES};
    api.record_size = sizeof api;
    api.extensions = layouts_extension(shardings_extension(NULL));
    api.version.record_size = sizeof api.version;
    api.version.minor = 114;
    for (int slot = 0; slot < SLOTS; slot++) api.functions[slot] = unsupported;
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (const Entry *entry = lists[i]; entry->function; entry++) {
            api.functions[entry->slot] = entry->function;
        }
    }
}

static PyObject *pjrt_api(PyObject *self, PyObject *factory) {
    (void)self;
    if (!client_factory) fill_table();
    Py_XDECREF(client_factory);
    client_factory = Py_NewRef(factory);
    protect_exit();
    return PyCapsule_New(&api, "pjrt_c_api", NULL);
}

PyMethodDef PJRT_FUNCTIONS[] = {{"pjrt_api", pjrt_api, METH_O, NULL}, {0}};
