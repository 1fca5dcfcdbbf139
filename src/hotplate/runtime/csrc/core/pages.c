#include "core/pages.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/context.h"
#include "core/system.h"

#define HUGE_PAGE ((size_t)2 << 20)

// Arrays that all began on a huge page would compete for the same cache sets, so each is shifted.
#define COLOURS 16
#define COLOUR_STEP (4096 + 256)

static size_t mapped_length(size_t bytes, size_t shift) {
    return round_up(bytes + shift, (size_t)sysconf(_SC_PAGESIZE));
}

// Clearing a huge page can take milliseconds. Memory that may be used only here and there starts
// on small ones, as it does once any page of it is touched, and the system merges them later.
static void *map_pages(size_t bytes, bool starts_small) {
    static _Atomic unsigned colour;
    size_t shift = colour++ % COLOURS * COLOUR_STEP, length = mapped_length(bytes, shift);
    char *mapped =
        mmap(NULL, length + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) return NULL;
    size_t head = -(uintptr_t)mapped % HUGE_PAGE;
    if (head) munmap(mapped, head);
    munmap(mapped + head + length, HUGE_PAGE - head);
    for (size_t at = 0; starts_small && at < length; at += HUGE_PAGE) mapped[head + at] = 0;
    madvise(mapped + head, length, MADV_HUGEPAGE);
    return mapped + head + shift;
}

void *pages_allocate(size_t bytes) {
    if (bytes < HUGE_PAGE) return aligned_alloc(64, round_up(bytes ? bytes : 1, 64));
    return map_pages(bytes, false);
}

void pages_free(void *data, size_t bytes) {
    if (bytes < HUGE_PAGE) {
        free(data);
    } else {
        size_t shift = (uintptr_t)data % HUGE_PAGE;
        munmap((char *)data - shift, mapped_length(bytes, shift));
    }
}

static pthread_key_t scratch_key;

static void free_scratch(void *scratch) {
    pages_free(scratch, SCRATCH_BYTES);
}

__attribute__((constructor)) static void create_scratch_key(void) {
    pthread_key_create(&scratch_key, free_scratch);
}

void *thread_scratch(void) {
    void *scratch = pthread_getspecific(scratch_key);
    if (!scratch) pthread_setspecific(scratch_key, scratch = map_pages(SCRATCH_BYTES, true));
    return scratch;
}
