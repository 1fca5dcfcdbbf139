// Each memory space of each device has an allocator: a limit, statistics and a strategy.
//
// A block goes back only when no stream can touch it any more, or when all that can is queued on
// the main stream: a run joins its side streams to the main one before it lets go of anything.
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "core/driver.h"

typedef struct Allocator Allocator;
typedef struct Device Device;

typedef struct Block {
    void *data;
    size_t bytes;     // what was asked for
    size_t capacity;  // what it takes up
    _Atomic int holds;
    Allocator *allocator;
} Block;

typedef enum { LASTING, TRANSIENT } Lifetime;  // a transient block is back before its call ends

// Strategies are called under the allocators' lock.
typedef struct {
    const char *name;
    bool (*open)(Allocator *allocator, bool preallocate);
    void (*close)(Allocator *allocator);
    Block *(*take)(Allocator *allocator, size_t bytes, Lifetime lifetime);
    void (*give)(Allocator *allocator, Block *block);
    size_t (*largest_free)(const Allocator *allocator);
    void (*trim)(Allocator *allocator, size_t bytes);  // may be NULL
} Strategy;

extern const Strategy BFC_STRATEGY, RECYCLING_STRATEGY, PLATFORM_STRATEGY, ORDERED_STRATEGY;

typedef struct {
    int64_t allocations, in_use, peak_in_use, largest_allocation;
    int64_t limit, pooled, peak_pooled, largest_free;
} MemoryStats;

struct Allocator {
    Device *device;
    Space space;
    const Strategy *strategy;
    void *state;  // the strategy's
    MemoryStats stats;
};

// The new block has one hold. It keeps its device alive.
Error *block_new(Allocator *allocator, size_t bytes, Lifetime lifetime, Block **block);
void block_release(Block *block);  // NULL is allowed

static inline Block *block_hold(Block *block) {
    atomic_fetch_add_explicit(&block->holds, 1, memory_order_relaxed);
    return block;
}

MemoryStats allocator_stats(Allocator *allocator);
void allocator_clear_stats(Allocator *allocator);
// Returns about this much spare memory to the system, since what needed it is gone.
void allocator_trim(Allocator *allocator, size_t bytes);

// For strategies: memory from the driver, counted in `stats.pooled`.
void *allocator_obtain(Allocator *allocator, size_t bytes);
void allocator_return(Allocator *allocator, void *data, size_t bytes);
void allocators_lock(void);
void allocators_unlock(void);

const char *space_name(Space space);
