/* The start of the file that a stand-in driver shares with its simulator. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { MAX_ALLOCATIONS = 16384 };

typedef struct {
    uint64_t address, size, offset;
} Allocation;

typedef struct {
    uint64_t count;
    Allocation allocations[MAX_ALLOCATIONS];
} Arena;

/* The allocation that holds a range of addresses, or NULL. */
static inline Allocation *arena_find(Arena *arena, uint64_t address, uint64_t size) {
    for (Allocation *one = arena->allocations; one < arena->allocations + arena->count; one++)
        if (address - one->address < one->size && size <= one->size - (address - one->address))
            return one;
    return NULL;
}

/* Where this process sees that range, or NULL. */
static inline void *arena_resolve(Arena *arena, uint64_t address, uint64_t size) {
    Allocation *found = arena_find(arena, address, size);
    return found ? (char *)arena + found->offset + (address - found->address) : NULL;
}
