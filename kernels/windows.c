// What a pool or a depthwise convolution makes of its taps, for many windows side by side.
#include "vectors.h"

enum { SIDE_BY_SIDE = 8 };  // vectors

#define WINDOW_HEAD(name)                                                    \
    static void name(void *restrict out, const void *x, const int64_t *taps, \
                     MAYBE_UNUSED const double *weights, int64_t count, double start, int64_t n)

// Products of narrow operands are exact, so all levels give the same bits.
#define WEIGHTED(name, weight)                                                               \
    WINDOW_HEAD(name) {                                                                      \
        for (int64_t i = 0; i < n; i += SIDE_BY_SIDE * WIDTH) {                              \
            Vector sums[SIDE_BY_SIDE];                                                       \
            for (int j = 0; j < SIDE_BY_SIDE; j++) sums[j] = start - (Vector){0};            \
            for (int64_t tap = 0; tap < count; tap++)                                        \
                for (int j = 0; j < SIDE_BY_SIDE; j++) {                                     \
                    const float64 *next = (const float64 *)x + taps[tap] + i + j * WIDTH;    \
                    sums[j] = MULTIPLY_ADD(weight, load_vector(next), sums[j]);              \
                }                                                                            \
            for (int j = 0; j < SIDE_BY_SIDE; j++) ((Vector *)out)[i / WIDTH + j] = sums[j]; \
        }                                                                                    \
    }
WEIGHTED(window_weighted_float64, weights[tap])
WEIGHTED(window_sum_float64, 1.0)

VECTOR(Singles, float32, 8 * WIDTH);
VECTOR(Keys, int32, 8 * WIDTH);

// Between the bits of floats and integers in their order, with -0 below +0. It is its own inverse.
INLINE Keys ordered(Keys x) { return x ^ (x >> 31 & INT32_MAX); }

// A NaN loses its sign, and so is above all else.
INLINE Keys larger(Keys a, Singles x) {
    Keys b = ordered((Keys)x & ~((x != x) & INT32_MIN)), stays = a > b;
    return (a & stays) | (b & ~stays);
}

WINDOW_HEAD(window_largest_float32) {
    for (int64_t i = 0; i < n; i += SIDE_BY_SIDE * WIDTH) {
        Keys peaks[SIDE_BY_SIDE / 2];
        Singles next = (float32)start - (Singles){0};
        for (int j = 0; j < SIDE_BY_SIDE / 2; j++) peaks[j] = ordered((Keys)next);
        for (int64_t tap = 0; tap < count; tap++)
            for (int j = 0; j < SIDE_BY_SIDE / 2; j++) {
                memcpy(&next, (const float32 *)x + taps[tap] + i + j * 2 * WIDTH, sizeof next);
                peaks[j] = larger(peaks[j], next);
            }
        for (int j = 0; j < SIDE_BY_SIDE / 2; j++)
            ((Keys *)out)[i / (2 * WIDTH) + j] = ordered(peaks[j]);
    }
}

TABLE(windows,
      ENTRY(window_weighted_float64) ENTRY(window_sum_float64) ENTRY(window_largest_float32))
