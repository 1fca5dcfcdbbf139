#include "core/array.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "core/system.h"

static void lock(Array *array) {
    while (atomic_flag_test_and_set_explicit(&array->lock, memory_order_acquire)) sched_yield();
}

static void unlock(Array *array) {
    atomic_flag_clear_explicit(&array->lock, memory_order_release);
}

static Error *deleted(void) {
    return error_new(INVALID_ARGUMENT,
                     "Invalid buffer passed: buffer has been deleted or donated.");
}

Array *array_new(Block *block, const ArrayType *type) {
    size_t rank = type->rank;
    Array *array = new_record(sizeof(Array) + 2 * rank * sizeof(int64_t));
    atomic_init(&array->block, block);
    array->device = device_hold(block->allocator->device);
    array->space = block->allocator->space;
    array->type = (ArrayType){type->element_type, type->element_size, rank, array->numbers, NULL};
    for (size_t i = 0; i < rank; i++) {
        array->numbers[i] = type->dimensions[i];
        if (!type->minor_to_major) continue;
        array->numbers[rank + i] = type->minor_to_major[i];
        if (type->minor_to_major[i] != (int64_t)(rank - 1 - i)) {
            array->type.minor_to_major = array->numbers + rank;
        }
    }
    return array;
}

void array_destroy(Array *array) {
    if (!array) return;
    block_release(array->block);
    block_release(array->viewed);
    device_release(array->device);
    error_free(array->error);
    free(array);
}

void array_delete(Array *array) {
    lock(array);
    Block *block = array->block;
    atomic_store_explicit(&array->block, NULL, memory_order_relaxed);
    unlock(array);
    block_release(block);
}

Error *array_hold(Array *array, Block **block) {
    if (array->error) return error_copy(array->error);
    lock(array);
    *block = array->block ? block_hold(array->block) : NULL;
    unlock(array);
    return *block ? NULL : deleted();
}

Error *array_add_view(Array *array) {
    lock(array);
    Block *block = array->block;
    if (block && !array->views++) array->viewed = block_hold(block);
    unlock(array);
    return block ? NULL : deleted();
}

Error *array_remove_view(Array *array) {
    lock(array);
    Block *block = array->viewed;
    bool last = block && !--array->views;
    if (last) array->viewed = NULL;
    unlock(array);
    if (last) block_release(block);
    return block ? NULL : error_new(INVALID_ARGUMENT, "The buffer has no external reference.");
}

bool array_is_viewed(Array *array) {
    lock(array);
    bool viewed = array->views;
    unlock(array);
    return viewed;
}

Error *array_address(Array *array, void **address) {
    lock(array);
    const Block *block = array->block ? array->block : array->viewed;
    if (block) *address = block->data;
    unlock(array);
    return block ? NULL : deleted();
}

size_t type_bytes(const ArrayType *type) {
    size_t bytes = type->element_size;
    bool overflowed = false;
    for (size_t i = 0; i < type->rank; i++) {
        if (!type->dimensions[i]) return 0;
        overflowed |= __builtin_mul_overflow(bytes, (size_t)type->dimensions[i], &bytes);
    }
    return overflowed ? SIZE_MAX : bytes;
}

void type_strides(const ArrayType *type, int64_t *strides) {
    uint64_t step = type->element_size;
    for (size_t i = 0; i < type->rank; i++) {
        size_t axis = type->minor_to_major ? (size_t)type->minor_to_major[i] : type->rank - 1 - i;
        strides[axis] = (int64_t)step;
        step *= type->dimensions[axis];
    }
}
