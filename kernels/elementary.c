// Elementary functions. A float32 is widened, worked on in float64, and rounded once.
#include "exponential.h"

// For float32 operands: a few short passes from `x` to `y`, by way of `u` and `v`. In one long
// pass the CPU would run out of independent work. Each clamps where its result stops changing.
enum { STAGE = 256 };
#define STAGED(name, passes)                                      \
    LOOP_HEAD(name##_float32) {                                   \
        for (int64_t done = 0; done < n; done += STAGE) {         \
            const float32 *x = (const float32 *)as + done;        \
            float32 *y = (float32 *)out + done;                   \
            MAYBE_UNUSED _Alignas(64) float64 u[STAGE], v[STAGE]; \
            int64_t count = SMALLER(n - done, STAGE) & -GROUP;    \
            passes                                                \
        }                                                         \
    }
#define PASS(statement) for (int64_t i = 0; i < count; i++) statement;
#define ODD_RATIO(name, x) ((x) * POLYNOMIAL(name##_P, (x) * (x)) / POLYNOMIAL(name##_Q, (x) * (x)))

// 1 / (1 + 2^(x * factor))
INLINE float64 logistic(float64 x, float64 factor) {
    Fraction e = exp2_fraction(x, factor);
    return e.below / (e.below + e.above);
}

// With t = e^-x, the s for which 1 + t = (1 + s) / (1 - s).
INLINE float64 softplus_argument(float64 x) {
    Fraction t = exp2_fraction(x, -LOG2_E);
    return t.above / multiply_add(2, t.below, t.above);
}

// x = 2^k * m, with m within a factor sqrt(2) of 1. If the logarithm is not finite, k says so.
typedef struct {
    float32 k, m;
} LogParts;

INLINE LogParts log_parts(float32 x) {
    bool subnormal = x < 0x1p-126f;
    uint32 bits = bits_of_float32(CHOOSE(subnormal, x * 0x1p23f, x));
    int32 k = (int32)(bits - bits_of_float32(0.70710678f)) >> 23;
    float32 special = CHOOSE(x <= 0, CHOOSE(x == 0, -INFINITY, NAN), CHOOSE(x < INFINITY, 0, x));
    return (LogParts){(float32)(k - (-(int32)subnormal & 23)) + special,
                      float32_of_bits(bits - ((uint32)k << 23))};
}

// With m = (1 + s) / (1 - s).
INLINE float64 log_of_parts(float64 k, float64 m, bool fine) {
    float64 s = (m - 1) / (m + 1), z = s * s;
    return multiply_add(s, fine ? POLYNOMIAL(LOG_FINE_P, z) : POLYNOMIAL(LOG_P, z), k * LN_2);
}

// clang-format off
STAGED(log,
       PASS((u[i] = log_parts(x[i]).k, v[i] = log_parts(x[i]).m))
       PASS(y[i] = (float32)log_of_parts(u[i], v[i], false)))

STAGED(exp,
       PASS(u[i] = within(x[i], 110.0f))
       PASS(y[i] = (float32)coarse_exp2(u[i], LOG2_E)))

STAGED(sigmoid,
       PASS(u[i] = within(x[i], 110.0f))
       PASS(u[i] = logistic(u[i], -LOG2_E))
       PASS(y[i] = (float32)u[i]))

STAGED(tanh,
       PASS(u[i] = within(x[i], 9.125f))
       PASS(y[i] = (float32)ODD_RATIO(TANH, u[i])))

STAGED(erf,
       PASS(u[i] = within(x[i], 4.0f))
       PASS(y[i] = (float32)ODD_RATIO(ERF, u[i])))

// x * Phi(x) = max(x, 0) - |x| * Phi(-|x|), which keeps the digits of the negative tail.
// Both forms give NaN at -inf, as the specification's product does.
STAGED(gelu,
       PASS(u[i] = AT_MOST(fabsf(x[i]), 15.0f))
       PASS(v[i] = u[i] * POLYNOMIAL(NORMAL_TAIL_P, u[i]) / POLYNOMIAL(NORMAL_TAIL_Q, u[i]))
       PASS(v[i] *= coarse_exp2(u[i] * u[i], -LOG2_E / 2))
       PASS(y[i] = copysignf((float32)(x[i] * CHOOSE(x[i] > 0, 1, 0.0f) - v[i]), x[i])))

// (1 + tanh(w)) / 2 = 1 / (1 + e^-2w), with w = sqrt(2 / pi) * (x + 0.044715 * x^3).
STAGED(gelu_tanh,
       PASS(u[i] = within(x[i], 12.0f))
       PASS(u[i] *= multiply_add(u[i] * u[i], 0.044715, 1))
       PASS(u[i] = logistic(u[i], -2 * 0.7978845608028654 * LOG2_E))
       PASS(y[i] = (float32)(x[i] * CHOOSE(x[i] > -12, 1, 0.0f) * u[i])))

// max(x, 0) + log(1 + e^-|x|)
STAGED(softplus,
       PASS(u[i] = AT_MOST(fabsf(x[i]), 110.0f))
       PASS(u[i] = softplus_argument(u[i]))
       PASS(u[i] *= POLYNOMIAL(LOG_WIDE_P, u[i] * u[i]))
       PASS(y[i] = (float32)(u[i] + AT_LEAST(x[i], 0.0f))))
// clang-format on

// With C's rules for zeros, infinities, NaN and negative bases.
INLINE float64 coarse_power(float32 x, float32 y) {
    float32 size = fabsf(x);
    LogParts parts = log_parts(size);
    float64 exponent = y * log_of_parts(parts.k, parts.m, true);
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

#define LOOPS(X)                                                   \
    X(BINARY, power_float32, float64, float32, coarse_power(a, b)) \
    X(UNARY, exp_float64, float64, float64, full_exp(a))           \
    X(UNARY, tanh_float64, float64, float64, full_tanh(a))         \
    X(UNARY, sigmoid_float64, float64, float64, full_sigmoid(a))   \
    X(UNARY, erf_float64, float64, float64, erf(a))

#define STAGED_LOOPS(X) X(exp) X(log) X(sigmoid) X(tanh) X(erf) X(gelu) X(gelu_tanh) X(softplus)
#define LIST_STAGED(name) ENTRY(name##_float32)

LOOPS(DEFINE_LOOP)
TABLE(elementary, LOOPS(LIST_LOOP) STAGED_LOOPS(LIST_STAGED) ENTRY(look_up))
