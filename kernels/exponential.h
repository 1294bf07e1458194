// Polynomials, and the exponentials built on them. All of it is float64.
#pragma once

#include "loops.h"
#include "polynomials.h"

// The compiler never fuses by itself. Only x86's baseline lacks the instruction.
INLINE float64 multiply_add(float64 a, float64 b, float64 c) {
#if defined(__FMA__) || defined(__aarch64__)
    return fma(a, b, c);
#else
    return a * b + c;
#endif
}

#define POLYNOMIAL(coefficients, x) horner(coefficients, sizeof coefficients / sizeof(float64), x)
INLINE float64 horner(const float64 *coefficients, int count, float64 x) {
    float64 sum = coefficients[count - 1];
#ifndef __clang__  // It unrolls by itself, and would not vectorise what it was told to unroll.
#pragma GCC unroll 16
#endif
    for (int i = count - 2; i >= 0; i--) sum = multiply_add(sum, x, coefficients[i]);
    return sum;
}

INLINE float32 within(float32 x, float32 limit) {
    return CHOOSE(fabsf(x) > limit, copysignf(limit, x), x);
}

static const float64 LOG2_E = 1.4426950408889634, LN_2 = 0.6931471805599453;
// ln 2 in two parts. The first is short enough that its multiples are exact.
static const float64 LN_2_HIGH = 0x1.62e42feep-1, LN_2_LOW = 0x1.a39ef35793c76p-33;

// Adding this rounds a number to an integer k, and leaves the exponent of 2^k in the low bits.
static const float64 SHIFT = 0x1.8p52 + 1023;
INLINE float64 power_of_two(float64 shifted) {
    return float64_of_bits(bits_of_float64(shifted) << 52);
}

// 2^(x * factor), close enough for a float32 result. The exponent must lie within ±1000.
INLINE float64 coarse_exp2(float64 x, float64 factor) {
    float64 shifted = multiply_add(x, factor, SHIFT);
    return POLYNOMIAL(EXP2_P, multiply_add(x, factor, SHIFT - shifted)) * power_of_two(shifted);
}

// The same as a fraction, for a caller that divides in any case: half the multiplications.
typedef struct {
    float64 above, below;
} Fraction;

INLINE Fraction exp2_fraction(float64 x, float64 factor) {
    float64 shifted = multiply_add(x, factor, SHIFT), r = multiply_add(x, factor, SHIFT - shifted);
    float64 even = POLYNOMIAL(EXP2_RATIO_Q, r * r), odd = r * POLYNOMIAL(EXP2_RATIO_P, r * r);
    return (Fraction){(even + odd) * power_of_two(shifted), even - odd};
}

// e^x = 2^k * (1 + excess), to the last bit or so.
typedef struct {
    float64 shifted_k, excess;
} SplitExp;

INLINE SplitExp split_exp(float64 x) {
    float64 shifted = multiply_add(x, LOG2_E, SHIFT), k = shifted - SHIFT;
    float64 r = multiply_add(k, -LN_2_LOW, multiply_add(k, -LN_2_HIGH, x));
    float64 even = POLYNOMIAL(EXP_RATIO_Q, r * r), odd = r * POLYNOMIAL(EXP_RATIO_P, r * r);
    return (SplitExp){shifted, (odd + odd) / (even - odd)};
}

// For x within ±700.
INLINE float64 bounded_exp(float64 x) {
    SplitExp e = split_exp(x);
    float64 scale = power_of_two(e.shifted_k);
    return multiply_add(scale, e.excess, scale);
}

// For x from -800 to 0. The result may be subnormal, so 2^k is applied in two steps.
INLINE float64 small_exp(float64 x) {
    SplitExp e = split_exp(x);
    float64 scale = power_of_two(e.shifted_k + 256);
    return multiply_add(scale, e.excess, scale) * 0x1p-256;
}

// For any x. 2^k is applied in two steps, since it may be out of range where the result is not.
INLINE float64 full_exp(float64 x) {
    SplitExp e = split_exp(CLAMP(x, -746.0, 710.0));
    float64 step = copysign(64, x);
    return (1 + e.excess) * power_of_two(e.shifted_k - step) * power_of_two(SHIFT + step);
}
