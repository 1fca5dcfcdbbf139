// Devices and their memories.
#include "pjrt/pjrt.h"

void client_device_init(ClientDevice *device) {
    snprintf(device->text, sizeof device->text, "HotplateDevice(id=%d)", device->id);
    for (Space space = 0; space < SPACE_COUNT; space++) {
        Memory *memory = device->memory_list[space] = &device->memories[space];
        *memory = (Memory){.device = device, .space = space};
        snprintf(memory->text, sizeof memory->text, "HotplateMemory(device=%d, kind=%s)",
                 device->id, space_name(space));
    }
}

static ClientDevice *device_of(const Query *query) {
    return query->subject;
}

static Error *device_id(Query *query) {
    query->number = device_of(query)->id;
    return NULL;
}

static Error *device_process(Query *query) {
    query->number = device_of(query)->process;
    return NULL;
}

static Error *description_attributes(ListQuery *query) {
    query->count = 0;
    query->items = NULL;
    return NULL;
}

static Error *device_attributes(Query *query) {
    query->owner = NULL;
    query->release = free;
    return answer_nothing(query);
}

static Error *device_kind(Query *query) {
    return answer_text(query, device_of(query)->kind);
}

static Error *device_text(Query *query) {
    return answer_text(query, device_of(query)->text);
}

static Error *device_description(Query *query) {
    query->handle = query->subject;
    return NULL;
}

static Error *device_is_addressable(Query *query) {
    query->flag = device_of(query)->core;
    return NULL;
}

static Error *device_ordinal(Query *query) {
    const Device *core = device_of(query)->core;
    query->number = core ? core->options.ordinal : -1;
    return NULL;
}

static Error *device_memories(Query *query) {
    ClientDevice *device = device_of(query);
    return answer_items(query, device->memory_list, device->core ? SPACE_COUNT : 0);
}

static Error *device_default_memory(Query *query) {
    query->handle = &device_of(query)->memories[SPACE_DEVICE];
    return NULL;
}

typedef struct {
    int64_t value;
    bool is_set;
} Statistic;

typedef struct {
    RECORD_HEADER;
    ClientDevice *device;
    int64_t in_use;
    Statistic peak_in_use, allocations, largest_allocation, limit, reserved, peak_reserved,
        reservable_limit, largest_free, pooled, peak_pooled;
} Statistics;

static void set(Statistic *statistic, int64_t value) {
    statistic->value = value;
    statistic->is_set = true;
}

static Error *not_ours(const ClientDevice *device) {
    return error_new(INVALID_ARGUMENT, "Device %d belongs to another process.", device->id);
}

static Error *device_memory_stats(Statistics *record) {
    if (!record->device->core) return not_ours(record->device);
    MemoryStats stats = allocator_stats(&record->device->core->allocators[SPACE_DEVICE]);
    record->in_use = stats.in_use;
    set(&record->peak_in_use, stats.peak_in_use);
    set(&record->allocations, stats.allocations);
    set(&record->largest_allocation, stats.largest_allocation);
    set(&record->limit, stats.limit);
    set(&record->reserved, 0);
    set(&record->peak_reserved, 0);
    set(&record->largest_free, stats.largest_free);
    set(&record->pooled, stats.pooled);
    set(&record->peak_pooled, stats.peak_pooled);
    record->reservable_limit.is_set = false;
    return NULL;
}

static Error *device_clear_memory_stats(Query *query) {
    ClientDevice *device = device_of(query);
    if (!device->core) return not_ours(device);
    allocator_clear_stats(&device->core->allocators[SPACE_DEVICE]);
    return NULL;
}

static Error *memory_id(Query *query) {
    const Memory *memory = query->subject;
    query->number = memory->device->id * SPACE_COUNT + memory->space;
    return NULL;
}

static Error *memory_kind(Query *query) {
    return answer_text(query, space_name(((Memory *)query->subject)->space));
}

static Error *memory_kind_id(Query *query) {
    query->number = ((Memory *)query->subject)->space;
    return NULL;
}

static Error *memory_text(Query *query) {
    return answer_text(query, ((Memory *)query->subject)->text);
}

static Error *memory_devices(Query *query) {
    return answer_items(query, &((Memory *)query->subject)->device, 1);
}

const Entry DEVICE_ENTRIES[] = {
    {23, device_id},
    {24, device_process},
    {25, description_attributes},
    {26, device_kind},
    {27, device_text},
    {28, device_text},
    {29, device_description},
    {30, device_is_addressable},
    {31, device_ordinal},
    {32, device_memories},
    {33, device_default_memory},
    {34, device_memory_stats},
    {128, device_attributes},
    {135, device_clear_memory_stats},
    {35, memory_id},
    {36, memory_kind},
    {37, memory_text},
    {38, memory_text},
    {39, memory_devices},
    {97, memory_kind_id},
    {0},
};
