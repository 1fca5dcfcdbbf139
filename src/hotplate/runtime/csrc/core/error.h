// Failures. A function that can fail returns NULL or an Error, which its caller then owns.
#pragma once

// The canonical status codes, as PJRT numbers them.
typedef enum {
    CANCELLED = 1,
    INVALID_ARGUMENT = 3,
    RESOURCE_EXHAUSTED = 8,
    FAILED_PRECONDITION = 9,
    ABORTED = 10,
    UNIMPLEMENTED = 12,
    INTERNAL = 13,
} ErrorCode;

typedef struct Error {
    const void *methods;  // PJRT reserves this word, and lets it be NULL
    ErrorCode code;
    char message[];
} Error;

Error *error_new(ErrorCode code, const char *format, ...)
    __attribute__((format(printf, 2, 3), returns_nonnull));
Error *error_copy(const Error *error);
void error_free(Error *error);
const char *error_code_name(ErrorCode code);

// Keeps the earlier of two errors, either of which may be NULL, and frees the other.
Error *error_first(Error *earlier, Error *later);

#define TRY(call)                    \
    do {                             \
        Error *failure = (call);     \
        if (failure) return failure; \
    } while (0)
