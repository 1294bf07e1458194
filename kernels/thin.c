// Products of a matrix and a few vectors. They read each weight once, where it lies.
//
// Floats are summed in float64, and bytes in 32 bits that wrap.
#include "exponential.h"
#include "halves.h"
#include "vectors.h"

#define THIN_HEAD(name)                                                                     \
    static void name(const Thin *t, void *results, const void *vectors, const char *matrix, \
                     int64_t first, int64_t end)
#define LINE(T, index) ((const T *)(matrix + (index) * t->pitch))
#define SAME(x) (x)
#define WRAPPING(a, b, sum) ((a) * (b) + (sum))

enum { TOGETHER = 8 };  // lines of the matrix that are added in one pass over the sums

// Adds that many lines of bytes, two with each instruction. Returns how many sums it reached.
INLINE int64_t add_byte_lines(MAYBE_UNUSED bool is_signed, MAYBE_UNUSED const Thin *t,
                              MAYBE_UNUSED void *sums, MAYBE_UNUSED const void *factors,
                              MAYBE_UNUSED const char *matrix, MAYBE_UNUSED int64_t n) {
    int64_t j = 0;
#ifdef __AVX2__
    const uint32 *f = factors;
    __m256i pairs[TOGETHER / 2];
    const char *lines[TOGETHER];
    for (int i = 0; i < TOGETHER; i++) lines[i] = LINE(char, i);
    for (int i = 0; i < TOGETHER; i += 2)
        pairs[i / 2] = _mm256_set1_epi32((f[i] & 0xFFFF) | f[i + 1] << 16);
    for (; j + 8 <= n; j += 8) {
        __m256i *place = (__m256i *)((uint32 *)sums + j), sum = _mm256_loadu_si256(place);
        for (int i = 0; i < TOGETHER; i += 2) {
            __m128i x =
                _mm_unpacklo_epi8(_mm_loadu_si64(lines[i] + j), _mm_loadu_si64(lines[i + 1] + j));
            __m256i wide = is_signed ? _mm256_cvtepi8_epi16(x) : _mm256_cvtepu8_epi16(x);
            sum = _mm256_add_epi32(sum, _mm256_madd_epi16(wide, pairs[i / 2]));
        }
        _mm256_storeu_si256(place, sum);
    }
#endif
    return j;
}

// Each sum takes its terms in order. Two vectors share the conversion of a weight.
#define ACROSS(T, Sum, read, add)                                                               \
    INLINE void add_lines_##T(const Thin *t, Sum *restrict sums, Sum *restrict others,          \
                              const Sum *factors, const char *matrix, int count, bool two,      \
                              int64_t n) {                                                      \
        bool bytes = sizeof(T) == 1 && count == TOGETHER;                                       \
        for (int64_t j = bytes ? add_byte_lines((T) - 1 < 1, t, sums, factors, matrix, n) : 0;  \
             j < n; j++) {                                                                      \
            Sum sum = sums[j], other = two ? others[j] : 0;                                     \
            for (int i = 0; i < count; i++) {                                                   \
                sum = add(factors[i], read(LINE(T, i)[j]), sum);                                \
                if (two) other = add(factors[t->depth + i], read(LINE(T, i)[j]), other);        \
            }                                                                                   \
            sums[j] = sum;                                                                      \
            if (two) others[j] = other;                                                         \
        }                                                                                       \
    }                                                                                           \
    THIN_HEAD(across_##T) {                                                                     \
        int64_t n = end - first;                                                                \
        for (int64_t v = 0; v < t->vectors; v++)                                                \
            memset((Sum *)results + v * t->width + first, 0, n * sizeof(Sum));                  \
        for (int64_t k = 0, count; k < t->depth; k += count) {                                  \
            count = t->depth - k < TOGETHER ? 1 : TOGETHER;                                     \
            for (int64_t v = 0; v < t->vectors; v++) {                                          \
                Sum *sums = (Sum *)results + v * t->width + first;                              \
                const Sum *factors = (const Sum *)vectors + v * t->depth + k;                   \
                const char *lines = (const char *)(LINE(T, k) + first);                         \
                if (count == 1) add_lines_##T(t, sums, NULL, factors, lines, 1, false, n);      \
                else if (sizeof(T) == 1 || v + 1 == t->vectors)                                 \
                    add_lines_##T(t, sums, NULL, factors, lines, TOGETHER, false, n);           \
                else                                                                            \
                    add_lines_##T(t, sums, sums + t->width, factors, lines, TOGETHER, true, n), \
                        v++;                                                                    \
            }                                                                                   \
        }                                                                                       \
    }

// Each line of the matrix gives one sum.
#define ALONG(T, Sum, read)                                                                \
    INLINE Sum dot_##T(const Sum *factors, const T *line, int64_t n) {                     \
        FOLD(Sum, sum, 0, PLUS, n, factors[i] * read(line[i]))                             \
        return sum;                                                                        \
    }                                                                                      \
    THIN_HEAD(along_##T) {                                                                 \
        for (int64_t line = first; line < end; line++)                                     \
            for (int64_t v = 0; v < t->vectors; v++)                                       \
                ((Sum *)results)[v * t->width + line] =                                    \
                    dot_##T((const Sum *)vectors + v * t->depth, LINE(T, line), t->depth); \
    }

#define TYPES(X)                                      \
    X(float32, float64, SAME, multiply_add)           \
    X(float64, float64, SAME, multiply_add)           \
    X(float16, float64, from_float16, multiply_add)   \
    X(bfloat16, float64, from_bfloat16, multiply_add) \
    X(int8, uint32, (uint32), WRAPPING)               \
    X(uint8, uint32, (uint32), WRAPPING)
#define BOTH_WAYS(T, Sum, read, add) ACROSS(T, Sum, read, add) ALONG(T, Sum, read)
#define LIST_BOTH_WAYS(T, ...) ENTRY(across_##T) ENTRY(along_##T)
TYPES(BOTH_WAYS)

// A code in the low bits of 2^52 needs no conversion. Eight of them fill `bits` bytes.
INLINE void decode(int bits, double *restrict out, const Codes *codes, const char *matrix,
                   int64_t line, int64_t first, int64_t n) {
    VectorBits shifts;
    for (int j = 0; j < WIDTH; j++) shifts[j] = j * bits;
    const char *bytes = matrix + ((line * codes->blocks << codes->shift) + first) / 8 * bits;
    for (int64_t k = 0; k < n; k += 16) {
        int64_t block = line * codes->blocks + ((first + k) >> codes->shift);
        float64 scale = codes->scales[block];
        float64 zero = codes->zeros ? codes->zeros[block] : 1 << (bits - 1);
        for (int j = 0; j < 16; j += WIDTH) {
            uint64 word = 0;
            int start = bits == 8 ? j & 8 : 0;
            memcpy(&word, bytes + k / 8 * bits + start, bits == 2 ? 4 : 8);
            VectorBits code = word >> (shifts + (j - start) * bits) & ((1u << bits) - 1);
            Vector real = (Vector)(code | bits_of_float64(0x1p52)) - 0x1p52;
            *(Vector *)(out + k + j) = (real - zero) * scale;
        }
    }
}
#define DECODE(bits)                                                                        \
    static void decode_##bits(double *restrict out, const Codes *codes, const char *matrix, \
                              int64_t line, int64_t first, int64_t n) {                     \
        decode(bits, out, codes, matrix, line, first, n);                                   \
    }
DECODE(2)
DECODE(4) DECODE(8)

    THIN_HEAD(along_codes) {
    _Alignas(64) float64 weights[BLOCK];
    for (int64_t line = first; line < end; line++)
        for (int64_t k = 0; k < t->depth; k += BLOCK) {
            int64_t n = least(BLOCK, t->depth - k);
            ((Decode *)t->codes.decode)(weights, &t->codes, matrix, line, k, n);
            for (int64_t v = 0; v < t->vectors; v++) {
                float64 *sum = (float64 *)results + v * t->width + line;
                const float64 *factors = (const float64 *)vectors + v * t->depth + k;
                *sum = (k ? *sum : 0) + dot_float64(factors, weights, n);
            }
        }
}

TABLE(thin,
      TYPES(LIST_BOTH_WAYS) ENTRY(along_codes) ENTRY(decode_2) ENTRY(decode_4) ENTRY(decode_8))
