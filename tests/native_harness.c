/* Loads and calls one kernel, as the runtime would. native.py writes the message. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef struct Context Context;
typedef void Task(void **, void *, Context *, void *, int64_t, int64_t);
struct Context {
    void (*parallel)(Context *, Task *, void **, void *, void *, int64_t);
    void *(*workspace)(Context *, int64_t);
    void *scratch;
    int32_t *cancel;
    int64_t threads;
    void *allocated;
};
typedef struct {
    int64_t offset;
    char name[24];
} Import;

#define SYMBOL(name) {#name, (void *)name}
static const struct {
    const char *name;
    void *address;
} symbols[] = {
    SYMBOL(memcpy), SYMBOL(memmove), SYMBOL(memset), SYMBOL(cos),  SYMBOL(cosf), SYMBOL(fmod),
    SYMBOL(fmodf),  SYMBOL(pow),     SYMBOL(sin),    SYMBOL(sinf), SYMBOL(tan),  SYMBOL(tanf),
};

/* Backwards, and one at a time, to show that tasks do not depend on their order. */
static void parallel(Context *context, Task *task, void **args, void *constants, void *shared,
                     int64_t tasks) {
    while (tasks-- > 0) task(args, constants, context, shared, tasks, tasks + 1);
}

static void *workspace(Context *context, int64_t bytes) {
    return context->allocated = aligned_alloc(64, (bytes + 64) / 64 * 64);
}

#ifdef __aarch64__
#define get_mode __builtin_aarch64_get_fpcr
#define set_mode __builtin_aarch64_set_fpcr
#define FLUSH (1 << 24)
#else
#define get_mode __builtin_ia32_stmxcsr
#define set_mode __builtin_ia32_ldmxcsr
#define FLUSH 0x8040
#endif

int run(char *message) {
    int64_t *header = (int64_t *)message, count = header[2];
    Import *imports = (Import *)(header + 3);
    int64_t *sizes = (int64_t *)(imports + header[1]);
    void *buffers[count];
    int64_t at = (char *)(sizes + count) - message;
    for (int64_t i = 0; i < count; at += sizes[i++]) {
        at = (at + 63) / 64 * 64;
        buffers[i] = message + at;
    }
    char *code = mmap(0, sizes[0], PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, buffers[0], sizes[0]);
    for (int64_t i = 0; i < header[1]; i++)
        for (size_t j = 0; j < sizeof symbols / sizeof *symbols; j++)
            if (!strcmp(symbols[j].name, imports[i].name))
                memcpy(code + imports[i].offset, &symbols[j].address, 8);
    if (mprotect(code, sizes[0], PROT_READ | PROT_EXEC)) return 1;
    __builtin___clear_cache(code, code + sizes[0]);

    int32_t cancel = 0;
    Context context = {parallel, workspace, aligned_alloc(64, 4 << 20), &cancel, 4, 0};
    unsigned mode = get_mode();
    set_mode(mode | FLUSH);
    ((void (*)(void **, void *, Context *))(code + header[0]))(buffers + 2, buffers[1], &context);
    set_mode(mode);
    free(context.scratch);
    free(context.allocated);
    return munmap(code, sizes[0]);
}

int main(int argc, char **argv) {
    size_t size = argc > 1 ? atol(argv[1]) : 0;
    char *message = aligned_alloc(64, (size + 64) / 64 * 64);
    if (fread(message, 1, size, stdin) != size || run(message)) return 1;
    return fwrite(message, 1, size, stdout) != size;
}
