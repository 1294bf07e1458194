// The float64 meaning of each unary kernel, from the C library, and the distance from it.
// It shares nothing with the kernels. exhaustive.py holds it to the numpy operators.
#include <math.h>
#include <stdint.h>
#include <string.h>

#define MEANING(name, expression)                          \
    void name(double *truth, const float *xs, int64_t n) { \
        for (int64_t i = 0; i < n; i++) {                  \
            double x = xs[i];                              \
            truth[i] = expression;                         \
        }                                                  \
    }

// The library is slow to report a result that is out of range, so it is not asked for one.
static double quiet_exp(double x) { return x > 710 ? INFINITY : x < -746 ? 0 : exp(x); }
static double quiet_erfc(double x) { return x > 28 ? 0 : erfc(x); }
static double gelu(double x) { return x / 2 * quiet_erfc(-x * 0.70710678118654752); }
static double gelu_tanh(double x) {
    return x / (1 + quiet_exp(-1.5957691216057307 * (x + 0.044715 * x * x * x)));
}

MEANING(Sqrt, sqrt(x))
MEANING(Exp, quiet_exp(x))
MEANING(Log, x < 0 ? NAN : log(x))
MEANING(Tanh, tanh(x))
MEANING(Sigmoid, 1 / (1 + quiet_exp(-x)))
MEANING(Erf, erf(x))
MEANING(Softplus, (x > 0 ? x : 0) + log1p(quiet_exp(-fabs(x))))
MEANING(Gelu, gelu(x))
MEANING(GeluTanh, gelu_tanh(x))
MEANING(BiasGelu, gelu(x + 1.0f / 3))
MEANING(FastGelu, gelu_tanh(x + 1.0f / 3))
MEANING(Sin, sin(x))
MEANING(Cos, cos(x))
MEANING(Asin, fabs(x) > 1 ? NAN : asin(x))
MEANING(Acos, fabs(x) > 1 ? NAN : acos(x))
MEANING(Atan, atan(x))
MEANING(Mish, x * tanh(log1p(quiet_exp(x))))
MEANING(Swish, x / (1 + quiet_exp(-x)))
MEANING(QuickGelu, x / (1 + quiet_exp(-1.702f * x)))
MEANING(Elu, x < 0 ? expm1(x) : x)
MEANING(Celu, x < 0 ? 0.75 * expm1(x / 0.75) : x + 0.0)
MEANING(Selu, 1.05070102214813232421875 * (x < 0 ? 1.67326319217681884765625 * expm1(x) : x + 0.0))

// Infinity counts as the float32 after the largest.
static double bounded(double x) { return x > 0x1p128 ? 0x1p128 : x < -0x1p128 ? -0x1p128 : x; }

// In float32 ULPs at the truth. A wrong sign, even of zero, or a wrong NaN is infinitely far.
void distances(double *restrict ulps, const double *got, const double *truth, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        double a = got[i], b = truth[i], size = fabs(b), per_ulp;
        size = size > 0x1p127 ? 0x1p127 : size > 0x1p-126 ? size : 0x1p-126;
        uint64_t bits;
        memcpy(&bits, &size, sizeof bits);
        bits = (2 * 1023 + 23 - (bits >> 52)) << 52;
        memcpy(&per_ulp, &bits, sizeof bits);
        double distance = fabs(bounded(a) - bounded(b)) * per_ulp;
        int alike = (a == a) & (b == b) & (copysign(1, a) == copysign(1, b));
        ulps[i] = alike ? distance : ((a != a) & (b != b)) ? 0 : INFINITY;
    }
}
