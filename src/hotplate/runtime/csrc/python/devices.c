// Devices, arrays and code as Python sees them: capsules.
#include "python/bridge.h"

#include "core/code.h"
#include "core/pool.h"
#include "core/system.h"

static void release_device(PyObject *capsule) {
    device_release(PyCapsule_GetPointer(capsule, DEVICE_CAPSULE));
}

static void release_array(PyObject *capsule) {
    array_destroy(PyCapsule_GetPointer(capsule, ARRAY_CAPSULE));
}

PyObject *wrap_array(Array *array) {
    return PyCapsule_New(array, ARRAY_CAPSULE, release_array);
}

int as_device(PyObject *capsule, Device **device) {
    return (*device = PyCapsule_GetPointer(capsule, DEVICE_CAPSULE)) != NULL;
}

static int as_array(PyObject *capsule, Array **array) {
    return (*array = PyCapsule_GetPointer(capsule, ARRAY_CAPSULE)) != NULL;
}

static int as_space(PyObject *number, Space *space) {
    *space = PyLong_AsLong(number) ? SPACE_PINNED_HOST : SPACE_DEVICE;
    return !PyErr_Occurred();
}

static int64_t *read_numbers(PyObject *tuple, size_t count) {
    int64_t *numbers = NEW(int64_t, count);
    for (size_t i = 0; i < count && !PyErr_Occurred(); i++) {
        PyObject *item = PyTuple_GetItem(tuple, i);
        if (item) numbers[i] = PyLong_AsLongLong(item);
    }
    return numbers;
}

void array_type_free(ArrayType *type) {
    free((void *)type->dimensions);
    free((void *)type->minor_to_major);
    *type = (ArrayType){0};
}

int as_array_type(PyObject *description, ArrayType *type) {
    PyObject *shape, *layout;
    *type = (ArrayType){0};
    if (!PyArg_ParseTuple(description, "inO!O", &type->element_type, &type->element_size,
                          &PyTuple_Type, &shape, &layout)) {
        return 0;
    }
    type->rank = PyTuple_Size(shape);
    type->dimensions = read_numbers(shape, type->rank);
    if (layout != Py_None) type->minor_to_major = read_numbers(layout, type->rank);
    if (PyErr_Occurred()) array_type_free(type);
    return !PyErr_Occurred();
}

static PyObject *open_device(PyObject *self, PyObject *args, PyObject *keywords) {
    (void)self;
    static char *names[] = {"driver",    "id",          "ordinal",         "threads",
                            "allocator", "preallocate", "memory_fraction", "memory_limit",
                            "set_aside", "poison",      "stream_delays",   NULL};
    const char *driver;
    DeviceOptions options;
    int preallocate, poison, delays;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "siiispdLLpp", names, &driver, &options.id,
                                     &options.ordinal, &options.threads, &options.allocator,
                                     &preallocate, &options.memory_fraction, &options.memory_limit,
                                     &options.set_aside, &poison, &delays)) {
        return NULL;
    }
    options.preallocate = preallocate;
    options.poison = poison;
    options.stream_delays = delays;
    if (options.threads > MAX_THREADS) options.threads = MAX_THREADS;
    Device *device;
    Error *error = device_open(driver, &options, &device);
    return error ? raise_error(error) : PyCapsule_New(device, DEVICE_CAPSULE, release_device);
}

static PyObject *memory_stats(PyObject *self, PyObject *args) {
    (void)self;
    Device *device;
    Space space;
    if (!PyArg_ParseTuple(args, "O&O&", as_device, &device, as_space, &space)) return NULL;
    MemoryStats stats = allocator_stats(&device->allocators[space]);
    return Py_BuildValue("LLLLLLLL", stats.allocations, stats.in_use, stats.peak_in_use,
                         stats.largest_allocation, stats.limit, stats.pooled, stats.peak_pooled,
                         stats.largest_free);
}

static PyObject *synchronize(PyObject *self, PyObject *capsule) {
    (void)self;
    Device *device;
    if (!as_device(capsule, &device)) return NULL;
    Error *error = WITHOUT_GIL(device->driver->synchronize(device->self, NULL));
    return error ? raise_error(error) : Py_NewRef(Py_None);
}

static PyObject *from_host(PyObject *self, PyObject *args) {
    (void)self;
    Device *device;
    Space space;
    unsigned long long address;
    ArrayType type;
    if (!PyArg_ParseTuple(args, "O&O&KO&", as_device, &device, as_space, &space, &address,
                          as_array_type, &type)) {
        return NULL;
    }
    Array *array;
    Error *error = WITHOUT_GIL(
        array_from_host(&device->allocators[space], &type, (void *)address, NULL, &array));
    array_type_free(&type);
    return error ? raise_error(error) : wrap_array(array);
}

static PyObject *to_host(PyObject *self, PyObject *args) {
    (void)self;
    Array *array;
    unsigned long long address;
    if (!PyArg_ParseTuple(args, "O&K", as_array, &array, &address)) return NULL;
    Error *error = WITHOUT_GIL(array_to_host(array, (void *)address, NULL));
    return error ? raise_error(error) : Py_NewRef(Py_None);
}

static PyObject *address_of(PyObject *self, PyObject *capsule) {
    (void)self;
    Array *array;
    if (!as_array(capsule, &array)) return NULL;
    void *address;
    Error *error = array_address(array, &address);
    return error ? raise_error(error) : PyLong_FromVoidPtr(address);
}

static void release_code(PyObject *capsule) {
    Device *device = PyCapsule_GetContext(capsule);
    error_free(device->driver->synchronize(device->self, NULL));
    device->driver->unload_code(device->self, PyCapsule_GetPointer(capsule, CODE_CAPSULE));
    device_release(device);
}

static PyObject *load_code(PyObject *self, PyObject *args) {
    (void)self;
    Device *device;
    const char *image;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(args, "O&y#", as_device, &device, &image, &bytes)) return NULL;
    void *code;
    Error *error = device->driver->load_code(device->self, image, bytes, &code);
    if (error) return raise_error(error);
    PyObject *capsule = PyCapsule_New(code, CODE_CAPSULE, release_code);
    if (capsule) PyCapsule_SetContext(capsule, device_hold(device));
    return capsule;
}

static PyObject *find_kernel(PyObject *self, PyObject *args) {
    (void)self;
    PyObject *capsule;
    const char *name;
    Py_ssize_t offset;
    if (!PyArg_ParseTuple(args, "Osn", &capsule, &name, &offset)) return NULL;
    void *code = PyCapsule_GetPointer(capsule, CODE_CAPSULE), *function;
    if (!code) return NULL;
    const Device *device = PyCapsule_GetContext(capsule);
    Error *error = device->driver->find_kernel(device->self, code, name, offset, &function);
    return error ? raise_error(error) : PyLong_FromVoidPtr(function);
}

static PyObject *visit_threads(PyObject *self, PyObject *args) {
    (void)self;
    Device *device;
    unsigned long long address;
    if (!PyArg_ParseTuple(args, "O&K", as_device, &device, &address)) return NULL;
    PyThreadState *state = PyEval_SaveThread();
    int reached = pool_visit((void (*)(void))address, device->options.threads);
    PyEval_RestoreThread(state);
    return PyLong_FromLong(reached);
}

static PyObject *evict_code(PyObject *self, PyObject *unused) {
    (void)self, (void)unused;
    code_evict_all();
    Py_RETURN_NONE;
}

PyMethodDef DEVICE_FUNCTIONS[] = {
    {"open_device", (PyCFunction)(void (*)(void))open_device, METH_VARARGS | METH_KEYWORDS, NULL},
    {"memory_stats", memory_stats, METH_VARARGS, NULL},
    {"synchronize", synchronize, METH_O, NULL},
    {"from_host", from_host, METH_VARARGS, NULL},
    {"to_host", to_host, METH_VARARGS, NULL},
    {"address_of", address_of, METH_O, NULL},
    {"load_code", load_code, METH_VARARGS, NULL},
    {"find_kernel", find_kernel, METH_VARARGS, NULL},
    {"visit_threads", visit_threads, METH_VARARGS, NULL},
    {"evict_code", evict_code, METH_NOARGS, NULL},
    {0},
};
