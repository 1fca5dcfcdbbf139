// What the runtime needs of the operating system: a clock, sleep and small allocations.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

int64_t now_ns(void);
void sleep_ns(int64_t duration);

// Waits until `*word` is no longer `seen`: spins for `spin_ns`, then sleeps, counted in
// `sleepers`, for at most `sleep_ns` (0 for ever). Returns whether the word changed.
bool await_change(_Atomic uint32_t *word, uint32_t seen, _Atomic uint32_t *sleepers,
                  int64_t spin_ns, int64_t sleep_ns);
// To be called after changing a word, with sequential consistency, that others may await.
void announce_change(_Atomic uint32_t *word, _Atomic uint32_t *sleepers);

// Starts a detached thread that takes no signals. Returns whether it could.
bool start_thread(const char *name, void *(*function)(void *), void *argument);

// Changes in the child of a fork, which has none of the runtime's threads.
int fork_generation(void);

// Zeroed memory for the runtime's own records, which are too small to plan for going without.
void *new_record(size_t bytes);
void *new_aligned_record(size_t bytes);  // to a cache line
void *copy_record(const void *data, size_t bytes);
#define NEW(type, count) ((type *)new_record(sizeof(type) * (count)))

static inline size_t round_up(size_t value, size_t step) {
    return (value + step - 1) / step * step;
}
