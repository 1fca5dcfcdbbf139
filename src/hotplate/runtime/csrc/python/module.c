// The extension module. _core.pyi describes its functions.
#include "python/bridge.h"

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (!module) return NULL;
    if (PyModule_AddFunctions(module, DEVICE_FUNCTIONS) ||
        PyModule_AddFunctions(module, PROGRAM_FUNCTIONS) ||
        PyModule_AddFunctions(module, PJRT_FUNCTIONS) || find_main_thread()) {
        Py_CLEAR(module);
    }
    return module;
}
