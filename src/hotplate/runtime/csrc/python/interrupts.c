// Ctrl-C. A call runs on its caller's thread, where Python cannot act on a signal until it returns.
// So a handler in front of Python's cancels the main thread's call, but only while the signal means
// KeyboardInterrupt: a program with a handler of its own may want the call's results.
#include "python/bridge.h"

#include <pthread.h>
#include <signal.h>

// Calls on the main thread nest through callbacks. Each has a flag of its own, since the failure of
// one must not stop another. Those that are deeper than this run to their end.
#define WATCHED_DEPTH 16

static unsigned long main_thread;
static int depth;
static _Atomic int32_t flags[WATCHED_DEPTH];
static atomic_bool cancels;
static void (*_Atomic python_handler)(int);

static void on_interrupt(int number) {
    for (int i = 0; cancels && i < WATCHED_DEPTH; i++) flags[i] |= CANCEL_INTERRUPTED;
    python_handler(number);
}

static bool raises_keyboard_interrupt(void) {
    PyGILState_STATE state;
    Error *error = enter_python(&state);
    error_free(error);
    if (error) return false;
    PyObject *module = PyImport_ImportModule("_signal");
    PyObject *handler = module ? PyObject_CallMethod(module, "getsignal", "i", SIGINT) : NULL;
    PyObject *standard = handler ? PyObject_GetAttrString(module, "default_int_handler") : NULL;
    bool raises = standard && handler == standard;
    Py_XDECREF(standard);
    Py_XDECREF(handler);
    Py_XDECREF(module);
    PyErr_Clear();
    leave_python(state);
    return raises;
}

// Every `signal.signal` displaces our handler, which is how we learn of it.
static void keep_handler_in_front(void) {
    struct sigaction action;
    sigaction(SIGINT, NULL, &action);
    void (*handler)(int) = action.sa_handler;
    if (handler == on_interrupt || handler == SIG_DFL || handler == SIG_IGN) return;
    // Another library's handler may pass the signal on to ours, so wrapping it could make a cycle.
    if (action.sa_flags & SA_SIGINFO || (python_handler && handler != python_handler)) return;
    cancels = raises_keyboard_interrupt();
    python_handler = handler;
    action.sa_handler = on_interrupt;
    sigaction(SIGINT, &action, NULL);
}

_Atomic int32_t *watch_interrupts(void) {
    if ((unsigned long)pthread_self() != main_thread || depth == WATCHED_DEPTH) return NULL;
    _Atomic int32_t *flag = &flags[depth++];
    atomic_store_explicit(flag, 0, memory_order_relaxed);
    if (flag == flags) keep_handler_in_front();
    return flag;
}

void unwatch_interrupts(void) {
    depth--;
}

static void become_main_thread(void) {
    if (main_thread != (unsigned long)pthread_self()) depth = 0;
    main_thread = (unsigned long)pthread_self();
}

int find_main_thread(void) {
    PyObject *module = PyImport_ImportModule("threading");
    PyObject *thread = module ? PyObject_CallMethod(module, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (ident) main_thread = PyLong_AsUnsignedLong(ident);
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    Py_XDECREF(module);
    pthread_atfork(NULL, NULL, become_main_thread);
    return PyErr_Occurred() ? -1 : 0;
}
