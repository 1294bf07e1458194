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
#ifdef __SSE2__
#include <emmintrin.h>
#endif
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

INLINE Vector load_widened(const float32 *from) {
#if defined(__AVX512F__)
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif defined(__FMA__)
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    return (Vector){from[0], from[1]};
#endif
}

// For sums of bytes, a lane of 32 bits holds two terms as int16, or one sum that wraps.
VECTOR(Pairs, uint32, 8 * WIDTH);
VECTOR(SignedPairs, int32, 8 * WIDTH);
VECTOR(Shorts, int16, 8 * WIDTH);
typedef uint32 __attribute__((may_alias)) Pair;

INLINE Pairs add_pairs(Pair a, Pairs b, Pairs sum) {
#if defined(__AVX512F__)
    return sum + (Pairs)_mm512_madd_epi16(_mm512_set1_epi32(a), (__m512i)b);
#elif defined(__AVX2__)
    return sum + (Pairs)_mm256_madd_epi16(_mm256_set1_epi32(a), (__m256i)b);
#elif defined(__SSE2__)
    return sum + (Pairs)_mm_madd_epi16(_mm_set1_epi32(a), (__m128i)b);
#else
    return sum + (Pairs)(((SignedPairs)(b << 16) >> 16) * (int16)a) +
           (Pairs)(((SignedPairs)b >> 16) * (int16)(a >> 16));
#endif
}

// Pairs each of the first bytes of `x` with that of `y`.
INLINE Pairs pairs_of(bool is_signed, const char *x, const char *y) {
#if defined(__AVX512F__)
    __m128i a = _mm_loadu_si128((const __m128i *)x), b = _mm_loadu_si128((const __m128i *)y);
    __m256i both = _mm256_set_m128i(_mm_unpackhi_epi8(a, b), _mm_unpacklo_epi8(a, b));
    return (Pairs)(is_signed ? _mm512_cvtepi8_epi16(both) : _mm512_cvtepu8_epi16(both));
#elif defined(__AVX2__)
    __m128i both = _mm_unpacklo_epi8(_mm_loadu_si64(x), _mm_loadu_si64(y));
    return (Pairs)(is_signed ? _mm256_cvtepi8_epi16(both) : _mm256_cvtepu8_epi16(both));
#else
    Shorts both;
    for (int i = 0; i < 4 * WIDTH; i++) {
        uint8 byte = (i % 2 ? y : x)[i / 2];
        both[i] = is_signed ? (int8)byte : byte;
    }
    return (Pairs)both;
#endif
}
