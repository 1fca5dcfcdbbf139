// Moves arrays between the host's strided data and devices, and from one memory to another.
#include <stdlib.h>
#include <string.h>

#include "core/array.h"
#include "core/system.h"

#define MAX_AXES 66  // each has at least two elements, and two more may be padding
#define TILE 32

typedef struct {
    int64_t size, to, from;
} Axis;

// A copy as the fewest loops, innermost first, around a contiguous `unit` of bytes.
typedef struct {
    size_t unit;
    int count;
    Axis axes[MAX_AXES];
} Loops;

static Loops plan_loops(const ArrayType *type, const int64_t *host_strides, bool to_host) {
    int64_t *device = NEW(int64_t, 2 * type->rank), *row_major = device + type->rank;
    ArrayType plain = *type;
    plain.minor_to_major = NULL;
    type_strides(type, device);
    type_strides(&plain, row_major);
    const int64_t *host = host_strides ? host_strides : row_major;

    Loops loops = {.unit = type->element_size};
    for (size_t i = 0; i < type->rank; i++) {
        size_t d = type->minor_to_major ? (size_t)type->minor_to_major[i] : type->rank - 1 - i;
        Axis axis = {type->dimensions[d], to_host ? host[d] : device[d],
                     to_host ? device[d] : host[d]};
        Axis *last = loops.count ? &loops.axes[loops.count - 1] : NULL;
        if (axis.size == 1) continue;
        if (!last && axis.to == (int64_t)loops.unit && axis.from == axis.to) {
            loops.unit *= axis.size;
        } else if (last && axis.to == last->to * last->size &&
                   axis.from == last->from * last->size) {
            last->size *= axis.size;
        } else {
            loops.axes[loops.count++] = axis;
        }
    }
    free(device);
    return loops;
}

// In tiles, so that a transposed array is read a cache line at a time.
static inline __attribute__((always_inline)) void copy_plane(char *to, const char *from, Axis inner,
                                                             Axis outer, size_t unit) {
    for (int64_t top = 0; top < outer.size; top += TILE) {
        for (int64_t left = 0; left < inner.size; left += TILE) {
            for (int64_t i = top; i < top + TILE && i < outer.size; i++) {
                for (int64_t j = left; j < left + TILE && j < inner.size; j++) {
                    memcpy(to + i * outer.to + j * inner.to, from + i * outer.from + j * inner.from,
                           unit);
                }
            }
        }
    }
}

static void copy_strided(char *to, const char *from, const Loops *loops, int count) {
    if (count > 2) {
        Axis axis = loops->axes[count - 1];
        for (int64_t i = 0; i < axis.size; i++) {
            copy_strided(to + i * axis.to, from + i * axis.from, loops, count - 1);
        }
        return;
    }
    Axis inner = loops->axes[0], outer = count > 1 ? loops->axes[1] : (Axis){1, 0, 0};
    switch (loops->unit) {
        case 1: copy_plane(to, from, inner, outer, 1); break;
        case 2: copy_plane(to, from, inner, outer, 2); break;
        case 4: copy_plane(to, from, inner, outer, 4); break;
        case 8: copy_plane(to, from, inner, outer, 8); break;
        default: copy_plane(to, from, inner, outer, loops->unit);
    }
}

static Error *transfer(const Block *block, const ArrayType *type, void *host,
                       const int64_t *strides, bool to_host) {
    if (!block->bytes) return NULL;
    Device *device = block->allocator->device;
    Loops loops = plan_loops(type, strides, to_host);
    void *to = to_host ? host : block->data, *from = to_host ? block->data : host;
    if (!loops.count) return device_copy_now(device, to, from, block->bytes);
    if (device->driver->is_host) {
        copy_strided(to, from, &loops, loops.count);
        return NULL;
    }
    Block *staged;
    TRY(block_new(&device->allocators[SPACE_PINNED_HOST], block->bytes, TRANSIENT, &staged));
    Error *error = device_copy_now(device, staged->data, from, to_host ? block->bytes : 0);
    copy_strided(to_host ? to : staged->data, to_host ? staged->data : from, &loops, loops.count);
    if (!to_host && !error) error = device_copy_now(device, to, staged->data, block->bytes);
    block_release(staged);
    return error;
}

static Error *finish(Error *error, Block *block, const ArrayType *type, Array **array) {
    if (error) block_release(block);
    *array = error ? NULL : array_new(block, type);
    return error;
}

Error *array_from_host(Allocator *allocator, const ArrayType *type, const void *data,
                       const int64_t *strides, Array **array) {
    Block *block;
    TRY(block_new(allocator, type_bytes(type), LASTING, &block));
    return finish(transfer(block, type, (void *)data, strides, false), block, type, array);
}

Error *array_to_host(Array *array, void *data, const int64_t *strides) {
    Block *block;
    TRY(array_hold(array, &block));
    Error *error = transfer(block, &array->type, data, strides, true);
    block_release(block);
    return error;
}

Error *array_copy(Array *array, Allocator *allocator, Array **copy) {
    Block *from, *to = NULL;
    TRY(array_hold(array, &from));
    const Device *source = array->device;
    Error *error = block_new(allocator, from->bytes, LASTING, &to);
    if (!error) error = source->driver->synchronize(source->self, NULL);
    if (!error) error = device_copy_now(allocator->device, to->data, from->data, from->bytes);
    block_release(from);
    return finish(error, to, &array->type, copy);
}
