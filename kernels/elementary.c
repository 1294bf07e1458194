// Elementary functions. A float32 is widened, worked on in float64, and rounded once.
#include "exponential.h"

// For float32 operands. Each clamps where its float32 result has stopped changing.

INLINE float64 coarse_exp(float32 x) { return coarse_exp2(within(x, 110.0f), LOG2_E); }

INLINE float64 coarse_tanh(float32 a) {
    float64 x = within(a, 9.125f), z = x * x;
    return x * POLYNOMIAL(TANH_P, z) / POLYNOMIAL(TANH_Q, z);
}

INLINE float64 coarse_erf(float32 a) {
    float64 x = within(a, 4.0f), z = x * x;
    return x * POLYNOMIAL(ERF_P, z) / POLYNOMIAL(ERF_Q, z);
}

// x * Phi(x) = max(x, 0) - |x| * Phi(-|x|), which keeps the digits of the negative tail.
// Both forms give NaN at -inf, as the specification's product does.
INLINE float32 coarse_gelu(float32 x) {
    float64 a = AT_MOST(fabsf(x), 15.0f);
    float64 ratio = a * POLYNOMIAL(NORMAL_TAIL_P, a) / POLYNOMIAL(NORMAL_TAIL_Q, a);
    float64 y = multiply_add(-ratio, coarse_exp2(a * a, -LOG2_E / 2), x * CHOOSE(x > 0, 1, 0.0f));
    return copysignf((float32)y, x);
}

// (1 + tanh(u)) / 2 = 1 / (1 + e^-2u), with u = sqrt(2 / pi) * (x + 0.044715 * x^3).
INLINE float64 coarse_gelu_tanh(float32 a) {
    float64 x = within(a, 12.0f), cubic = x * multiply_add(x * x, 0.044715, 1);
    return a * CHOOSE(a > -12, 1, 0.0f) /
           (1 + coarse_exp2(cubic, -2 * 0.7978845608028654 * LOG2_E));
}

// max(x, 0) + log(1 + t) with t = e^-|x|, where 1 + t = (1 + s) / (1 - s).
INLINE float64 coarse_softplus(float32 x) {
    float64 t = coarse_exp2(AT_MOST(fabsf(x), 110.0f), -LOG2_E), s = t / (2 + t);
    return multiply_add(s, POLYNOMIAL(LOG_WIDE_P, s * s), AT_LEAST(x, 0.0f));
}

// For a positive, finite x = 2^k * m, with m = (1 + s) / (1 - s) within a factor sqrt(2) of 1.
INLINE float64 positive_log(float32 x, bool fine) {
    bool subnormal = x < 0x1p-126f;
    uint32 bits = bits_of_float32(CHOOSE(subnormal, x * 0x1p23f, x));
    int32 k = (int32)(bits - bits_of_float32(0.70710678f)) >> 23;
    float64 m = float32_of_bits(bits - ((uint32)k << 23)), s = (m - 1) / (m + 1), z = s * s;
    float64 series = fine ? POLYNOMIAL(LOG_FINE_P, z) : POLYNOMIAL(LOG_P, z);
    return multiply_add(s, series, (k - (-(int32)subnormal & 23)) * LN_2);
}

// What to add to `positive_log` so that it holds for every x.
INLINE float32 log_special_case(float32 x) {
    return CHOOSE(x <= 0, CHOOSE(x == 0, -INFINITY, NAN), CHOOSE(x < INFINITY, 0, x));
}

INLINE float32 coarse_log(float32 x) {
    return (float32)positive_log(x, false) + log_special_case(x);
}

// With C's rules for zeros, infinities, NaN and negative bases.
INLINE float64 coarse_power(float32 x, float32 y) {
    float32 size = fabsf(x);
    float64 exponent = y * (positive_log(size, true) + log_special_case(size));
    bool whole = rintf(y) == y, odd = whole & (rintf(y / 2) * 2 != y);
    bool one = (y == 0) | (x == 1) | ((size == 1) & whole);
    bool complex = (x < 0) & (size < INFINITY) & !whole;
    float32 sign = complex ? NAN : odd ? copysignf(1, x) : 1;
    float64 power = coarse_exp2(CLAMP(exponent, -110.0, 110.0), LOG2_E);
    return sign * (one ? 1 : power);
}

// For float64 operands, to a few ULPs.

INLINE float64 full_sigmoid(float64 x) {
    float64 t = full_exp(-fabs(x));
    return (x < 0 ? t : 1) / (1 + t);
}

// (e^2x - 1) / (e^2x + 1), where e^2x - 1 keeps its digits near 0.
INLINE float64 full_tanh(float64 x) {
    SplitExp e = split_exp(2 * AT_MOST(fabs(x), 20.0));
    float64 scale = power_of_two(e.shifted_k), less_one = multiply_add(scale, e.excess, scale - 1);
    return copysign(less_one / (less_one + 2), x);
}

// A function of a 16-bit float has few enough results to list.
LOOP(look_up, uint16, READ(uint16, a), ((const uint16 *)bs)[a])

#define LOOPS(X)                                                          \
    X(UNARY, exp_float32, float32, float32, coarse_exp(a))                \
    X(UNARY, log_float32, float32, float32, coarse_log(a))                \
    X(UNARY, tanh_float32, float32, float32, coarse_tanh(a))              \
    X(UNARY, sigmoid_float32, float32, float32, 1 / (1 + coarse_exp(-a))) \
    X(UNARY, erf_float32, float32, float32, coarse_erf(a))                \
    X(UNARY, gelu_float32, float32, float32, coarse_gelu(a))              \
    X(UNARY, gelu_tanh_float32, float32, float32, coarse_gelu_tanh(a))    \
    X(UNARY, softplus_float32, float32, float32, coarse_softplus(a))      \
    X(BINARY, power_float32, float64, float32, coarse_power(a, b))        \
    X(UNARY, exp_float64, float64, float64, full_exp(a))                  \
    X(UNARY, tanh_float64, float64, float64, full_tanh(a))                \
    X(UNARY, sigmoid_float64, float64, float64, full_sigmoid(a))          \
    X(UNARY, erf_float64, float64, float64, erf(a))

LOOPS(DEFINE_LOOP)
TABLE(elementary, LOOPS(LIST_LOOP) ENTRY(look_up))
