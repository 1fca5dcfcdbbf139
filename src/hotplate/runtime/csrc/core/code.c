#include "core/code.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "core/system.h"

#define LINE_BYTES 64

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Code *loaded;

static void lock_list(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_list(void) {
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock_list, unlock_list, unlock_list);
}

Error *code_load(const void *image, size_t bytes, Code **code) {
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        return error_new(RESOURCE_EXHAUSTED, "Cannot map code: %s.", strerror(errno));
    }
    memcpy(start, image, bytes);
    if (mprotect(start, bytes, PROT_READ | PROT_EXEC)) {
        Error *error =
            error_new(FAILED_PRECONDITION, "Cannot make code executable: %s.", strerror(errno));
        munmap(start, bytes);
        return error;
    }
    __builtin___clear_cache(start, start + bytes);
    *code = NEW(Code, 1);
    lock_list();
    **code = (Code){start, bytes, loaded, &loaded};
    if (loaded) loaded->link = &(*code)->next;
    loaded = *code;
    unlock_list();
    return NULL;
}

void code_unload(Code *code) {
    lock_list();
    *code->link = code->next;
    if (code->next) code->next->link = code->link;
    unlock_list();
    munmap(code->start, code->bytes);
    free(code);
}

static void evict_line(const char *line) {
#if defined(__x86_64__)
    __asm__ volatile("clflush %0" : : "m"(*line));
#else
    __asm__ volatile("dc civac, %0\n\tic ivau, %0" : : "r"(line) : "memory");
#endif
}

void code_evict_all(void) {
    lock_list();
    for (const Code *code = loaded; code; code = code->next) {
        for (size_t at = 0; at < code->bytes; at += LINE_BYTES) evict_line(code->start + at);
    }
    unlock_list();
#if defined(__x86_64__)
    __asm__ volatile("mfence" : : : "memory");
#else
    __asm__ volatile("dsb ish\n\tisb" : : : "memory");
#endif
}
