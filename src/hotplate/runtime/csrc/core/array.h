// An array as its user holds it: a block with a shape. It may be deleted or donated at any time,
// so whoever reads it first takes a hold on its block.
#pragma once

#include "core/device.h"

typedef struct {
    int element_type;  // as PJRT numbers them
    size_t element_size;
    size_t rank;
    const int64_t *dimensions;
    const int64_t *minor_to_major;  // NULL for row-major
} ArrayType;

typedef struct {
    atomic_flag lock;
    Block *_Atomic block;  // NULL once deleted
    Block *viewed;         // held for as long as there are views
    int views;
    Device *device;
    Space space;
    void *owner;   // for the layer above
    Error *error;  // why it has no value
    ArrayType type;
    int64_t numbers[];
} Array;

// Takes over the caller's hold on the block.
Array *array_new(Block *block, const ArrayType *type);
void array_destroy(Array *array);
void array_delete(Array *array);

Error *array_hold(Array *array, Block **block);
// A view keeps the memory where it is, and unchanged, even after the array is deleted.
Error *array_add_view(Array *array);
Error *array_remove_view(Array *array);
bool array_is_viewed(Array *array);
Error *array_address(Array *array, void **address);

// The bytes of an array, or SIZE_MAX if they overflow.
size_t type_bytes(const ArrayType *type);
// The steps in bytes of a dense array of the type.
void type_strides(const ArrayType *type, int64_t *strides);

// `strides` are those of the host's data, in bytes; NULL is row-major.
Error *array_from_host(Allocator *allocator, const ArrayType *type, const void *data,
                       const int64_t *strides, Array **array);
Error *array_to_host(Array *array, void *data, const int64_t *strides);
Error *array_copy(Array *array, Allocator *allocator, Array **copy);
