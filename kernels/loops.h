// What the families of loops share. Each family is built once for each CPU level.
//
// The source names no vector width. It is scalar C without branches, which the compiler may
// vectorise only in ways that keep every result, so all widths give the same bits.
#pragma once

#include <math.h>

#include "common.h"

#define INLINE static inline __attribute__((always_inline))
#define MAYBE_UNUSED __attribute__((unused))

// Types go by their numpy names, from which Python spells a function's name.
typedef float float32;
typedef double float64;
typedef uint16_t float16, bfloat16;
typedef uint8_t boolean;
typedef int8_t int8;
typedef int16_t int16;
typedef int32_t int32;
typedef int64_t int64;
typedef uint8_t uint8;
typedef uint16_t uint16;
typedef uint32_t uint32;
typedef uint64_t uint64;

// A family is a list of X(arity, name, output type, input types, expression of a, b and c).
// Expanded with DEFINE_LOOP it gives the code, and with LIST_LOOP the table.
#define DEFINE_LOOP(arity, ...) arity(__VA_ARGS__)
#define LIST_LOOP(arity, name, ...) ENTRY(name)

#define UNARY(name, Out, A, expression) LOOP(name, Out, READ(A, a), expression)
#define BINARY(name, Out, T, expression) LOOP(name, Out, READ(T, a) READ(T, b), expression)
#define TERNARY(name, T, A, expression) LOOP(name, T, READ(A, a) READ(T, b) READ(T, c), expression)

#define READ(T, x) T x = ((const T *)x##s)[i];
#define LOOP_HEAD(name)                                                               \
    static void name(void *restrict out, const void *as, MAYBE_UNUSED const void *bs, \
                     MAYBE_UNUSED const void *cs, int64_t n)
// The mask tells the compiler that there is no tail to write scalar code for.
#define LOOP(name, Out, reads, expression)           \
    LOOP_HEAD(name) {                                \
        for (int64_t i = 0; i < (n & -GROUP); i++) { \
            Out *ys = out;                           \
            reads ys[i] = (Out)(expression);         \
        }                                            \
    }

#define ENTRY(name) {#name, (Function)name},
#define JOIN(a, b) a##_##b
#define AT_LEVEL(family, level) JOIN(family, level)
#define TABLE(family, ...) const Entry AT_LEVEL(family, LEVEL)[] = {__VA_ARGS__{NULL, NULL}};

#define BIT_CAST(name, To, From)  \
    INLINE To name(From x) {      \
        To y;                     \
        memcpy(&y, &x, sizeof y); \
        return y;                 \
    }
BIT_CAST(bits_of_float32, uint32, float32)
BIT_CAST(bits_of_float64, uint64, float64)
BIT_CAST(float32_of_bits, float32, uint32)
BIT_CAST(float64_of_bits, float64, uint64)

// `condition ? a : b`, by masks. Where it sees a branch with a constant side, gcc splits the code
// that follows into cases, and then vectorises all of them.
#define SELECT(T, Bits)                                                         \
    INLINE T select_##T(bool condition, T a, T b) {                             \
        Bits mask = -(Bits)condition;                                           \
        return T##_of_bits((bits_of_##T(a) & mask) | (bits_of_##T(b) & ~mask)); \
    }
SELECT(float32, uint32)
SELECT(float64, uint64)
#define CHOOSE(condition, a, b) \
    _Generic((b), float32: select_float32, float64: select_float64)(condition, a, b)

// NaN stays.
#define AT_LEAST(x, low) CHOOSE((x) < (low), low, x)
#define AT_MOST(x, high) CHOOSE((x) > (high), high, x)
#define CLAMP(x, low, high) AT_MOST(AT_LEAST(x, low), high)

// Each gives `b` if either is NaN or they are equal, as the x86 instructions do.
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))

// IEEE 754's maximum and minimum: NaN propagates, and -0 is below +0. The two orders of the
// operands differ only for zeros and NaN, and a NaN stays one when more of its bits are set.
#define EXTREMES(T, Bits)                                                            \
    INLINE T minimum_##T(T a, T b) {                                                 \
        return T##_of_bits(bits_of_##T(SMALLER(a, b)) | bits_of_##T(SMALLER(b, a))); \
    }                                                                                \
    INLINE T maximum_##T(T a, T b) {                                                 \
        Bits one = bits_of_##T(LARGER(a, b)), other = bits_of_##T(LARGER(b, a));     \
        return T##_of_bits((one | other) ^ ((one ^ other) & bits_of_##T(-(T)0)));    \
    }
EXTREMES(float32, uint32)
EXTREMES(float64, uint64)

// Declares `T name`: `combine` over `term`, an expression of `i`, for each `i` below `n`. The order
// is fixed by LANES, and not by the vector width, so a sum is the same on every level.
enum { LANES = 32 };
#define FOLD(T, name, identity, combine, n, term)                                 \
    T name;                                                                       \
    {                                                                             \
        T lanes[LANES];                                                           \
        int64_t whole = (n) & -LANES;                                             \
        for (int j = 0; j < LANES; j++) lanes[j] = identity;                      \
        for (int64_t base = 0; base < whole; base += LANES)                       \
            FOLD_LANES(T, combine, LANES, base, term)                             \
        FOLD_LANES(T, combine, (n) - whole, whole, term)                          \
        FOLD_LANES(T, combine, 16, 16, lanes[i])                                  \
        FOLD_LANES(T, combine, 8, 8, lanes[i])                                    \
        FOLD_LANES(T, combine, 4, 4, lanes[i])                                    \
        name = combine(combine(lanes[0], lanes[2]), combine(lanes[1], lanes[3])); \
    }
#define FOLD_LANES(T, combine, count, base, term) \
    for (int64_t j = 0; j < (count); j++) {       \
        int64_t i = (base) + j;                   \
        T next = (term), lane = lanes[j];         \
        lanes[j] = combine(lane, next);           \
    }
#define PLUS(a, b) ((a) + (b))
#define TIMES(a, b) ((a) * (b))
