#include "core/system.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define STACK_BYTES (8 << 20)
#define YIELD_EVERY_NS 4000

static struct timespec as_timespec(int64_t ns) {
    return (struct timespec){ns / 1000000000, ns % 1000000000};
}

int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

void sleep_ns(int64_t duration) {
    struct timespec time = as_timespec(duration);
    nanosleep(&time, NULL);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// Yielding now and then hands the core over when there are more threads than cores.
static bool spin_until_change(_Atomic uint32_t *word, uint32_t seen, int64_t duration) {
    int64_t now = now_ns(), deadline = now + duration, yielded = now;
    for (; now < deadline; now = now_ns()) {
        for (int i = 0; i < 16; i++) {
            if (atomic_load_explicit(word, memory_order_acquire) != seen) return true;
            relax();
        }
        if (now - yielded > YIELD_EVERY_NS) {
            sched_yield();
            yielded = now;
        }
    }
    return false;
}

bool await_change(_Atomic uint32_t *word, uint32_t seen, _Atomic uint32_t *sleepers,
                  int64_t spin_ns, int64_t sleep_ns) {
    if (*word != seen || spin_until_change(word, seen, spin_ns)) return true;
    struct timespec limit = as_timespec(sleep_ns);
    ++*sleepers;
    do {
        if (*word != seen) break;
        syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, sleep_ns ? &limit : NULL, NULL, 0);
    } while (!sleep_ns);
    --*sleepers;
    return *word != seen;
}

void announce_change(_Atomic uint32_t *word, _Atomic uint32_t *sleepers) {
    if (*sleepers) syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

typedef struct {
    const char *name;
    void *(*function)(void *);
    void *argument;
} ThreadStart;

static void *thread_main(void *record) {
    ThreadStart start = *(ThreadStart *)record;
    free(record);
    pthread_setname_np(pthread_self(), start.name);
    return start.function(start.argument);
}

bool start_thread(const char *name, void *(*function)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t blocked, before;
    sigfillset(&blocked);
    int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};  // left to faulthandler
    for (size_t i = 0; i < COUNT_OF(faults); i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    ThreadStart *start = copy_record(&(ThreadStart){name, function, argument}, sizeof *start);
    pthread_t thread;
    bool started = pthread_create(&thread, &attributes, thread_main, start) == 0;
    if (!started) free(start);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

static void *required(void *record) {
    if (record) return record;
    fputs("hotplate: no memory is left for the runtime's own records\n", stderr);
    abort();
}

void *new_record(size_t bytes) {
    return memset(required(malloc(bytes + 1)), 0, bytes);  // calloc bypasses the thread's cache
}

void *new_aligned_record(size_t bytes) {
    return memset(required(aligned_alloc(64, round_up(bytes + 1, 64))), 0, bytes);
}

void *copy_record(const void *data, size_t bytes) {
    void *record = required(malloc(bytes + 1));
    return bytes ? memcpy(record, data, bytes) : record;
}

static int forks;

static void count_fork(void) {
    forks++;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, count_fork);
}

int fork_generation(void) {
    return forks;
}
