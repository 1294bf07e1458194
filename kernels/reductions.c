// Folds. Sums and products of floats are float64, and those of integers wrap in 64 bits.
#include "loops.h"

#define FOLD_HEAD(name)                                                              \
    static void name(void *restrict results, MAYBE_UNUSED int64_t *restrict indices, \
                     const void *as, int64_t n, int64_t at)

// `term` is an expression of the element `a`, which already has the type of the result.
#define REDUCE(name, T, Result, identity, combine, term)                           \
    INLINE Result name##_term(Result a) { return term; }                           \
    FOLD_HEAD(name##_along) {                                                      \
        Result *y = results;                                                       \
        FOLD(Result, block, identity, combine, n, name##_term(((const T *)as)[i])) \
        *y = at ? combine(*y, block) : block;                                      \
    }                                                                              \
    FOLD_HEAD(name##_across) {                                                     \
        Result *y = results;                                                       \
        for (int64_t i = 0; !at && i < n; i++) y[i] = identity;                    \
        for (int64_t i = 0; i < n; i++) {                                          \
            Result next = name##_term(((const T *)as)[i]), so_far = y[i];          \
            y[i] = combine(so_far, next);                                          \
        }                                                                          \
    }

// The first position of the extreme. NaN is the most extreme, and the two zeros are equal.
#define LOCATE(name, T, extreme, reaches, is_nan)                              \
    FOLD_HEAD(name##_along) {                                                  \
        const T *x = as;                                                       \
        T *best = results, peak;                                               \
        extreme##_along(&peak, NULL, x, n, 0);                                 \
        if (at && (*best reaches peak || is_nan(*best))) return;               \
        int32 first = BLOCK;                                                   \
        for (int32 i = 0; i < (int32)n; i++) {                                 \
            int32 found = ((x[i] == peak) | is_nan(x[i])) ? i : BLOCK;         \
            first = SMALLER(first, found);                                     \
        }                                                                      \
        *best = peak, *indices = at + first;                                   \
    }                                                                          \
    FOLD_HEAD(name##_across) {                                                 \
        const T *x = as;                                                       \
        T *best = results;                                                     \
        for (int64_t i = 0; !at && i < n; i++) best[i] = x[i], indices[i] = 0; \
        for (int64_t i = 0; i < n; i++) {                                      \
            T next = x[i], so_far = best[i];                                   \
            int64_t index = indices[i];                                        \
            bool stays = (so_far reaches next) | is_nan(so_far);               \
            best[i] = stays ? so_far : next, indices[i] = stays ? index : at;  \
        }                                                                      \
    }
#define IS_NAN(a) ((a) != (a))
#define NEVER(a) false

// A product that has lost digits to underflow stays 0, which Python declines.
INLINE float64 guarded_product(float64 a, float64 b) { return fabs(a * b) < 0x1p-1022 ? 0 : a * b; }

#define SUMS(X, T, Result, size, product)                          \
    X(REDUCE, sum_##T, T, Result, -(Result)0, PLUS, a)             \
    X(REDUCE, sum_of_sizes_##T, T, Result, 0, PLUS, size)          \
    X(REDUCE, sum_of_squares_##T, T, Result, 0, PLUS, TIMES(a, a)) \
    X(REDUCE, product_##T, T, Result, 1, product, a)

#define ORDERS(X, T, lowest, highest, max, min, is_nan) \
    X(REDUCE, largest_##T, T, T, lowest, max, a)        \
    X(REDUCE, smallest_##T, T, T, highest, min, a)      \
    X(LOCATE, arg_max_##T, T, largest_##T, >=, is_nan)  \
    X(LOCATE, arg_min_##T, T, smallest_##T, <=, is_nan)

#define FLOAT(X, T)                               \
    SUMS(X, T, float64, fabs(a), guarded_product) \
    ORDERS(X, T, -INFINITY, INFINITY, maximum_##T, minimum_##T, IS_NAN)

#define INTEGER(X, T, lowest, highest)               \
    SUMS(X, T, uint64, (int64)a < 0 ? -a : a, TIMES) \
    ORDERS(X, T, lowest, highest, LARGER, SMALLER, NEVER)

#define FOLDS(X)                            \
    FLOAT(X, float32)                       \
    FLOAT(X, float64)                       \
    INTEGER(X, int32, INT32_MIN, INT32_MAX) \
    INTEGER(X, int64, INT64_MIN, INT64_MAX)

#define LIST_FOLD(kind, name, ...) ENTRY(name##_along) ENTRY(name##_across)

FOLDS(DEFINE_LOOP)
TABLE(reductions, FOLDS(LIST_FOLD))
