// Kernels run with denormals flushed to zero; other code keeps its own mode.
#pragma once

#include <stdint.h>

#if defined(__x86_64__)
#define FLUSH_BITS 0x8040u  // FTZ and DAZ

static inline uint64_t float_mode(void) {
    return __builtin_ia32_stmxcsr();
}

static inline void set_float_mode(uint64_t mode) {
    __builtin_ia32_ldmxcsr((unsigned)mode);
}
#elif defined(__aarch64__)
#define FLUSH_BITS (1u << 24)  // FZ

static inline uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}
#else
#error "hotplate runs on x86-64 and AArch64"
#endif

// Both return the mode to go back to.
static inline uint64_t flush_denormals(void) {
    uint64_t before = float_mode();
    set_float_mode(before | FLUSH_BITS);
    return before;
}

static inline uint64_t keep_denormals(void) {
    uint64_t before = float_mode();
    set_float_mode(before & ~(uint64_t)FLUSH_BITS);
    return before;
}
