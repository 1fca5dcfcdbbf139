// Buffers. A buffer is an Array whose owner is its ClientDevice.
#include "pjrt/pjrt.h"

#include "core/system.h"

// By PJRT's number for the type. A type narrower than a byte takes a whole one.
static const uint8_t ELEMENT_SIZES[] = {0,  1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2, 8,
                                        16, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1};

typedef struct {
    RECORD_HEADER;
    struct {
        RECORD_HEADER;
        const int64_t *numbers;  // dimensions from minor to major, or strides in bytes
        size_t count;
        const void *tile_dimensions, *tile_ranks;
        size_t tile_count;
    } order;
    enum { ORDERED, STRIDED } kind;
} Layout;

static Error *order_of(const Layout *layout, size_t rank, const int64_t **minor_to_major) {
    *minor_to_major = NULL;
    if (!layout) return NULL;
    if (layout->kind != ORDERED || layout->order.tile_count) {
        return error_new(UNIMPLEMENTED, "hotplate has no tiled or strided layouts.");
    }
    const int64_t *order = *minor_to_major = layout->order.numbers;
    bool valid = layout->order.count == rank;
    for (size_t i = 0; valid && i < rank; i++) {
        valid = (size_t)order[i] < rank;
        for (size_t j = 0; j < i; j++) valid &= order[j] != order[i];
    }
    return valid ? NULL : error_new(INVALID_ARGUMENT, "A layout must name each dimension once.");
}

static Error *allocator_of(const Memory *memory, Allocator **allocator) {
    Device *device = memory->device->core;
    *allocator = device ? &device->allocators[memory->space] : NULL;
    return device ? NULL : error_new(INVALID_ARGUMENT, "%s is not addressable.", memory->text);
}

typedef struct {
    RECORD_HEADER;
    Client *client;
    const void *data;
    int element_type;
    const int64_t *dimensions;
    size_t rank;
    const int64_t *strides;
    size_t stride_count;
    int semantics;  // ignored: the data is always copied, since its owner may change it
    ClientDevice *device;
    Memory *memory;
    Layout *layout;
    Readiness *done;
    Array *array;
} FromHost;

static Error *buffer_from_host(FromHost *record) {
    if ((size_t)record->element_type >= COUNT_OF(ELEMENT_SIZES)) {
        return error_new(UNIMPLEMENTED, "hotplate has no 1-bit integers or 6-bit floats.");
    }
    ArrayType type = {record->element_type, ELEMENT_SIZES[record->element_type], record->rank,
                      record->dimensions, NULL};
    TRY(order_of(record->layout, type.rank, &type.minor_to_major));
    Memory *memory = record->memory ? record->memory : &record->device->memories[SPACE_DEVICE];
    Allocator *allocator;
    TRY(allocator_of(memory, &allocator));
    const int64_t *strides = record->stride_count ? record->strides : NULL;
    TRY(array_from_host(allocator, &type, record->data, strides, &record->array));
    record->array->owner = memory->device;
    record->done = &READY;
    return NULL;
}

typedef struct {
    RECORD_HEADER;
    Array *array;
    Layout *layout;
    void *data;  // NULL asks for the size
    size_t size;
    Readiness *done;
} ToHost;

static Error *buffer_to_host(ToHost *record) {
    ArrayType type = record->array->type;
    if (!record->data) {
        record->size = type_bytes(&type);
        record->done = NULL;
        return NULL;
    }
    if (record->size < type_bytes(&type)) {
        return error_new(INVALID_ARGUMENT, "The destination is too small for the buffer.");
    }
    if (record->layout) TRY(order_of(record->layout, type.rank, &type.minor_to_major));
    int64_t *strides = NEW(int64_t, type.rank);
    type_strides(&type, strides);
    Error *error = array_to_host(record->array, record->data, strides);
    free(strides);
    record->done = &READY;
    return error;
}

typedef struct {
    RECORD_HEADER;
    Array *array;
    void *destination;
    Array *copy;
} Copy;

static Error *copy_to(Copy *record, Memory *memory) {
    Allocator *allocator;
    TRY(allocator_of(memory, &allocator));
    TRY(array_copy(record->array, allocator, &record->copy));
    record->copy->owner = memory->device;
    return NULL;
}

static Error *buffer_copy_to_memory(Copy *record) {
    return copy_to(record, record->destination);
}

static Error *buffer_copy_to_device(Copy *record) {
    return copy_to(record, &((ClientDevice *)record->destination)->memories[SPACE_DEVICE]);
}

static Array *array_of(const Query *query) {
    return query->subject;
}

static Error *buffer_destroy(Query *query) {
    array_destroy(array_of(query));
    return NULL;
}

static Error *buffer_element_type(Query *query) {
    query->number = array_of(query)->type.element_type;
    return NULL;
}

static Error *buffer_dimensions(Query *query) {
    return answer_items(query, array_of(query)->type.dimensions, array_of(query)->type.rank);
}

static Error *buffer_size(Query *query) {
    query->size = type_bytes(&array_of(query)->type);
    return NULL;
}

static Error *buffer_device(Query *query) {
    query->handle = array_of(query)->owner;
    return NULL;
}

static Error *buffer_memory(Query *query) {
    query->handle = &((ClientDevice *)array_of(query)->owner)->memories[array_of(query)->space];
    return NULL;
}

static Error *buffer_delete(Query *query) {
    array_delete(array_of(query));
    return NULL;
}

static Error *buffer_is_deleted(Query *query) {
    query->flag = !array_of(query)->block;
    return NULL;
}

static Error *buffer_is_on_cpu(Query *query) {
    query->flag = array_of(query)->device->driver->is_host;
    return NULL;
}

static Error *buffer_ready_event(Query *query) {
    return readiness_of(array_of(query), (Readiness **)&query->handle);
}

static Error *buffer_address(Query *query) {
    return array_address(array_of(query), &query->handle);
}

static Error *buffer_add_view(Query *query) {
    return array_add_view(array_of(query));
}

static Error *buffer_remove_view(Query *query) {
    return array_remove_view(array_of(query));
}

const Entry BUFFER_ENTRIES[] = {
    {22, buffer_from_host},
    {58, buffer_destroy},
    {59, buffer_element_type},
    {60, buffer_dimensions},
    {61, buffer_dimensions},
    {62, answer_nothing},  // no dimension is dynamic
    {64, buffer_size},
    {65, buffer_device},
    {66, buffer_memory},
    {67, buffer_delete},
    {68, buffer_is_deleted},
    {69, buffer_copy_to_device},
    {70, buffer_to_host},
    {71, buffer_is_on_cpu},
    {72, buffer_ready_event},
    {73, buffer_address},
    {74, buffer_add_view},
    {75, buffer_remove_view},
    {76, buffer_address},
    {92, buffer_copy_to_memory},
    {0},
};
