// Best fit with coalescing. Regions from the driver are cut into chunks. Free chunks lie in bins of
// doubling size, each in order of size and address, and no two free chunks are neighbours.
#include <stdlib.h>

#include "core/device.h"
#include "core/system.h"

#define GRANULE 256
#define BINS 21
#define FIRST_REGION (2 << 20)

typedef struct Chunk {
    Block block;
    bool is_free;
    struct Chunk *left, *right;  // its neighbours in the region
    struct Chunk *next, **link;  // its place in a bin
} Chunk;

typedef struct {
    Chunk *bins[BINS];
    size_t next_region;
} Heap;

static int bin_of(size_t bytes) {
    int bin = 63 - __builtin_clzll(bytes / GRANULE);
    return bin < BINS ? bin : BINS - 1;
}

static bool comes_before(const Block *a, const Block *b) {
    if (a->capacity != b->capacity) return a->capacity < b->capacity;
    return (uintptr_t)a->data < (uintptr_t)b->data;
}

static void put_in_bin(Heap *heap, Chunk *chunk) {
    Chunk **link = &heap->bins[bin_of(chunk->block.capacity)];
    while (*link && comes_before(&(*link)->block, &chunk->block)) link = &(*link)->next;
    chunk->is_free = true;
    chunk->link = link;
    chunk->next = *link;
    if (*link) (*link)->link = &chunk->next;
    *link = chunk;
}

static void take_from_bin(Chunk *chunk) {
    chunk->is_free = false;
    *chunk->link = chunk->next;
    if (chunk->next) chunk->next->link = chunk->link;
}

static Chunk *new_chunk(void *data, size_t capacity) {
    return copy_record(&(Chunk){.block = {.data = data, .capacity = capacity}}, sizeof(Chunk));
}

static Chunk *best_fit(const Heap *heap, size_t bytes) {
    for (int bin = bin_of(bytes); bin < BINS; bin++) {
        for (Chunk *chunk = heap->bins[bin]; chunk; chunk = chunk->next) {
            if (chunk->block.capacity >= bytes) return chunk;
        }
    }
    return NULL;
}

static size_t room(const Allocator *allocator) {
    return (allocator->stats.limit - allocator->stats.pooled) / GRANULE * GRANULE;
}

// Adds a region of `wanted` bytes, or of as few as `needed` if the driver refuses.
static bool grow(Allocator *allocator, size_t needed, size_t wanted) {
    size_t bytes = wanted < room(allocator) ? wanted : room(allocator);
    while (bytes >= needed) {
        void *data = allocator_obtain(allocator, bytes);
        if (data) {
            put_in_bin(allocator->state, new_chunk(data, bytes));
            return true;
        }
        size_t smaller = bytes / GRANULE * 9 / 10 * GRANULE;
        bytes = smaller < needed && bytes > needed ? needed : smaller;
    }
    return false;
}

static void return_empty_regions(Allocator *allocator) {
    Heap *heap = allocator->state;
    for (int bin = 0; bin < BINS; bin++) {
        for (Chunk *chunk = heap->bins[bin], *next; chunk; chunk = next) {
            next = chunk->next;
            if (chunk->left || chunk->right) continue;
            take_from_bin(chunk);
            allocator_return(allocator, chunk->block.data, chunk->block.capacity);
            free(chunk);
        }
    }
}

static bool make_room(Allocator *allocator, size_t bytes) {
    Heap *heap = allocator->state;
    size_t wanted = heap->next_region > bytes ? heap->next_region : round_up(bytes, FIRST_REGION);
    if (!grow(allocator, bytes, wanted)) {
        return_empty_regions(allocator);
        if (!grow(allocator, bytes, wanted)) return false;
    }
    if (heap->next_region < (size_t)allocator->stats.pooled * 2) heap->next_region *= 2;
    return true;
}

static void split(Heap *heap, Chunk *chunk, size_t bytes) {
    Chunk *rest = new_chunk((char *)chunk->block.data + bytes, chunk->block.capacity - bytes);
    rest->left = chunk;
    rest->right = chunk->right;
    if (rest->right) rest->right->left = rest;
    chunk->right = rest;
    chunk->block.capacity = bytes;
    put_in_bin(heap, rest);
}

static Block *take(Allocator *allocator, size_t bytes, Lifetime lifetime) {
    (void)lifetime;
    Heap *heap = allocator->state;
    bytes = round_up(bytes ? bytes : 1, GRANULE);
    Chunk *chunk = best_fit(heap, bytes);
    if (!chunk && make_room(allocator, bytes)) chunk = best_fit(heap, bytes);
    if (!chunk) return NULL;
    take_from_bin(chunk);
    if (chunk->block.capacity > bytes) split(heap, chunk, bytes);
    return &chunk->block;
}

static void absorb_right(Chunk *chunk) {
    Chunk *right = chunk->right;
    chunk->block.capacity += right->block.capacity;
    chunk->right = right->right;
    if (chunk->right) chunk->right->left = chunk;
    free(right);
}

static void give(Allocator *allocator, Block *block) {
    Chunk *chunk = (Chunk *)block;
    if (chunk->right && chunk->right->is_free) {
        take_from_bin(chunk->right);
        absorb_right(chunk);
    }
    if (chunk->left && chunk->left->is_free) {
        take_from_bin(chunk = chunk->left);
        absorb_right(chunk);
    }
    put_in_bin(allocator->state, chunk);
}

static size_t largest_free(const Allocator *allocator) {
    const Heap *heap = allocator->state;
    size_t largest = 0;
    for (int bin = BINS - 1; bin >= 0 && !largest; bin--) {
        for (Chunk *chunk = heap->bins[bin]; chunk; chunk = chunk->next) {
            largest = chunk->block.capacity;
        }
    }
    return largest;
}

static bool open_heap(Allocator *allocator, bool preallocate) {
    allocator->state = copy_record(&(Heap){.next_region = FIRST_REGION}, sizeof(Heap));
    return !preallocate || !room(allocator) || grow(allocator, GRANULE, room(allocator));
}

static void close_heap(Allocator *allocator) {
    return_empty_regions(allocator);
    free(allocator->state);
}

const Strategy BFC_STRATEGY = {"bfc", open_heap, close_heap, take, give, largest_free, NULL};
