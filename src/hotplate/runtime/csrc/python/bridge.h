// Where the core meets the interpreter. Functions here need the GIL unless they say otherwise.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/program.h"

// Headers from 3.13 on ignore PY_SSIZE_T_CLEAN, but what they build must also run on 3.11, where
// only these members of the stable ABI take a Py_ssize_t for a '#' in a format.
#if PY_VERSION_HEX >= 0x030D0000
PyAPI_FUNC(int) _PyArg_ParseTuple_SizeT(PyObject *, const char *, ...);
PyAPI_FUNC(PyObject *) _Py_BuildValue_SizeT(const char *, ...);
PyAPI_FUNC(PyObject *) _PyObject_CallMethod_SizeT(PyObject *, const char *, const char *, ...);
#define PyArg_ParseTuple _PyArg_ParseTuple_SizeT
#define Py_BuildValue _Py_BuildValue_SizeT
#define PyObject_CallMethod _PyObject_CallMethod_SizeT
#endif

#define DEVICE_CAPSULE "hotplate.device"
#define ARRAY_CAPSULE "hotplate.array"
#define CODE_CAPSULE "hotplate.code"
#define PROGRAM_CAPSULE "hotplate.program"
#define LOADED_CAPSULE "hotplate.loaded"

#define WITHOUT_GIL(call)                           \
    ({                                              \
        PyThreadState *saved = PyEval_SaveThread(); \
        Error *outcome = (call);                    \
        PyEval_RestoreThread(saved);                \
        outcome;                                    \
    })

// Takes the GIL, from any thread. Fails once the interpreter has begun to shut down.
Error *enter_python(PyGILState_STATE *state);
void leave_python(PyGILState_STATE state);
// Drops a reference soon. It needs no GIL, and never waits for it.
void release_later(PyObject *object);
// From now on, a daemon thread that the interpreter ends inside C++ sleeps instead of aborting.
void protect_exit(void);

Error *error_from_exception(void);
PyObject *raise_error(Error *error);  // takes the error, and returns NULL

ThunkFunction run_python;  // calls `function(partition, addresses)`

// A program on its devices.
typedef struct {
    PyObject *placements;
    int count;
    Part parts[];  // without arguments or results
} Loaded;

// `execute`, with Ctrl-C and a report when memory runs out. To be called without the GIL.
Error *call_loaded(const Loaded *loaded, Array *const *const *arguments, size_t argument_count,
                   Array **const *results, const int64_t *kept, size_t kept_count);

// A cancel flag that Ctrl-C sets, for one call; NULL off the main thread. These two need no GIL.
_Atomic int32_t *watch_interrupts(void);
void unwatch_interrupts(void);
int find_main_thread(void);  // -1 with an exception

PyObject *wrap_array(Array *array);

// Converters for "O&".
int as_device(PyObject *capsule, Device **device);
int as_loaded(PyObject *capsule, Loaded **loaded);
int as_array_type(PyObject *description, ArrayType *type);  // the caller frees its two lists
void array_type_free(ArrayType *type);

extern PyMethodDef DEVICE_FUNCTIONS[], PROGRAM_FUNCTIONS[], PJRT_FUNCTIONS[];
