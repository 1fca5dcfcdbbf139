/* The machine under a rehosted AMD kernel: lanes, waves, memory checks and the intrinsics.
 *
 * A lane is a fiber. It runs until it needs another lane's value or reaches a barrier. A whole
 * wave runs to the barrier before the next begins, so a missing barrier gives a wrong answer. */
#undef _FORTIFY_SOURCE /* It objects to a longjmp between stacks. */
#define _GNU_SOURCE
#include <math.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "../arena.h"

enum { WAVE = 64, MAX_LANES = 1024, STACK_BYTES = 1 << 20, MAX_SHARED = 160 << 10 };

typedef union {
    uint8_t u8[128];
    int8_t i8[128];
    uint16_t u16[64];
    _Float16 f16[64];
    uint32_t u32[32];
    int32_t i32[32];
    float f32[32];
    uint64_t u64[16];
    double f64[16];
} Slot;

typedef struct {
    jmp_buf resume;
    enum { READY, EXCHANGING, AT_BARRIER, DONE } state;
    bool started;
    const void *site;
    Slot offered[2];
} Lane;

static Lane lanes[MAX_LANES];
static int current, block[3], grid[3];
static jmp_buf scheduler, failure;
static void (*kernel)(const void *);
static const void *kernel_arguments;
static Arena *arena;
static _Alignas(128) char shared[MAX_SHARED];
static uint64_t shared_base, shared_bytes;
static char fault[96];

/* What each lane of the wave offered in the exchange under way, and which lanes took part. */
static Slot offers[WAVE][2];
static uint64_t present;

static _Noreturn void fail(const char *what, uint64_t number) {
    snprintf(fault, sizeof fault, "%s %#lx", what, number);
    _longjmp(failure, 1);
}

static void yield(int state) {
    lanes[current].state = state;
    if (!_setjmp(lanes[current].resume)) _longjmp(scheduler, 1);
}

static void lane_main(void) {
    for (;;) {
        kernel(kernel_arguments);
        yield(DONE);
    }
}

static void resume(int number) {
    static char *stacks[MAX_LANES];
    current = number;
    if (_setjmp(scheduler)) return;
    if (lanes[number].started) _longjmp(lanes[number].resume, 1);
    lanes[number].started = true;
    if (!stacks[number]) stacks[number] = malloc(STACK_BYTES);
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[number], .ss_size = STACK_BYTES};
    makecontext(&context, lane_main, 0);
    setcontext(&context);
}

/* Runs a wave until each lane is at a barrier or done. Divergent exchanges go in code order. */
static void run_wave(int first) {
    Lane *wave = lanes + first;
    for (;;) {
        const void *site = NULL;
        for (int n = 0; n < WAVE; n++) {
            if (wave[n].state == READY) resume(first + n);
            if (wave[n].state == EXCHANGING && (!site || wave[n].site < site)) site = wave[n].site;
        }
        if (!site) return;
        present = 0;
        for (int n = 0; n < WAVE; n++) {
            if (wave[n].state != EXCHANGING || wave[n].site != site) continue;
            memcpy(offers[n], wave[n].offered, sizeof offers[n]);
            present |= 1ull << n;
            wave[n].state = READY;
        }
    }
}

static void run_block(int threads) {
    memset(shared, 0xFF, shared_bytes);
    for (int n = 0; n < threads; n++) lanes[n].state = READY;
    for (bool waiting = true; waiting;) {
        for (int first = 0; first < threads; first += WAVE) run_wave(first);
        waiting = false;
        for (int n = 0; n < threads; n++)
            if (lanes[n].state == AT_BARRIER) lanes[n].state = READY, waiting = true;
    }
}

/* Returns NULL, or what went wrong. */
const char *run_grid(void (*entry)(const void *), const void *arguments, const int extents[3],
                     int threads, int base, int bytes, Arena *memory) {
    kernel = entry, kernel_arguments = arguments, arena = memory;
    shared_base = base, shared_bytes = bytes;
    memcpy(grid, extents, sizeof grid);
    if (_setjmp(failure)) {
        memset(lanes, 0, sizeof lanes);
        return fault;
    }
    /* Backwards, since nothing may rely on the order of blocks. */
    for (block[2] = grid[2] - 1; block[2] >= 0; block[2]--)
        for (block[1] = grid[1] - 1; block[1] >= 0; block[1]--)
            for (block[0] = grid[0] - 1; block[0] >= 0; block[0]--) run_block(threads);
    return NULL;
}

void *access_global(uint64_t address, uint64_t size, uint64_t alignment) {
    void *place = arena_resolve(arena, address, size);
    if (!place) fail("global access out of bounds at", address);
    if (address % alignment) fail("misaligned global access at", address);
    return place;
}

void *access_shared(uint64_t address, uint64_t size, uint64_t alignment) {
    uint64_t offset = (uint32_t)(address - shared_base);
    if (offset + size > shared_bytes) fail("shared access out of bounds at", offset);
    if (offset % alignment) fail("misaligned shared access at", offset);
    return shared + offset;
}

/* `size` is the result's. `variant` describes a matrix instruction. */
#define INTRINSIC(name) \
    void amdgcn_##name(Slot *out, Slot *in, int64_t size, uint64_t variant, const void *site)
#define LANE (current % WAVE)

INTRINSIC(workitem_id_x) {
    out->u32[0] = current;
}
INTRINSIC(workgroup_id_x) {
    out->u32[0] = block[0];
}
INTRINSIC(workgroup_id_y) {
    out->u32[0] = block[1];
}
INTRINSIC(workgroup_id_z) {
    out->u32[0] = block[2];
}
INTRINSIC(s_barrier) {
    yield(AT_BARRIER);
}
INTRINSIC(s_waitcnt) {}
INTRINSIC(s_setprio) {}
INTRINSIC(sched) {}
INTRINSIC(iglp) {}

/* Between lanes. */

static void exchange(const Slot *values, int count, const void *site) {
    memcpy(lanes[current].offered, values, count * sizeof *values);
    lanes[current].site = site;
    yield(EXCHANGING);
}

static void read_lane(Slot *out, const Slot *value, int lane, const void *site) {
    exchange(value, 1, site);
    out->u64[0] = offers[lane % WAVE][0].u64[0];
}

INTRINSIC(wave_barrier) {
    exchange(in, 0, site);
}
INTRINSIC(readlane) {
    read_lane(out, in, in[1].u32[0], site);
}
INTRINSIC(ds_bpermute) {
    read_lane(out, in + 1, in[0].u32[0] / 4, site);
}

INTRINSIC(readfirstlane) {
    exchange(in, 1, site);
    *out = offers[__builtin_ctzll(present)][0];
}

INTRINSIC(ds_permute) {
    exchange(in, 2, site);
    out->u32[0] = 0;
    for (int n = 0; n < WAVE; n++)
        if (present >> n & 1 && offers[n][0].u32[0] / 4 % WAVE == LANE) *out = offers[n][1];
}

INTRINSIC(ds_swizzle) {
    int pattern = in[1].u32[0], lane = LANE;
    int other = pattern & 0x8000
                    ? (lane & ~3) | (pattern >> 2 * (lane & 3) & 3)
                    : (lane & 32) | (((lane & pattern) | pattern >> 5) ^ pattern >> 10) % 32;
    read_lane(out, in, other, site);
}

INTRINSIC(ballot) {
    exchange(in, 1, site);
    out->u64[0] = 0;
    for (int n = 0; n < WAVE; n++) out->u64[0] |= (present >> n & offers[n][0].u8[0] & 1) << n;
}

static uint32_t count_below(uint64_t mask) {
    return __builtin_popcountll(mask & ((1ull << LANE) - 1));
}
INTRINSIC(mbcnt_lo) {
    out->u32[0] = in[1].u32[0] + count_below(in[0].u32[0]);
}
INTRINSIC(mbcnt_hi) {
    out->u32[0] = in[1].u32[0] + count_below((uint64_t)in[0].u32[0] << 32);
}

/* The lane that a DPP control word reads, or -1. */
static int dpp_source(int control, int lane) {
    int row = lane & ~15, column = lane & 15, by = control & 15;
    if (control < 0x100) return (lane & ~3) | (control >> 2 * (lane & 3) & 3);
    if (control < 0x110) return column + by < 16 ? lane + by : -1;
    if (control < 0x120) return column >= by ? lane - by : -1;
    if (control < 0x130) return row | ((column - by) & 15);
    switch (control) {
        case 0x130: return lane < WAVE - 1 ? lane + 1 : -1;
        case 0x134: return (lane + 1) % WAVE;
        case 0x138: return lane - 1;
        case 0x13C: return (lane + WAVE - 1) % WAVE;
        case 0x140: return lane ^ 15;
        case 0x141: return lane ^ 7;
        case 0x142: return row - 1;
        case 0x143: return lane >= 32 ? 31 : -1;
    }
    fail("unknown DPP control", control);
}

INTRINSIC(update_dpp) {
    exchange(in + 1, 1, site);
    int lane = LANE, other = dpp_source(in[2].u32[0], lane);
    bool enabled = in[3].u32[0] >> lane / 16 & in[4].u32[0] >> lane / 4 % 4 & 1;
    if (enabled && other >= 0 && present >> other & 1)
        out->u64[0] = offers[other][0].u64[0];
    else
        out->u64[0] = enabled && in[5].u8[0] & 1 ? 0 : in[0].u64[0];
}

/* Matrix cores. */

enum Element { F16, BF16, F32, XF32, F64, I8, FP8, BF8 };

static float float_of_bits(uint32_t bits) {
    return (Slot){.u32 = {bits}}.f32[0];
}

/* The FNUZ formats of gfx942. */
static float float_of_byte(uint8_t byte, int mantissa_bits) {
    int exponent = (byte & 127) >> mantissa_bits, mantissa = byte & ((1 << mantissa_bits) - 1);
    int scale = (exponent ? exponent : 1) - (1 << (6 - mantissa_bits)) - mantissa_bits;
    float magnitude = ldexpf(mantissa + (exponent ? 1 << mantissa_bits : 0), scale);
    return byte == 128 ? NAN : byte & 128 ? -magnitude : magnitude;
}

static double element(const Slot *slot, enum Element type, int n) {
    switch (type) {
        case F16: return slot->f16[n];
        case BF16: return float_of_bits((uint32_t)slot->u16[n] << 16);
        case F32: return slot->f32[n];
        case XF32: return float_of_bits(slot->u32[n] & 0xFFFFE000);
        case F64: return slot->f64[n];
        case I8: return slot->i8[n];
        default: return float_of_byte(slot->u8[n], type == FP8 ? 3 : 2);
    }
}

/* A lane holds a run of one row of A and of one column of B, and groups of four of one column of
 * the result (for f64, every fourth row). */
INTRINSIC(mfma) {
    int side = variant & 255, depth = variant >> 8 & 255, groups = WAVE / side,
        run = depth / groups;
    enum Element a_type = variant >> 16 & 255, b_type = variant >> 24;
    if (side < 16) fail("the simulator lacks the MFMA of side", side);
    static double a[32][32], b[32][32];
    exchange(in, 2, site);
    if (present != ~0ull) fail("MFMA under the mask", present);
    if (LANE == 0)
        for (int n = 0; n < WAVE; n++)
            for (int k = 0; k < run; k++) {
                a[n % side][n / side * run + k] = element(&offers[n][0], a_type, k);
                b[n % side][n / side * run + k] = element(&offers[n][1], b_type, k);
            }
    int column = LANE % side, group = LANE / side;
    for (int n = 0; n < side / groups; n++) {
        int row = a_type == F64 ? 4 * n + group : (n / 4 * groups + group) * 4 + n % 4;
        double sum = 0;
        for (int k = 0; k < depth; k++) sum += a[row][k] * b[column][k];
        if (a_type == F64)
            out->f64[n] = in[2].f64[n] + sum;
        else if (a_type == I8)
            out->u32[n] = in[2].u32[n] + (int32_t)sum;
        else
            out->f32[n] = in[2].f32[n] + sum;
    }
}

/* Buffer instructions. The resource is the address; an offset past 2 GiB stands for a mask. */

static void *buffer_place(const Slot *in, int64_t size) {
    if (in[1].u32[0] >= 0x7FFFFFFE) return NULL;
    return access_global(in[0].u64[0] + in[1].u32[0] + in[2].u32[0], size, size < 4 ? size : 4);
}

INTRINSIC(make_buffer_rsrc) {
    *out = in[0];
}

INTRINSIC(raw_ptr_buffer_load) {
    void *place = buffer_place(in, size);
    place ? memcpy(out, place, size) : memset(out, 0, size);
}

INTRINSIC(raw_ptr_buffer_store) {
    void *place = buffer_place(in + 1, size);
    if (place) memcpy(place, in, size);
}

/* Lanes take turns, so nothing more is needed to make an update atomic. */
#define BUFFER_ATOMIC(name, type, update)                                    \
    INTRINSIC(raw_ptr_buffer_atomic_##name) {                                \
        type *place = buffer_place(in + 1, size);                            \
        for (size_t n = 0; place && n < size / sizeof *place; n++) {         \
            type old = ((type *)out)[n] = place[n], value = ((type *)in)[n]; \
            place[n] = (update);                                             \
        }                                                                    \
    }
#define INTEGER_ATOMIC(name, sign, update)        \
    BUFFER_ATOMIC(name##_i32, sign##32_t, update) \
    BUFFER_ATOMIC(name##_i64, sign##64_t, update)
BUFFER_ATOMIC(fadd_f32, float, old + value)
BUFFER_ATOMIC(fadd_f64, double, old + value)
BUFFER_ATOMIC(fadd_v2f16, _Float16, old + value)
INTEGER_ATOMIC(add, uint, old + value)
INTEGER_ATOMIC(and, uint, old &value)
INTEGER_ATOMIC(or, uint, old | value)
INTEGER_ATOMIC(xor, uint, old ^ value)
INTEGER_ATOMIC(smax, int, old > value ? old : value)
INTEGER_ATOMIC(smin, int, old < value ? old : value)
INTEGER_ATOMIC(umax, uint, old > value ? old : value)
INTEGER_ATOMIC(umin, uint, old < value ? old : value)

/* Within a lane. Approximate instructions are computed exactly. */

#define REAL(name, expression)                          \
    INTRINSIC(name) {                                   \
        double x = size == 8 ? in->f64[0] : in->f32[0]; \
        if (size == 8)                                  \
            out->f64[0] = (expression);                 \
        else                                            \
            out->f32[0] = (expression);                 \
    }
REAL(rcp, 1 / x)
REAL(rsq, 1 / sqrt(x))
REAL(sqrt, sqrt(x))
REAL(exp2, exp2(x))
REAL(log, log2(x))
REAL(fract, isinf(x) ? NAN : x - floor(x))
REAL(frexp_mant, frexp(x, &(int){0}))

/* Bits of 2/pi, 53 at a time, from where the argument's exponent makes them matter. */
INTRINSIC(trig_preop) {
    static const char digits[] =
        "A2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163ABDEBBC561B7246E3A424DD2E006492EEA"
        "09D1921CFE1DEB1CB129A73EE88235F52EBB4484E99C7026B45F7E413991D639835339F49C845F8BBDF9283B"
        "1FF897FFDE05980FEF2F118B5A0A6D1F6D367ECF27CB09B74F463F669E5FEA2D7527BAC7EBE5F17B3D0739F7"
        "8A5292EA6BFB5FB11F8D5D0856033046FC7B6BAB";
    int exponent = in[0].u64[0] >> 52 & 2047;
    int shift = 53 * (in[1].u32[0] & 31) + (exponent > 1077 ? exponent - 1077 : 0);
    uint64_t bits = 0;
    for (int n = shift; n < shift + 53; n++) {
        int digit = n / 4 < (int)sizeof digits - 1 ? digits[n / 4] : '0';
        bits = 2 * bits + ((digit - (digit > '9' ? 'A' - 10 : '0')) >> (3 - n % 4) & 1);
    }
    out->f64[0] = ldexp(bits, -53 - shift + (exponent >= 1968 ? 128 : 0));
}

INTRINSIC(perm) {
    uint64_t pair = (uint64_t)in[0].u32[0] << 32 | in[1].u32[0];
    for (int n = 0; n < 4; n++) {
        int pick = in[2].u8[n];
        out->u8[n] = pick < 8    ? pair >> 8 * pick
                     : pick < 12 ? -(pair >> (16 * (pick - 8) + 15) & 1)
                                 : -(pick > 12);
    }
}

INTRINSIC(sdot4) {
    out->u32[0] = in[2].u32[0];
    for (int n = 0; n < 4; n++) out->u32[0] += in[0].i8[n] * in[1].i8[n];
}

/* LLVM calls this on a host without bf16 instructions, and older C libraries lack it. */
_Float16 __truncsfbf2(float value) {
    uint32_t bits = (Slot){.f32 = {value}}.u32[0];
    uint16_t high = isnan(value) ? bits >> 16 | 64 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return (Slot){.u16 = {high}}.f16[0];
}
