// The Layouts and Shardings extensions. A layout's handle is its text, such as {1,0}.
#include "pjrt/pjrt.h"

#include "core/system.h"

enum { LAYOUTS_EXTENSION = 4, SHARDINGS_EXTENSION = 19 };

static char *layout_text(size_t rank, const int64_t *minor_to_major) {
    char *text = NEW(char, 21 * rank + 3), *end = stpcpy(text, "{");
    for (size_t i = 0; i < rank; i++) {
        end += sprintf(end, i ? ",%zu" : "%zu",
                       minor_to_major ? (size_t)minor_to_major[i] : rank - 1 - i);
    }
    *end = '}';
    return text;
}

static Error *layout_destroy(Query *query) {
    free(query->subject);
    return NULL;
}

static Error *layout_serialize(Query *query) {
    return answer_copy(query, query->subject, strlen(query->subject));
}

typedef struct {
    RECORD_HEADER;
    Client *client;
    int element_type;
    const int64_t *dimensions;
    size_t rank;
    char *layout;
} DefaultLayout;

static Error *default_layout(DefaultLayout *record) {
    record->layout = layout_text(record->rank, NULL);
    return NULL;
}

static Error *buffer_layout(Query *query) {
    const ArrayType *type = &((Array *)query->subject)->type;
    query->handle = layout_text(type->rank, type->minor_to_major);
    return NULL;
}

static Error *answer_layouts(ListQuery *query, StringList list) {
    const Strings *layouts = &((Executable *)query->subject)->strings[list];
    query->count = layouts->count;
    query->items = layouts->items;
    return NULL;
}

static Error *result_layouts(ListQuery *query) {
    return answer_layouts(query, RESULT_LAYOUTS);
}

static Error *parameter_layouts(ListQuery *query) {
    return answer_layouts(query, PARAMETER_LAYOUTS);
}

Extension *layouts_extension(Extension *next) {
    static struct {
        Extension base;
        void *functions[7];
    } table = {{sizeof table, LAYOUTS_EXTENSION, NULL},
               {layout_destroy, layout_serialize, default_layout, buffer_layout, default_layout,
                result_layouts, parameter_layouts}};
    table.base.next = next;
    return &table.base;
}

// A program for one device has no shardings. PJRT is told so by a null list, never an empty one.
static Error *answer_shardings(ListQuery *query, StringList list) {
    answer_strings(query, list);
    if (((Executable *)query->subject)->partitions == 1 || !query->count) {
        query->count = 0;
        query->items = query->sizes = NULL;
    }
    return NULL;
}

static Error *parameter_shardings(ListQuery *query) {
    return answer_shardings(query, PARAMETER_SHARDINGS);
}

static Error *result_shardings(ListQuery *query) {
    return answer_shardings(query, RESULT_SHARDINGS);
}

Extension *shardings_extension(Extension *next) {
    static struct {
        Extension base;
        void *functions[2];
    } table = {{sizeof table, SHARDINGS_EXTENSION, NULL}, {parameter_shardings, result_shardings}};
    table.base.next = next;
    return &table.base;
}
