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

enum { TOGETHER = 8 };  // lines of the matrix that are added in one pass over the sums

// Two lines of bytes are added with each instruction, and all vectors share their pairing.
INLINE void across_bytes(bool is_signed, const Thin *t, uint32 *results, const uint32 *vectors,
                         int64_t count, const char *matrix, int64_t first, int64_t end) {
    int64_t width = t->width;
    for (int64_t v = 0; v < count; v++)
        memset(results + v * width + first, 0, (end - first) * sizeof(uint32));
    for (int64_t k = 0, j; k < t->depth; k += TOGETHER) {
        const char *lines[TOGETHER];
        int16 factors[count][TOGETHER];  // Past the depth they are zero.
        for (int i = 0; i < TOGETHER; i++) {
            lines[i] = LINE(char, least(k + i, t->depth - 1));
            for (int64_t v = 0; v < count; v++)
                factors[v][i] = k + i < t->depth ? (int16)vectors[v * t->depth + k + i] : 0;
        }
        for (j = first; j + 2 * WIDTH <= end; j += 2 * WIDTH) {
            Pairs x[TOGETHER / 2], sum;
            for (int i = 0; i < TOGETHER; i += 2)
                x[i / 2] = pairs_of(is_signed, lines[i] + j, lines[i + 1] + j);
            for (int64_t v = 0; v < count; v++) {
                memcpy(&sum, results + v * width + j, sizeof sum);
                for (int i = 0; i < TOGETHER / 2; i++) {
                    Pair two;
                    memcpy(&two, &factors[v][2 * i], sizeof two);
                    sum = add_pairs(two, x[i], sum);
                }
                memcpy(results + v * width + j, &sum, sizeof sum);
            }
        }
        for (; j < end; j++)
            for (int64_t v = 0; v < count; v++)
                for (int i = 0; i < TOGETHER; i++)
                    results[v * width + j] +=
                        factors[v][i] * (is_signed ? (int8)lines[i][j] : (uint8)lines[i][j]);
    }
}
#define ACROSS_BYTES(T, ...)                                                                 \
    THIN_HEAD(across_##T) {                                                                  \
        bool sign = (T) - 1 < 1;                                                             \
        if (t->vectors == 1) across_bytes(sign, t, results, vectors, 1, matrix, first, end); \
        else across_bytes(sign, t, results, vectors, t->vectors, matrix, first, end);        \
    }

// Each sum takes its terms in order. Two vectors share the conversion of a weight.
#define ACROSS_FLOATS(T, Sum, read)                                                               \
    INLINE void add_lines_##T(const Thin *t, Sum *restrict sums, Sum *restrict others,            \
                              const Sum *factors, const char *matrix, int count, bool two,        \
                              int64_t n) {                                                        \
        for (int64_t j = 0; j < n; j++) {                                                         \
            Sum sum = sums[j], other = two ? others[j] : 0;                                       \
            for (int i = 0; i < count; i++) {                                                     \
                sum = multiply_add(factors[i], read(LINE(T, i)[j]), sum);                         \
                if (two) other = multiply_add(factors[t->depth + i], read(LINE(T, i)[j]), other); \
            }                                                                                     \
            sums[j] = sum;                                                                        \
            if (two) others[j] = other;                                                           \
        }                                                                                         \
    }                                                                                             \
    THIN_HEAD(across_##T) {                                                                       \
        int64_t n = end - first;                                                                  \
        for (int64_t v = 0; v < t->vectors; v++)                                                  \
            memset((Sum *)results + v * t->width + first, 0, n * sizeof(Sum));                    \
        for (int64_t k = 0, count; k < t->depth; k += count) {                                    \
            count = t->depth - k < TOGETHER ? 1 : TOGETHER;                                       \
            for (int64_t v = 0; v < t->vectors; v++) {                                            \
                Sum *sums = (Sum *)results + v * t->width + first;                                \
                const Sum *factors = (const Sum *)vectors + v * t->depth + k;                     \
                const char *lines = (const char *)(LINE(T, k) + first);                           \
                if (count == 1) add_lines_##T(t, sums, NULL, factors, lines, 1, false, n);        \
                else if (v + 1 == t->vectors)                                                     \
                    add_lines_##T(t, sums, NULL, factors, lines, TOGETHER, false, n);             \
                else                                                                              \
                    add_lines_##T(t, sums, sums + t->width, factors, lines, TOGETHER, true, n),   \
                        v++;                                                                      \
            }                                                                                     \
        }                                                                                         \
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

#define TYPES(X)                                \
    X(float32, float64, SAME, FLOATS)           \
    X(float64, float64, SAME, FLOATS)           \
    X(float16, float64, from_float16, FLOATS)   \
    X(bfloat16, float64, from_bfloat16, FLOATS) \
    X(int8, uint32, (uint32), BYTES)            \
    X(uint8, uint32, (uint32), BYTES)
#define BOTH_WAYS(T, Sum, read, kind) ACROSS_##kind(T, Sum, read) ALONG(T, Sum, read)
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
// clang-format off
DECODE(2) DECODE(4) DECODE(8)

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
// clang-format on

TABLE(thin,
      TYPES(LIST_BOTH_WAYS) ENTRY(along_codes) ENTRY(decode_2) ENTRY(decode_4) ENTRY(decode_8))
