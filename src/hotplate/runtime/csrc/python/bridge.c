#include "python/bridge.h"

#include <dlfcn.h>
#include <unistd.h>

#include "core/floats.h"
#include "core/system.h"

#define ERRORS_MODULE "hotplate.runtime.errors"

typedef struct Orphan {
    PyObject *object;
    struct Orphan *next;
} Orphan;

static Orphan *_Atomic orphans;

static int release_orphans(void *unused) {
    (void)unused;
    for (Orphan *orphan = atomic_exchange(&orphans, NULL), *next; orphan; orphan = next) {
        next = orphan->next;
        Py_DECREF(orphan->object);
        free(orphan);
    }
    return 0;
}

void release_later(PyObject *object) {
    Orphan *orphan = copy_record(&(Orphan){object, NULL}, sizeof *orphan), *first = orphans;
    do orphan->next = first;
    while (!atomic_compare_exchange_weak(&orphans, &first, orphan));
    if (!first && Py_IsInitialized()) Py_AddPendingCall(release_orphans, NULL);
}

Error *enter_python(PyGILState_STATE *state) {
    if (!Py_IsInitialized()) return error_new(FAILED_PRECONDITION, "Python is shutting down.");
    *state = PyGILState_Ensure();
    release_orphans(NULL);
    return NULL;
}

void leave_python(PyGILState_STATE state) {
    PyGILState_Release(state);
}

// Before 3.14, Python ends a thread that wants the GIL during shutdown by unwinding its stack. When
// that reaches a destructor in jaxlib, C++ terminates the process.
typedef void Terminate(void);
static Terminate *default_terminate;

static void sleep_if_exiting(void) {
    while (!Py_IsInitialized() && gettid() != getpid()) pause();
    default_terminate();
}

void protect_exit(void) {
    void *library = default_terminate ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    Terminate *(*set_terminate)(Terminate *) =
        library ? dlsym(library, "_ZSt13set_terminatePFvvE") : NULL;
    if (set_terminate) default_terminate = set_terminate(sleep_if_exiting);
}

static PyObject *call_errors_module(const char *function, PyObject *arguments) {
    PyObject *module = arguments ? PyImport_ImportModule(ERRORS_MODULE) : NULL;
    PyObject *result = module ? PyObject_CallMethod(module, function, "O", arguments) : NULL;
    Py_XDECREF(module);
    Py_XDECREF(arguments);
    return result;
}

Error *error_from_exception(void) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback) PyException_SetTraceback(exception, traceback);
    PyObject *status = call_errors_module("status_of", Py_BuildValue("(O)", exception));
    int code = INTERNAL;
    const char *message = "An exception was raised, and could not be described.";
    if (!status || !PyArg_ParseTuple(status, "iy", &code, &message)) PyErr_Clear();
    Error *error = error_new(code, "%s", message);
    bool interrupted = PyErr_GivenExceptionMatches(type, PyExc_KeyboardInterrupt);
    Py_XDECREF(status);
    Py_XDECREF(type);
    Py_XDECREF(exception);
    Py_XDECREF(traceback);
    if (interrupted) PyErr_SetInterrupt();  // to be raised again, in the user's code
    return error;
}

PyObject *raise_error(Error *error) {
    PyObject *exception =
        call_errors_module("exception_of", Py_BuildValue("(iy)", error->code, error->message));
    if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    error_free(error);
    return NULL;
}

Error *run_python(const Thunk *thunk, void *const *args, Run *run) {
    TRY(run->device->driver->synchronize(run->device->self, run->stream));
    PyGILState_STATE state;
    TRY(enter_python(&state));
    uint64_t mode = keep_denormals();
    PyObject *addresses = PyTuple_New(thunk->arg_count);
    for (uint32_t i = 0; addresses && i < thunk->arg_count; i++) {
        PyTuple_SetItem(addresses, i, PyLong_FromVoidPtr(args[i]));
    }
    PyObject *result = PyObject_CallFunction(thunk->function, "iN", run->partition, addresses);
    Error *error = result ? NULL : error_from_exception();
    Py_XDECREF(result);
    set_float_mode(mode);
    leave_python(state);
    return error;
}

static Error *with_memory_report(Error *error, const Program *program) {
    PyGILState_STATE state;
    Error *refusal = enter_python(&state);
    if (refusal) return error_first(error, refusal);
    PyObject *owner = program->owner;
    PyObject *report = call_errors_module("memory_report", PyTuple_GetSlice(owner, 0, 1));
    if (report) {
        Error *longer = error_new(error->code, "%s\n%s", error->message, PyBytes_AsString(report));
        error = error_first(longer, error);
        Py_DECREF(report);
    }
    PyErr_Clear();
    leave_python(state);
    return error;
}

Error *call_loaded(const Loaded *loaded, Array *const *const *arguments, size_t argument_count,
                   Array **const *results, const int64_t *kept, size_t kept_count) {
    if (!loaded->count) return NULL;
    const Program *program = loaded->parts[0].program;
    if (argument_count != program->parameter_count) {
        return error_new(
            INVALID_ARGUMENT,
            "Execution supplied %zu buffers but compiled program expected %zu buffers.",
            argument_count, program->parameter_count);
    }
    Part parts[loaded->count];
    for (int i = 0; i < loaded->count; i++) {
        parts[i] = loaded->parts[i];
        parts[i].arguments = arguments[i];
        parts[i].results = results[i];
    }
    _Atomic int32_t own = 0, *watched = watch_interrupts(), *cancel = watched ? watched : &own;
    Error *error = execute(&(Call){parts, loaded->count, kept, kept_count, cancel});
    if (watched) unwatch_interrupts();
    return error && error->code == RESOURCE_EXHAUSTED ? with_memory_report(error, program) : error;
}
