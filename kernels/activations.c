// Activation functions. Each clamps where its result stops changing.
#include "staged.h"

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

// With e = e^x, tanh(log(1 + e)) = e (e + 2) / (e (e + 2) + 2).
INLINE float64 mish_gate(float64 x) {
    Fraction e = exp2_fraction(x, LOG2_E);
    float64 top = e.above * multiply_add(2, e.below, e.above);
    return top / multiply_add(2 * e.below, e.below, top);
}

INLINE float64 exp_less_one(float64 x) {
    SplitExp e = split_exp(x);
    float64 scale = power_of_two(e.shifted_k);
    return multiply_add(scale, e.excess, scale - 1);
}

// x, or else x * 0: a gate that has closed gives NaN at -inf, as the specification's product does.
#define IF_OPEN(open, x) ((x) * CHOOSE(open, 1, 0.0f))

// x * Phi(x) = max(x, 0) - |x| * Phi(-|x|), which keeps the digits of the negative tail.
// In the other form, (1 + tanh(w)) / 2 = 1 / (1 + e^-2w), with w = sqrt(2 / pi) (x + 0.044715 x^3).
// clang-format off
#define GELUS(T, suffix, size)                                                                    \
    STAGED_FROM(T, gelu_##suffix,                                                                 \
       PASS(u[i] = AT_MOST(size(x[i]), (T)15))                                                    \
       PASS(v[i] = u[i] * POLYNOMIAL(NORMAL_TAIL_P, u[i]) / POLYNOMIAL(NORMAL_TAIL_Q, u[i]))      \
       PASS(v[i] *= coarse_exp2(u[i] * u[i], -LOG2_E / 2))                                        \
       PASS(y[i] = copysignf((float32)(IF_OPEN(x[i] > 0, x[i]) - v[i]), (float32)x[i])))          \
    STAGED_FROM(T, gelu_tanh_##suffix,                                                            \
       PASS(u[i] = CLAMP(x[i], (T)-12, (T)12))                                                    \
       PASS(u[i] *= multiply_add(u[i] * u[i], 0.044715, 1))                                       \
       PASS(u[i] = logistic(u[i], -2 * 0.7978845608028654 * LOG2_E))                              \
       PASS(y[i] = (float32)(IF_OPEN(x[i] > -12, x[i]) * u[i])))
GELUS(float32, float32, fabsf)
GELUS(float64, of_sum_float32, fabs)

STAGED(sigmoid,
       PASS(u[i] = within(x[i], 110.0f))
       PASS(u[i] = logistic(u[i], -LOG2_E))
       PASS(y[i] = (float32)u[i]))

// max(x, 0) + log(1 + e^-|x|)
STAGED(softplus,
       PASS(u[i] = AT_MOST(fabsf(x[i]), 110.0f))
       PASS(u[i] = softplus_argument(u[i]))
       PASS(u[i] *= POLYNOMIAL(LOG_WIDE_P, u[i] * u[i]))
       PASS(y[i] = (float32)(u[i] + AT_LEAST(x[i], 0.0f))))

STAGED(swish,
       PASS(u[i] = x[i] * p[0])
       PASS((v[i] = CHOOSE(u[i] > -220, 1, 0.0) * x[i], u[i] = CLAMP(u[i], -220.0, 220.0)))
       PASS(u[i] = logistic(u[i], -LOG2_E))
       PASS(y[i] = (float32)(v[i] * u[i])))

STAGED(mish,
       PASS(u[i] = within(x[i], 115.0f))
       PASS(u[i] = mish_gate(u[i]))
       PASS(y[i] = (float32)(IF_OPEN(x[i] > -115, x[i]) * u[i])))

// Elu, Selu and Celu: p0 (e^(p1 x) - 1) below zero, and else p2 (x + p3), where p3 is a zero.
STAGED(exponential_unit,
       PASS(u[i] = CLAMP(x[i] * p[1], -110.0, 0.0))
       PASS(u[i] = exp_less_one(u[i]))
       PASS(y[i] = CHOOSE(x[i] < 0, (float32)(p[0] * u[i]),
                          (float32)p[2] * (x[i] + (float32)p[3]))))

// These have the numpy path's arithmetic.
STAGED(leaky_relu, PASS(y[i] = CHOOSE(x[i] < 0, (float32)p[0] * x[i], x[i])))
STAGED(thresholded_relu, PASS(y[i] = CHOOSE(x[i] > (float32)p[0], x[i], 0.0f)))
STAGED(softsign, PASS(y[i] = (float32)(x[i] / (1.0 + fabsf(x[i])))))
STAGED(hard_swish,
       PASS(u[i] = within(x[i], 3.0f))
       PASS(y[i] = (float32)(x[i] * ((u[i] + 3) / 6))))
STAGED(hard_sigmoid,
       PASS(y[i] = (float32)multiply_add(x[i], p[0], p[1]))
       PASS(y[i] = CHOOSE(y[i] <= 0, 0, AT_MOST(y[i], 1.0f))))
// clang-format on

// For float64 operands, to a few ULPs.
INLINE float64 full_sigmoid(float64 x) {
    float64 t = full_exp(-fabs(x));
    return (x < 0 ? t : 1) / (1 + t);
}
UNARY(sigmoid_float64, float64, float64, full_sigmoid(a))

#define STAGED_LOOPS(X)                                                                     \
    X(gelu)                                                                                 \
    X(gelu_tanh) X(gelu_of_sum) X(gelu_tanh_of_sum) X(sigmoid) X(softplus) X(swish) X(mish) \
        X(exponential_unit) X(leaky_relu) X(thresholded_relu) X(softsign) X(hard_swish)     \
            X(hard_sigmoid)

TABLE(activations, STAGED_LOOPS(LIST_STAGED) ENTRY(sigmoid_float64))
