// Conversions, each as refonnx/values/rounding.py defines it. Python chains them into the rest.
#include "halves.h"

// What does not fit, and NaN, becomes the lowest value. C leaves these undefined.
#define TRUNCATE(x, T, limit) ((x) > -(T)(limit) && (x) < (T)(limit) ? (x) : -(T)(limit))

// Rounding to odd keeps, in the last bit, whether anything was dropped. A second rounding to a
// 16-bit type then gives what one direct rounding would.
INLINE float32 to_odd_float32(float64 x) {
    float32 nearest = (float32)x;
    float64 error = fabs((float64)nearest) - fabs(x);
    return float32_of_bits((bits_of_float32(nearest) - (error > 0)) | (fabs(error) > 0));
}

INLINE bfloat16 to_bfloat16(float32 x) {
    uint32 bits = bits_of_float32(x);
    return (x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

#if defined(__AVX512F__)
#include <immintrin.h>

LOOP_HEAD(cast_float16_float32) {
    for (int64_t i = 0; i < n / 16; i++)
        _mm512_storeu_ps((float *)out + 16 * i,
                         _mm512_cvtph_ps(_mm256_loadu_si256((__m256i *)as + i)));
}

LOOP_HEAD(cast_float32_float16) {
    for (int64_t i = 0; i < n / 16; i++) {
        __m512 x = _mm512_loadu_ps((const float *)as + 16 * i);
        _mm256_storeu_si256((__m256i *)out + i, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
    }
}
#elif defined(__F16C__)
#include <immintrin.h>

LOOP_HEAD(cast_float16_float32) {
    for (int64_t i = 0; i < n / 8; i++)
        _mm256_storeu_ps((float *)out + 8 * i, _mm256_cvtph_ps(_mm_loadu_si128((__m128i *)as + i)));
}

LOOP_HEAD(cast_float32_float16) {
    for (int64_t i = 0; i < n / 8; i++) {
        __m256 x = _mm256_loadu_ps((const float *)as + 8 * i);
        _mm_storeu_si128((__m128i *)out + i, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
    }
}
#else
INLINE float16 to_float16(float32 x) {
    float32 size = fabsf(x);
    uint32 bits = bits_of_float32(size);
    uint32 normal = (bits - REBIAS + 0xFFF + (bits >> 13 & 1)) >> 13;
    // The spacing of float32 above 0.5 is that of the subnormals, so the addition rounds.
    uint32 subnormal = bits_of_float32(size + 0.5f) - bits_of_float32(0.5f);
    uint32 finite = size < 0x1p-14f ? subnormal : normal, other = x != x ? 0x7E00 : 0x7C00;
    return (size < 0x1p16f ? finite : other) | (bits_of_float32(x) >> 16 & 0x8000);
}

UNARY(cast_float16_float32, float32, float16, from_float16(a))
UNARY(cast_float32_float16, float16, float32, to_float16(a))
#endif

// Between float64 and a 16-bit float: two loops, with a group of float32 between them.
#define THROUGH_FLOAT32(From, To, first, second)                     \
    LOOP_HEAD(cast_##From##_##To) {                                  \
        float32 between[GROUP];                                      \
        for (int64_t i = 0; i < n; i += GROUP) {                     \
            first(between, (const From *)as + i, NULL, NULL, GROUP); \
            second((To *)out + i, between, NULL, NULL, GROUP);       \
        }                                                            \
    }

#define CAST(X, From, To, expression) X(UNARY, cast_##From##_##To, To, From, expression)
#define FROM_FLOAT(X, T)                      \
    CAST(X, T, int32, TRUNCATE(a, T, 0x1p31)) \
    CAST(X, T, int64, TRUNCATE(a, T, 0x1p63)) \
    CAST(X, T, boolean, a != 0)
#define FROM_INTEGER(X, T) CAST(X, T, float32, a) CAST(X, T, float64, a) CAST(X, T, boolean, a != 0)
#define BOTH_WAYS(X, A, B) CAST(X, A, B, a) CAST(X, B, A, a)

// Steps of `b` from the zero point `c`, rounded and saturated. NaN becomes 0.
#define QUANTIZE(X, F, T, low, high)                                 \
    X(LOOP, quantize_##F##_##T, T, READ(F, a) READ(F, b) READ(F, c), \
      saturated_##F(a / b, c, low, high))
#define QUANTIZED(X, T, low, high) \
    QUANTIZE(X, float32, T, low, high) QUANTIZE(X, float64, T, low, high)
#define SATURATED(F, round)                                            \
    INLINE int32 saturated_##F(F steps, F zero, F low, F high) {       \
        F sum = round(steps) + zero;                                   \
        return (int32)CHOOSE(sum == sum, CLAMP(sum, low, high), (F)0); \
    }
SATURATED(float32, rintf)
SATURATED(float64, rint)

#define FROM_BYTE(X, T) CAST(X, T, int16, a) CAST(X, T, float32, a) CAST(X, T, float64, a)

#define LOOPS(X)                                 \
    FROM_FLOAT(X, float32)                       \
    FROM_FLOAT(X, float64)                       \
    FROM_INTEGER(X, int32)                       \
    FROM_INTEGER(X, int64)                       \
    BOTH_WAYS(X, float32, float64)               \
    BOTH_WAYS(X, int32, int64)                   \
    BOTH_WAYS(X, int32, int16)                   \
    BOTH_WAYS(X, int32, uint16)                  \
    BOTH_WAYS(X, int32, int8)                    \
    BOTH_WAYS(X, int32, uint8)                   \
    FROM_BYTE(X, int8)                           \
    FROM_BYTE(X, uint8)                          \
    QUANTIZED(X, int8, INT8_MIN, INT8_MAX)       \
    QUANTIZED(X, uint8, 0, UINT8_MAX)            \
    QUANTIZED(X, int16, INT16_MIN, INT16_MAX)    \
    QUANTIZED(X, uint16, 0, UINT16_MAX)          \
    CAST(X, boolean, int32, a != 0)              \
    CAST(X, bfloat16, float32, from_bfloat16(a)) \
    CAST(X, float32, bfloat16, to_bfloat16(a))

LOOPS(DEFINE_LOOP)
TERNARY(rescale_int32, float64, int32, (a + b) * c)
UNARY(round_to_odd, float32, float64, to_odd_float32(a))
THROUGH_FLOAT32(float16, float64, cast_float16_float32, cast_float32_float64)
THROUGH_FLOAT32(bfloat16, float64, cast_bfloat16_float32, cast_float32_float64)
THROUGH_FLOAT32(float64, float16, round_to_odd, cast_float32_float16)
THROUGH_FLOAT32(float64, bfloat16, round_to_odd, cast_float32_bfloat16)

#define HALF_ENTRIES(T) ENTRY(cast_##T##_float64) ENTRY(cast_float64_##T)
TABLE(casts, LOOPS(LIST_LOOP) HALF_ENTRIES(float16) HALF_ENTRIES(bfloat16)
                 ENTRY(cast_float16_float32) ENTRY(cast_float32_float16) ENTRY(rescale_int32))
