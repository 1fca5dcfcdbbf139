// What is rarely asked of an executable, and so is left to a method of its Python object.
#include "pjrt/pjrt.h"

#include "core/system.h"

// Fills in a record from a method's result. Returns false with an exception.
typedef bool Reader(PyObject *result, void *record);

static Error *ask(void *record, const char *method, Reader *read) {
    const Executable *executable = ((Query *)record)->subject;
    PyGILState_STATE state;
    TRY(enter_python(&state));
    PyObject *result = PyObject_CallMethod(executable->object, method, NULL);
    Error *error = result && read(result, record) ? NULL : error_from_exception();
    Py_XDECREF(result);
    leave_python(state);
    return error;
}

static bool read_bytes(PyObject *result, void *query) {
    char *data;
    Py_ssize_t size;
    return !PyBytes_AsStringAndSize(result, &data, &size) && !answer_copy(query, data, size);
}

static Error *serialize(Query *query) {
    return ask(query, "serialize", read_bytes);
}

static Error *compile_options(Query *query) {
    return ask(query, "compile_options", read_bytes);
}

static bool read_size(PyObject *result, void *query) {
    ((Query *)query)->size = PyLong_AsSize_t(result);
    return !PyErr_Occurred();
}

static Error *code_size(Query *query) {
    return ask(query, "code_size", read_size);
}

typedef struct {
    RECORD_HEADER;
    char *code;  // NULL asks for the size
    size_t size;
    const char *format;
    size_t format_size;
} ProgramText;

static bool read_program(PyObject *result, void *query) {
    ProgramText *text = ((Query *)query)->handle;
    char *code;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(result, &code, &size)) return false;
    if (text->code && (size_t)size <= text->size) memcpy(text->code, code, size);
    text->size = size;
    text->format = "mlir";
    text->format_size = strlen(text->format);
    return true;
}

static Error *optimized_program(Query *query) {
    return ask(query, "source_program", read_program);
}

static bool read_costs(PyObject *result, void *record) {
    ListQuery *query = record;
    Executable *executable = query->subject;
    if (!executable->costs) {
        executable->costs = NEW(NamedValue, PyDict_Size(result));
        PyObject *key, *value;
        for (Py_ssize_t position = 0, size; PyDict_Next(result, &position, &key, &value);) {
            const char *name = PyUnicode_AsUTF8AndSize(key, &size);
            if (!name) return false;
            executable->costs[executable->cost_count++] =
                (NamedValue){sizeof(NamedValue),
                             NULL,
                             copy_record(name, size),
                             size,
                             VALUE_FLOAT,
                             .real = PyFloat_AsDouble(value),
                             1};
        }
    }
    query->count = executable->cost_count;
    query->items = executable->costs;
    return !PyErr_Occurred();
}

static Error *cost_analysis(ListQuery *query) {
    return ask(query, "cost_analysis", read_costs);
}

typedef struct {
    RECORD_HEADER;
    Executable *executable;
    int64_t figures[];  // as many as the caller knows of
} MemoryAnalysis;

static bool read_figures(PyObject *result, void *argument) {
    MemoryAnalysis *record = argument;
    Py_ssize_t wanted = (record->record_size - sizeof *record) / sizeof(int64_t);
    for (Py_ssize_t i = 0; i < wanted; i++) {
        record->figures[i] =
            i < PyList_Size(result) ? PyLong_AsLongLong(PyList_GetItem(result, i)) : 0;
    }
    return !PyErr_Occurred();
}

static Error *memory_analysis(MemoryAnalysis *record) {
    return ask(record, "memory_analysis", read_figures);
}

const Entry REPORT_ENTRIES[] = {
    {45, code_size},
    {46, cost_analysis},
    {48, optimized_program},
    {49, serialize},
    {96, memory_analysis},
    {124, compile_options},
    {0},
};
