// Functions of a whole row: Softmax and the normalisations. Each works in float64 and rounds once.
#include "exponential.h"

// Each function is written once. `single` is a constant that says whether the row is float32.
#define ROW_PARAMETERS                                                   \
    void *restrict out, const void *x, double *restrict work, int64_t n, \
        MAYBE_UNUSED const Norm *norm, MAYBE_UNUSED int64_t row
#define FOR_BOTH_TYPES(name)                                                                      \
    static bool name##_float32(ROW_PARAMETERS) { return name(true, out, x, work, n, norm, row); } \
    static bool name##_float64(ROW_PARAMETERS) { return name(false, out, x, work, n, norm, row); }

INLINE float64 load(bool single, const void *x, int64_t i) {
    return single ? ((const float32 *)x)[i] : ((const float64 *)x)[i];
}

INLINE void store(bool single, void *out, int64_t i, float64 value) {
    if (single) ((float32 *)out)[i] = (float32)value;
    else ((float64 *)out)[i] = value;
}

// May miss a NaN, which reaches the result through the sum in any case.
INLINE float64 peak_of(bool single, const void *x, int64_t n) {
    if (single) {
        FOLD(float32, peak, -INFINITY, LARGER, n, ((const float32 *)x)[i])
        return peak;
    }
    FOLD(float64, peak, -INFINITY, LARGER, n, ((const float64 *)x)[i])
    return peak;
}

// Exponentials run on whole vectors, at any level's width, and not on whole groups.
INLINE int64_t whole_vectors(int64_t n) { return (n + 15) & -16; }

// Two short passes keep the CPU fuller than one long one.
INLINE void exponentials(bool single, const void *x, float64 peak, double *restrict work,
                         int64_t n) {
    for (int64_t i = 0; i < whole_vectors(n); i++)
        work[i] = AT_LEAST(load(single, x, i) - peak, -800.0);
    for (int64_t i = 0; i < whole_vectors(n); i++) work[i] = small_exp(work[i]);
}

// The exponential magnifies the rounding of x - peak, which only a float64 result can show.
INLINE void mend_exponentials(const float64 *x, float64 peak, double *restrict work, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        float64 gap = x[i] - peak, part = gap - x[i];
        float64 lost = (x[i] - (gap - part)) - (peak + part);
        work[i] += work[i] * (lost == lost ? lost : 0);
    }
}

INLINE bool softmax(bool single, ROW_PARAMETERS) {
    float64 peak = peak_of(single, x, n);
    // Two short passes keep the CPU fuller than one long one.
    for (int64_t i = 0; i < whole_vectors(n); i++) {
        float64 gap = load(single, x, i) - peak;
        work[i] = single ? AT_LEAST(gap, -200.0) : gap;
    }
    for (int64_t i = 0; i < whole_vectors(n); i++)
        work[i] = single ? bounded_exp(work[i]) : full_exp(work[i]);
    if (!single) mend_exponentials(x, peak, work, n);
    FOLD(float64, total, 0, PLUS, n, work[i])
    for (int64_t i = 0; i < n; i++)
        store(single, out, i, single ? work[i] * (1 / total) : work[i] / total);
    return true;
}

// A Softmax inside attention, whose scores carry more error than x - peak adds.
static bool attention_weights_float64(ROW_PARAMETERS) {
    float64 peak = peak_of(false, x, n);
    exponentials(false, x, peak, work, n);
    FOLD(float64, total, 0, PLUS, n, work[i])
    for (int64_t i = 0; i < n; i++) store(false, out, i, work[i] * (1 / total));
    return true;
}

// The peak's own term, 1, stays out of the sum, so that a result near 0 keeps its digits.
INLINE bool log_softmax(bool single, ROW_PARAMETERS) {
    float64 peak = peak_of(single, x, n);
    exponentials(single, x, peak, work, n);
    if (!single) mend_exponentials(x, peak, work, n);
    FOLD(float64, ones, 0, PLUS, n, work[i] == 1)
    FOLD(float64, rest, 0, PLUS, n, work[i] == 1 ? 0 : work[i])
    float64 log_total = log1p(ones - 1 + rest);
    if (norm->centres) norm->centres[row] = peak + log_total;
    for (int64_t i = 0; i < n; i++) store(single, out, i, load(single, x, i) - peak - log_total);
    return true;
}

// What scales a sum of squares to a mean of 1. Squares near the ends of the range give NaN, and are
// left to numpy, which rescales them.
INLINE float64 inverse_spread(float64 squares, int64_t n, const Norm *norm, int64_t row) {
    float64 variance = squares / (float64)n + norm->epsilon, inverse = 1 / sqrt(variance);
    if (norm->inverses) norm->inverses[row] = inverse;
    return variance > 0x1p-800 && variance < 0x1p800 ? inverse : NAN;
}

// Measured from the first element, so that a large offset costs the deviations no digits.
INLINE bool layer_norm(bool single, ROW_PARAMETERS) {
    float64 origin = load(single, x, 0);
    FOLD(float64, total, 0, PLUS, n, work[i] = load(single, x, i) - origin)
    float64 centre = total / (float64)n;
    if (norm->centres) norm->centres[row] = origin + centre;
    FOLD(float64, squares, 0, PLUS, n, (work[i] - centre) * (work[i] - centre))
    float64 inverse = inverse_spread(squares, n, norm, row);
    const float64 *scale = norm->scale, *bias = norm->bias;
    if (norm->places)
        for (int64_t at = norm->places[row], first = 0; first < n; at++, first += norm->span)
            for (int64_t i = first, end = first + norm->span; i < end; i++)
                store(single, out, i, (work[i] - centre) * inverse * scale[at] + bias[at]);
    else if (bias)
        for (int64_t i = 0; i < n; i++)
            store(single, out, i, (work[i] - centre) * inverse * scale[i] + bias[i]);
    else
        for (int64_t i = 0; i < n; i++)
            store(single, out, i, (work[i] - centre) * inverse * scale[i]);
    return inverse == inverse;
}

INLINE bool rms_norm(bool single, ROW_PARAMETERS) {
    (void)work;
    FOLD(float64, squares, 0, PLUS, n, load(single, x, i) * load(single, x, i))
    float64 inverse = inverse_spread(squares, n, norm, row);
    const float64 *scale = norm->scale;
    for (int64_t i = 0; i < n; i++) store(single, out, i, load(single, x, i) * inverse * scale[i]);
    return inverse == inverse;
}

// Turns pairs of elements that are `gap` apart. The scales are cosines, and the biases sines.
INLINE bool rotate(bool single, int64_t step, int64_t gap, ROW_PARAMETERS) {
    (void)work;
    const float64 *cos = norm->scale + norm->places[row], *sin = norm->bias + norm->places[row];
    // Where it sees a subtraction, gcc 12 fuses it with a product although it is told not to.
    const volatile float64 hidden = -1;
    float64 minus = hidden;
    for (int64_t i = 0, pairs = norm->span; i < pairs; i++) {
        float64 a = load(single, x, i * step), b = load(single, x, i * step + gap);
        store(single, out, i * step, cos[i] * a + minus * sin[i] * b);
        store(single, out, i * step + gap, sin[i] * a + cos[i] * b);
    }
    for (int64_t i = 2 * norm->span; i < n; i++) store(single, out, i, load(single, x, i));
    return true;
}

INLINE bool rotate_halves(bool single, ROW_PARAMETERS) {
    return rotate(single, 1, norm->span, out, x, work, n, norm, row);
}

INLINE bool rotate_neighbours(bool single, ROW_PARAMETERS) {
    return rotate(single, 2, 1, out, x, work, n, norm, row);
}

// With statistics that are given. Here `norm` holds a centre, a factor and a bias for each row.
INLINE bool standardize(bool single, ROW_PARAMETERS) {
    (void)work;
    float64 centre = norm->centres[row], factor = norm->inverses[row], bias = norm->bias[row];
    for (int64_t i = 0; i < n; i++)
        store(single, out, i, (load(single, x, i) - centre) * factor + bias);
    if (single) return true;
    // A result that is not finite may come of an intermediate's overflow, which numpy undoes.
    FOLD(float64, zero, 0, PLUS, n, ((const float64 *)out)[i] * 0)
    return zero == 0;
}

#define FUNCTIONS(X) \
    X(standardize)   \
    X(softmax) X(log_softmax) X(layer_norm) X(rms_norm) X(rotate_halves) X(rotate_neighbours)
#define LIST_BOTH_TYPES(name) ENTRY(name##_float32) ENTRY(name##_float64)

FUNCTIONS(FOR_BOTH_TYPES)
TABLE(rows, FUNCTIONS(LIST_BOTH_TYPES) ENTRY(attention_weights_float64))
