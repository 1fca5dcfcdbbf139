#include <string.h>

#include "core/system.h"
#include "thunks/basic.h"
#include "thunks/collectives.h"
#include "thunks/library.h"

static const struct {
    const char *name;
    ThunkFunction *run;
} KINDS[] = {
    {"kernel", run_kernel},
    {"launch", run_launch},
    {"launches", run_launches},
    {"copy", run_copy},
    {"while", run_while},
    {"conditional", run_conditional},
    {"async-start", run_async_start},
    {"async-done", run_async_done},
    {"exchange", run_exchange},
    {"partition-id", run_partition_id},
    {"fortran", run_fortran},
    {"on-host", run_on_host},
};

ThunkFunction *thunk_kind_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(KINDS); i++) {
        if (!strcmp(KINDS[i].name, name)) return KINDS[i].run;
    }
    return NULL;
}
