// The host's default strategy. A freed block waits in the list of its size class for the next
// request of that class, so a steady call takes no page faults. Blocks are never split, so each can
// go back to the system alone: when the pool outgrows the most that was ever in use, or idles.
#include <stdlib.h>

#include "core/device.h"
#include "core/system.h"

#define STEPS 8  // size classes for each doubling
#define CLASSES (STEPS * 56)
#define SMALLEST 64
#define WORTH_LENDING (1 << 20)
#define SLACK (16 << 20)
#define KEPT_WHEN_IDLE (64 << 20)
#define IDLE_NS INT64_C(2000000000)

typedef struct Spare {
    Block block;
    struct Spare *next;
    int size_class;
    unsigned sweep;  // how many there had been when it was freed
} Spare;

typedef struct {
    Spare *lists[CLASSES];
    size_t spare, peak_busy;
    unsigned sweeps;
    int sweeper;  // one more than the fork generation in which it runs, or 0
} Recycler;

static int class_of(size_t bytes) {
    size_t units = bytes ? (bytes - 1) / SMALLEST : 0;
    if (units < STEPS) return (int)units;
    int shift = 63 - __builtin_clzll(units / STEPS);
    return shift * STEPS + (int)(units >> shift);
}

static size_t capacity_of(int size_class) {
    if (size_class < STEPS) return (size_class + 1) * SMALLEST;
    return (size_t)(size_class % STEPS + STEPS + 1) * SMALLEST << (size_class / STEPS - 1);
}

static Spare *unlink_spare(Recycler *recycler, Spare **link) {
    Spare *spare = *link;
    *link = spare->next;
    recycler->spare -= spare->block.capacity;
    return spare;
}

// Returns blocks that have been idle for `age` sweeps, largest first, until `kept` bytes are spare.
static void shrink(Allocator *allocator, size_t kept, unsigned age) {
    Recycler *recycler = allocator->state;
    for (int i = CLASSES - 1; i >= 0 && recycler->spare > kept; i--) {
        for (Spare **link = &recycler->lists[i]; *link && recycler->spare > kept;) {
            if (recycler->sweeps - (*link)->sweep < age) {
                link = &(*link)->next;
                continue;
            }
            Spare *spare = unlink_spare(recycler, link);
            allocator_return(allocator, spare->block.data, spare->block.capacity);
            free(spare);
        }
    }
}

static void *sweep_while_needed(void *argument) {
    Allocator *allocator = argument;
    Recycler *recycler = allocator->state;
    for (bool needed = true; needed;) {
        sleep_ns(IDLE_NS);
        allocators_lock();
        recycler->sweeps++;
        shrink(allocator, KEPT_WHEN_IDLE, 2);
        needed = recycler->spare > KEPT_WHEN_IDLE;
        if (!needed) recycler->sweeper = 0;
        allocators_unlock();
    }
    device_release(allocator->device);
    return NULL;
}

static Block *take_new(Allocator *allocator, int size_class) {
    Recycler *recycler = allocator->state;
    size_t capacity = capacity_of(size_class);
    size_t busy = allocator->stats.pooled - recycler->spare + capacity;
    size_t peak = busy > recycler->peak_busy ? busy : recycler->peak_busy;
    shrink(allocator, peak - busy + peak / 8 + SLACK, 0);
    void *data = allocator_obtain(allocator, capacity);
    if (!data) {
        shrink(allocator, 0, 0);
        if (!(data = allocator_obtain(allocator, capacity))) return NULL;
    }
    recycler->peak_busy = peak;
    Spare spare = {{.data = data, .capacity = capacity}, .size_class = size_class};
    return copy_record(&spare, sizeof spare);
}

static Block *take(Allocator *allocator, size_t bytes, Lifetime lifetime) {
    Recycler *recycler = allocator->state;
    int wanted = class_of(bytes);
    // Programs that take turns share one block for their temporaries.
    int end = lifetime == TRANSIENT && bytes >= WORTH_LENDING ? CLASSES : wanted + 1;
    for (int i = wanted; i < end; i++) {
        if (recycler->lists[i]) return &unlink_spare(recycler, &recycler->lists[i])->block;
    }
    return take_new(allocator, wanted);
}

static void give(Allocator *allocator, Block *block) {
    Recycler *recycler = allocator->state;
    Spare *spare = (Spare *)block;
    spare->sweep = recycler->sweeps;
    spare->next = recycler->lists[spare->size_class];
    recycler->lists[spare->size_class] = spare;
    recycler->spare += block->capacity;
    if (recycler->spare > KEPT_WHEN_IDLE && recycler->sweeper != fork_generation() + 1) {
        recycler->sweeper = fork_generation() + 1;
        if (start_thread("hotplate-sweep", sweep_while_needed, allocator)) {
            device_hold(allocator->device);  // in time, since the sweeper needs our lock to end
        }
    }
}

static size_t largest_free(const Allocator *allocator) {
    const Recycler *recycler = allocator->state;
    for (int i = CLASSES - 1; i >= 0; i--) {
        if (recycler->lists[i]) return capacity_of(i);
    }
    return 0;
}

static void trim(Allocator *allocator, size_t bytes) {
    const Recycler *recycler = allocator->state;
    if (bytes < WORTH_LENDING) return;
    shrink(allocator, recycler->spare > bytes ? recycler->spare - bytes : 0, 0);
}

static bool open_recycler(Allocator *allocator, bool preallocate) {
    (void)preallocate;
    allocator->state = NEW(Recycler, 1);
    return true;
}

static void close_recycler(Allocator *allocator) {
    shrink(allocator, 0, 0);
    free(allocator->state);
}

const Strategy RECYCLING_STRATEGY = {
    "recycling", open_recycler, close_recycler, take, give, largest_free, trim,
};
