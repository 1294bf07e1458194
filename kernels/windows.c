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
VECTOR(SingleBits, int32, 8 * WIDTH);

// NaN stays. Of two zeros the later one does, as in numpy on x86.
INLINE Singles larger(Singles a, Singles b) {
    SingleBits stays = (a > b) | (a != a);
    return (Singles)(((SingleBits)a & stays) | ((SingleBits)b & ~stays));
}

WINDOW_HEAD(window_largest_float32) {
    for (int64_t i = 0; i < n; i += SIDE_BY_SIDE * WIDTH) {
        Singles peaks[SIDE_BY_SIDE / 2], next;
        for (int j = 0; j < SIDE_BY_SIDE / 2; j++) peaks[j] = (float32)start - (Singles){0};
        for (int64_t tap = 0; tap < count; tap++)
            for (int j = 0; j < SIDE_BY_SIDE / 2; j++) {
                memcpy(&next, (const float32 *)x + taps[tap] + i + j * 2 * WIDTH, sizeof next);
                peaks[j] = larger(peaks[j], next);
            }
        for (int j = 0; j < SIDE_BY_SIDE / 2; j++) ((Singles *)out)[i / (2 * WIDTH) + j] = peaks[j];
    }
}

TABLE(windows,
      ENTRY(window_weighted_float64) ENTRY(window_sum_float64) ENTRY(window_largest_float32))
