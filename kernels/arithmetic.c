// The exact class: arithmetic, comparisons and selection. 16-bit floats come here as float32,
// which is wide enough that rounding twice changes nothing.
#include "loops.h"

// A NaN input stays, a NaN bound is no bound, and the upper bound wins.
#define CLIP(x, low, high) SMALLER(high, LARGER(low, x))

#define ORDERED(X, T)                                \
    X(BINARY, equal_##T, boolean, T, a == b)         \
    X(BINARY, less_##T, boolean, T, a < b)           \
    X(BINARY, less_or_equal_##T, boolean, T, a <= b) \
    X(TERNARY, clip_##T, T, T, CLIP(a, b, c))        \
    X(UNARY, relu_##T, T, T, a <= 0 ? 0 : a)

#define FLOAT(X, T, root)                         \
    ORDERED(X, T)                                 \
    X(BINARY, add_##T, T, T, a + b)               \
    X(BINARY, subtract_##T, T, T, a - b)          \
    X(BINARY, multiply_##T, T, T, TIMES(a, b))    \
    X(BINARY, divide_##T, T, T, a / b)            \
    X(BINARY, max_##T, T, T, maximum_##T(a, b))   \
    X(BINARY, min_##T, T, T, minimum_##T(a, b))   \
    X(BINARY, prelu_##T, T, T, a < 0 ? b * a : a) \
    X(UNARY, rank_##T, int64, T, rank_of_##T(a))  \
    X(UNARY, negate_##T, T, T, -a)                \
    X(UNARY, absolute_##T, T, T, fabs(a))         \
    X(UNARY, sqrt_##T, T, T, root(a))

// Arithmetic runs in the unsigned type U, where it wraps.
#define INTEGER(X, T, U, quotient)                   \
    ORDERED(X, T)                                    \
    X(BINARY, add_##T, T, T, (U)a + (U)b)            \
    X(BINARY, subtract_##T, T, T, (U)a - (U)b)       \
    X(BINARY, multiply_##T, T, T, TIMES((U)a, (U)b)) \
    X(BINARY, divide_##T, T, T, quotient)            \
    X(BINARY, max_##T, T, T, LARGER(a, b))           \
    X(BINARY, min_##T, T, T, SMALLER(a, b))

// Division by 0 gives 0, and the lowest value over -1 wraps: the CPU would trap on both.
#define SIGNED(X, T, U) INTEGER(X, T, U, b == 0 ? 0 : b == -1 ? -(U)a : (U)(a / b))
#define UNSIGNED(X, T, U) INTEGER(X, T, U, b == 0 ? 0 : a / b)

#define WHERE(X, bits) X(TERNARY, where_##bits, uint##bits, boolean, a ? b : c)

// An integer in the order of TopK: the two zeros are equal, and NaN is the largest.
#define RANK(T, Bits, top)                                             \
    INLINE Bits rank_of_##T(T x) {                                     \
        Bits size = (Bits)(bits_of_##T(x) & top);                      \
        return x != x ? top : (Bits)bits_of_##T(x) < 0 ? -size : size; \
    }
RANK(float32, int32, INT32_MAX)
RANK(float64, int64, INT64_MAX)

#define LOOPS(X)                \
    FLOAT(X, float32, sqrtf)    \
    FLOAT(X, float64, sqrt)     \
    SIGNED(X, int8, uint32)     \
    SIGNED(X, int16, uint32)    \
    SIGNED(X, int32, uint32)    \
    SIGNED(X, int64, uint64)    \
    UNSIGNED(X, uint8, uint32)  \
    UNSIGNED(X, uint16, uint32) \
    UNSIGNED(X, uint32, uint32) \
    UNSIGNED(X, uint64, uint64) \
    WHERE(X, 8)                 \
    WHERE(X, 16)                \
    WHERE(X, 32)                \
    WHERE(X, 64)

LOOPS(DEFINE_LOOP)
TABLE(arithmetic, LOOPS(LIST_LOOP))
