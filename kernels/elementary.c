// Elementary functions. A float32 is widened, worked on in float64, and rounded once.
#include "staged.h"

#define ODD_RATIO(name, x) ((x) * POLYNOMIAL(name##_P, (x) * (x)) / POLYNOMIAL(name##_Q, (x) * (x)))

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

static const float64 PI = 0x1.921fb54442d18p1;
static const float64 PI_HIGH = 0x1.921fb544p1, PI_LOW = 0x1.0b4611a626331p-33;

// The angle within pi / 2 of zero that has the sine of x + phase * pi.
INLINE float64 reduced_angle(float64 x, float64 phase) {
    float64 shifted = multiply_add(x, 1 / PI, phase) + 0x1.8p52, k = shifted - 0x1.8p52 - phase;
    float64 r = multiply_add(k, -PI_LOW, multiply_add(k, -PI_HIGH, x));
    return float64_of_bits(bits_of_float64(r) ^ bits_of_float64(shifted) << 63);
}

// clang-format off
STAGED(log,
       PASS((u[i] = log_parts(x[i]).k, v[i] = log_parts(x[i]).m))
       PASS(y[i] = (float32)log_of_parts(u[i], v[i], false)))

STAGED(exp,
       PASS(u[i] = within(x[i], 110.0f))
       PASS(y[i] = (float32)coarse_exp2(u[i], LOG2_E)))

STAGED(tanh,
       PASS(u[i] = within(x[i], 9.125f))
       PASS(y[i] = (float32)ODD_RATIO(TANH, u[i])))

STAGED(erf,
       PASS(u[i] = within(x[i], 4.0f))
       PASS(y[i] = (float32)ODD_RATIO(ERF, u[i])))

// atan(x) = pi / 2 - atan(1 / x)
STAGED(atan,
       PASS(u[i] = AT_MOST(fabsf(x[i]), 1.0f) / (float64)AT_LEAST(fabsf(x[i]), 1.0f))
       PASS(u[i] = ODD_RATIO(ATAN, u[i]))
       PASS(y[i] = copysignf(CHOOSE(fabsf(x[i]) > 1, (float32)(PI / 2 - u[i]), (float32)u[i]),
                             x[i])))

// From the smallest angle of a right triangle with legs of |x| and sqrt(1 - x^2).
#define ARC(name, result)                                                       \
    STAGED(name,                                                                \
           PASS((u[i] = fabsf(x[i]), v[i] = sqrt(1 - u[i] * u[i])))             \
           PASS(u[i] = SMALLER(u[i], v[i]) / LARGER(u[i], v[i]))                \
           PASS(u[i] = ODD_RATIO(ATAN, u[i]))                                   \
           PASS(y[i] = (float32)(result)))
#define REST_IF(condition, whole, angle) CHOOSE(condition, (whole) - (angle), angle)
ARC(asin, copysign(REST_IF(fabsf(x[i]) > v[i], PI / 2, u[i]), x[i]))
ARC(acos, REST_IF(x[i] < 0, PI, REST_IF(fabsf(x[i]) <= v[i], PI / 2, u[i])))

// The C library takes the few angles that two parts of pi cannot reduce.
#define CIRCULAR(name, phase, result)                                           \
    STAGED(name,                                                                \
           PASS(u[i] = reduced_angle(fabsf(x[i]), phase))                       \
           PASS(u[i] *= POLYNOMIAL(SIN_P, u[i] * u[i]))                         \
           int32 far = 0;                                                       \
           PASS((y[i] = (float32)u[i] * result, far |= fabsf(x[i]) > 0x1p19f))  \
           if (far) PASS(if (fabsf(x[i]) > 0x1p19f) y[i] = (float32)name((float64)x[i])))
CIRCULAR(sin, 0, copysignf(1, x[i]))
CIRCULAR(cos, 0.5, 1)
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

// (e^2x - 1) / (e^2x + 1), where e^2x - 1 keeps its digits near 0.
INLINE float64 full_tanh(float64 x) {
    SplitExp e = split_exp(2 * AT_MOST(fabs(x), 20.0));
    float64 scale = power_of_two(e.shifted_k), less_one = multiply_add(scale, e.excess, scale - 1);
    return copysign(less_one / (less_one + 2), x);
}

// A function of a 16-bit float has few enough results to list.
LOOP(look_up, uint16, READ(uint16, a), ((const uint16 *)bs)[a])

// So has one of two bytes. `volatile` keeps the second loop scalar, which is quicker.
LOOP_HEAD(look_up_bytes) {
    const uint8 *a = as, *c = cs, *table = bs;
    volatile uint8 *y = out;
    uint16 places[BLOCK];
    for (int64_t i = 0; i < (n & -GROUP); i++) places[i] = a[i] << 8 | c[i];
#pragma GCC unroll 8
    for (int64_t i = 0; i < (n & -GROUP); i++) y[i] = table[places[i]];
}

#define LOOPS(X)                                                   \
    X(BINARY, power_float32, float64, float32, coarse_power(a, b)) \
    X(UNARY, exp_float64, float64, float64, full_exp(a))           \
    X(UNARY, tanh_float64, float64, float64, full_tanh(a))         \
    X(UNARY, erf_float64, float64, float64, erf(a))

#define STAGED_LOOPS(X) X(exp) X(log) X(tanh) X(erf) X(asin) X(acos) X(atan) X(sin) X(cos)

LOOPS(DEFINE_LOOP)
TABLE(elementary, LOOPS(LIST_LOOP) STAGED_LOOPS(LIST_STAGED) ENTRY(look_up) ENTRY(look_up_bytes))
