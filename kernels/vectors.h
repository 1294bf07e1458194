// Vectors of the level's own width, for the few loops that must keep their sums in registers.
#pragma once

#include "loops.h"

#if defined(__AVX512F__)
#include <immintrin.h>
#define WIDTH 8
#define MULTIPLY_ADD(a, b, sum) _mm512_fmadd_pd(_mm512_set1_pd(a), b, sum)
#elif defined(__FMA__)
#include <immintrin.h>
#define WIDTH 4
#define MULTIPLY_ADD(a, b, sum) _mm256_fmadd_pd(_mm256_set1_pd(a), b, sum)
#elif defined(__aarch64__)
#include <arm_neon.h>
#define WIDTH 2
#define MULTIPLY_ADD(a, b, sum) vfmaq_n_f64(sum, b, a)
#else
#define WIDTH 2
#define MULTIPLY_ADD(a, b, sum) ((a) * (b) + (sum))
#endif

#define VECTOR(name, T, bytes) typedef T name __attribute__((vector_size(bytes), may_alias))
VECTOR(Vector, float64, 8 * WIDTH);
VECTOR(VectorBits, uint64, 8 * WIDTH);

INLINE Vector load_vector(const float64 *from) {
    Vector x;
    memcpy(&x, from, sizeof x);
    return x;
}
