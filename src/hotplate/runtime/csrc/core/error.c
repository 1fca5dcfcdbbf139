#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/system.h"

Error *error_new(ErrorCode code, const char *format, ...) {
    va_list measured, written;
    va_start(measured, format);
    va_copy(written, measured);
    size_t size = (size_t)vsnprintf(NULL, 0, format, measured) + 1;
    Error *error = new_record(sizeof(Error) + size);
    error->code = code;
    vsnprintf(error->message, size, format, written);
    va_end(written);
    va_end(measured);
    return error;
}

Error *error_copy(const Error *error) {
    return error ? error_new(error->code, "%s", error->message) : NULL;
}

void error_free(Error *error) {
    free(error);
}

Error *error_first(Error *earlier, Error *later) {
    if (!earlier) return later;
    error_free(later);
    return earlier;
}

const char *error_code_name(ErrorCode code) {
    switch (code) {
        case CANCELLED: return "CANCELLED";
        case INVALID_ARGUMENT: return "INVALID_ARGUMENT";
        case RESOURCE_EXHAUSTED: return "RESOURCE_EXHAUSTED";
        case FAILED_PRECONDITION: return "FAILED_PRECONDITION";
        case ABORTED: return "ABORTED";
        case UNIMPLEMENTED: return "UNIMPLEMENTED";
        default: return "INTERNAL";
    }
}
