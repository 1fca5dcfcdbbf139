// Builds programs from the records of runtime/encoding.py, calls them and traces them.
#include "python/bridge.h"

#include "core/system.h"
#include "core/trace.h"

// Spans point into programs' owners, so these must outlive a trace that is under way.
static PyObject *traced_owners;

static bool read_sequence(PyObject *records, Sequence *sequence, Program *program);

static bool read_arguments(PyObject *buffers, Thunk *thunk, Program *program) {
    thunk->arg_count = PyTuple_Size(buffers);
    thunk->args = NEW(uint32_t, thunk->arg_count);
    if (thunk->arg_count > program->max_args) program->max_args = thunk->arg_count;
    for (uint32_t i = 0; i < thunk->arg_count; i++) {
        size_t buffer = PyLong_AsSize_t(PyTuple_GetItem(buffers, i));
        if (buffer >= program->buffer_count) {
            PyErr_SetString(PyExc_ValueError, "a thunk names a buffer that does not exist");
            return false;
        }
        thunk->args[i] = buffer;
    }
    return true;
}

static bool read_thunk(PyObject *record, Thunk *thunk, Program *program) {
    const char *kind, *payload;
    Py_ssize_t payload_size;
    PyObject *buffers, *function, *bodies;
    if (!PyArg_ParseTuple(record, "OsO!y#OO!", &thunk->tag, &kind, &PyTuple_Type, &buffers,
                          &payload, &payload_size, &function, &PyTuple_Type, &bodies)) {
        return false;
    }
    thunk->run = strcmp(kind, "python") ? thunk_kind_named(kind) : run_python;
    if (!thunk->run) {
        PyErr_Format(PyExc_NotImplementedError, "the runtime has no thunk of kind %s", kind);
        return false;
    }
    thunk->function = PyLong_Check(function) ? PyLong_AsVoidPtr(function) : function;
    thunk->payload_size = payload_size;
    thunk->payload = memcpy(new_aligned_record(payload_size), payload, payload_size);
    thunk->body_count = PyTuple_Size(bodies);
    if (thunk->body_count) thunk->bodies = NEW(Sequence, thunk->body_count);
    for (uint32_t i = 0; i < thunk->body_count; i++) {
        if (!read_sequence(PyTuple_GetItem(bodies, i), &thunk->bodies[i], program)) return false;
    }
    return read_arguments(buffers, thunk, program);
}

static bool read_sequence(PyObject *records, Sequence *sequence, Program *program) {
    Py_ssize_t count = PyList_Size(records);
    if (count < 0) return false;
    *sequence = (Sequence){NEW(Thunk, count), count};
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!read_thunk(PyList_GetItem(records, i), &sequence->thunks[i], program)) return false;
    }
    return true;
}

static bool read_results(PyObject *records, Program *program) {
    program->result_count = PyList_Size(records);
    program->results = NEW(Result, program->result_count);
    for (size_t i = 0; i < program->result_count; i++) {
        Result *result = &program->results[i];
        if (!PyArg_ParseTuple(PyList_GetItem(records, i), "nO&", &result->allocation, as_array_type,
                              &result->type)) {
            return false;
        }
    }
    return true;
}

static void release_program(PyObject *capsule) {
    Program *program = PyCapsule_GetPointer(capsule, PROGRAM_CAPSULE);
    PyObject *owner = program->owner;
    program_free(program);
    if (traced_owners) PyList_Append(traced_owners, owner);
    Py_DECREF(owner);
}

static PyObject *new_program(PyObject *self, PyObject *args) {
    (void)self;
    PyObject *owner, *results, *thunks;
    const char *allocations, *buffers;
    Py_ssize_t parameters, events, allocations_size, buffers_size;
    if (!PyArg_ParseTuple(args, "O!nny#y#O!O", &PyTuple_Type, &owner, &parameters, &events,
                          &allocations, &allocations_size, &buffers, &buffers_size, &PyList_Type,
                          &results, &thunks)) {
        return NULL;
    }
    Program *program = NEW(Program, 1);
    *program = (Program){
        .parameter_count = parameters,
        .event_count = events,
        .allocations = copy_record(allocations, allocations_size),
        .allocation_count = allocations_size / sizeof(Allocation),
        .buffers = copy_record(buffers, buffers_size),
        .buffer_count = buffers_size / sizeof(Buffer),
        .owner = owner,
    };
    if (!read_results(results, program) || !read_sequence(thunks, &program->main, program)) {
        program_free(program);
        return NULL;
    }
    Py_INCREF(owner);
    return PyCapsule_New(program, PROGRAM_CAPSULE, release_program);
}

int as_loaded(PyObject *capsule, Loaded **loaded) {
    return (*loaded = PyCapsule_GetPointer(capsule, LOADED_CAPSULE)) != NULL;
}

static int as_program(PyObject *capsule, const Program **program) {
    return (*program = PyCapsule_GetPointer(capsule, PROGRAM_CAPSULE)) != NULL;
}

static void release_pooled_memory(const Part *part) {
    size_t bytes[SPACE_COUNT] = {0};
    for (size_t i = 0; i < part->program->allocation_count; i++) {
        const Allocation *each = &part->program->allocations[i];
        if (each->kind == RESULT || each->kind == TEMPORARY) bytes[each->space] += each->bytes;
    }
    for (int space = 0; space < SPACE_COUNT; space++) {
        allocator_trim(&part->device->allocators[space], bytes[space]);
    }
}

static void release_loaded(PyObject *capsule) {
    Loaded *loaded = PyCapsule_GetPointer(capsule, LOADED_CAPSULE);
    for (int i = 0; i < loaded->count; i++) release_pooled_memory(&loaded->parts[i]);
    Py_DECREF(loaded->placements);
    free(loaded);
}

static PyObject *place(PyObject *self, PyObject *placements) {
    (void)self;
    Py_ssize_t count = PyTuple_Size(placements);
    if (count < 0) return NULL;
    Loaded *loaded = new_record(sizeof(Loaded) + count * sizeof(Part));
    for (Part *part = loaded->parts; loaded->count < count; part++) {
        if (!PyArg_ParseTuple(PyTuple_GetItem(placements, loaded->count++), "O&O&i", as_program,
                              &part->program, as_device, &part->device, &part->partition)) {
            free(loaded);
            return NULL;
        }
    }
    loaded->placements = Py_NewRef(placements);
    return PyCapsule_New(loaded, LOADED_CAPSULE, release_loaded);
}

// Arguments and results are flat lists, device after device.
static PyObject *call(PyObject *self, PyObject *args) {
    (void)self;
    Loaded *loaded;
    PyObject *capsules, *list = NULL;
    if (!PyArg_ParseTuple(args, "O&O!", as_loaded, &loaded, &PyTuple_Type, &capsules)) return NULL;
    if (!loaded->count) return PyList_New(0);
    size_t given = PyTuple_Size(capsules), each = given / loaded->count;
    size_t produced = loaded->parts[0].program->result_count, total = produced * loaded->count;
    Array **arrays = NEW(Array *, given + total), **results[loaded->count];
    Array *const *arguments[loaded->count];
    for (size_t i = 0; i < given && !PyErr_Occurred(); i++) {
        arrays[i] = PyCapsule_GetPointer(PyTuple_GetItem(capsules, i), ARRAY_CAPSULE);
    }
    for (int i = 0; i < loaded->count; i++) {
        arguments[i] = arrays + i * each;
        results[i] = arrays + given + i * produced;
    }
    if (!PyErr_Occurred()) {
        Error *error = WITHOUT_GIL(call_loaded(loaded, arguments, each, results, NULL, 0));
        list = error ? raise_error(error) : PyList_New(total);
    }
    for (size_t i = 0; list && i < total; i++)
        PyList_SetItem(list, i, wrap_array(arrays[given + i]));
    free(arrays);
    return list;
}

static PyObject *start_trace(PyObject *self, PyObject *unused) {
    (void)self, (void)unused;
    if (!trace_start()) return raise_error(error_new(FAILED_PRECONDITION, "A trace is under way."));
    traced_owners = PyList_New(0);
    Py_RETURN_NONE;
}

static PyObject *stop_trace(PyObject *self, PyObject *unused) {
    (void)self, (void)unused;
    int64_t dropped;
    PyObject *list = PyList_New(0);
    for (Span *span = trace_stop(&dropped), *next; span; span = next) {
        next = span->next;
        PyObject *item = Py_BuildValue("OOiiLL", PyTuple_GetItem(span->owner, 0), span->tag,
                                       span->device, span->stream, span->start_ns, span->end_ns);
        if (list && (!item || PyList_Append(list, item))) Py_CLEAR(list);
        Py_XDECREF(item);
        free(span);
    }
    Py_CLEAR(traced_owners);
    return Py_BuildValue("NL", list, dropped);
}

PyMethodDef PROGRAM_FUNCTIONS[] = {
    {"new_program", new_program, METH_VARARGS, NULL},
    {"place", place, METH_O, NULL},
    {"call", call, METH_VARARGS, NULL},
    {"start_trace", start_trace, METH_NOARGS, NULL},
    {"stop_trace", stop_trace, METH_NOARGS, NULL},
    {0},
};
