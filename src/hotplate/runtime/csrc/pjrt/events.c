// Errors and events.
#include "pjrt/pjrt.h"

#include "core/system.h"

static void error_destroy(Query *query) {
    error_free(query->subject);
}

static void error_message(Query *query) {
    answer_text(query, ((Error *)query->subject)->message);
}

static Error *error_code(Query *query) {
    query->number = ((Error *)query->subject)->code;
    return NULL;
}

struct Readiness {
    Error *error;
    Device *device;  // whose main stream must reach `event`, if any
    Event *event;
};

Readiness READY;

static void readiness_free(Readiness *readiness) {
    if (!readiness || readiness == &READY) return;
    Device *device = readiness->device;
    if (readiness->event) device->driver->destroy_event(device->self, readiness->event);
    if (device) device_release(device);
    error_free(readiness->error);
    free(readiness);
}

Error *readiness_of(Array *array, Readiness **result) {
    Device *device = array->device;
    Error *error = array->block
                       ? error_copy(array->error)
                       : error_new(INVALID_ARGUMENT, "Buffer has been deleted or donated.");
    *result = &READY;
    if (!error && device->driver->is_host) return NULL;
    Readiness *readiness = *result = copy_record(&(Readiness){.error = error}, sizeof(Readiness));
    if (error) return NULL;
    readiness->device = device_hold(device);
    error = device->driver->create_event(device->self, &readiness->event);
    if (!error) error = device->driver->record(device->self, NULL, readiness->event);
    if (error) readiness_free(readiness);
    return error;
}

static Error *event_destroy(Query *query) {
    readiness_free(query->subject);
    return NULL;
}

static Error *event_is_ready(Query *query) {
    const Readiness *readiness = query->subject;
    const Device *device = readiness->device;
    query->flag = true;
    return device ? device->driver->query(device->self, readiness->event, &query->flag) : NULL;
}

static Error *outcome(const Readiness *readiness) {
    const Device *device = readiness->device;
    return device ? device->driver->synchronize(device->self, NULL) : error_copy(readiness->error);
}

static Error *event_await(Query *query) {
    return outcome(query->subject);
}

typedef struct {
    RECORD_HEADER;
    Readiness *readiness;
    void (*callback)(Error *error, void *argument);
    void *argument;
} OnReady;

static Error *event_on_ready(OnReady *record) {
    record->callback(outcome(record->readiness), record->argument);
    return NULL;
}

const Entry EVENT_ENTRIES[] = {
    {0, error_destroy},  {1, error_message},
    {2, error_code},     {132, do_nothing},
    {5, event_destroy},  {6, event_is_ready},
    {7, event_await},    {8, event_await},
    {9, event_on_ready}, {0},
};
