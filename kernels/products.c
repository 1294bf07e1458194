// The heart of a matrix product: a strip of sums, a tile at a time, with the tile in registers.
//
// Each sum takes its terms in order. The operands came from float32 or narrower, so every product
// is exact, a fused multiply-add changes nothing, and all levels give the same bits.
#include "products.h"
#include "vectors.h"

INLINE const Vector *column_of(const Panel *b, int column) {
    return (const Vector *)&b[column / PANEL][0][column % PANEL];
}

// Named variables, as compilers keep an array of this size in memory.
#define EACH_ROW(X) X(0) X(1) X(2) X(3) X(4) X(5)
#define SUM(row, side) ((Vector *)&sums[row][column])[side]
#define START(row) \
    Vector left##row = fresh ? zero : SUM(row, 0), right##row = fresh ? zero : SUM(row, 1);
#define ADD(row)                                          \
    left##row = MULTIPLY_ADD(a[row][k], left, left##row); \
    right##row = MULTIPLY_ADD(a[row][k], right, right##row);
#define FINISH(row) SUM(row, 0) = left##row, SUM(row, 1) = right##row;

static void multiply_strip(double sums[][COLUMNS], const double a[][DEPTH], const Panel *b,
                           int depth, int columns, bool fresh) {
    const Vector zero = {0};
    for (int column = 0; column < columns; column += 2 * WIDTH) {
        const Vector *lefts = column_of(b, column), *rights = column_of(b, column + WIDTH);
        EACH_ROW(START)
#pragma GCC unroll 4
        for (int64_t k = 0; k < depth; k++) {
            Vector left = lefts[k * (PANEL / WIDTH)], right = rights[k * (PANEL / WIDTH)];
            EACH_ROW(ADD)
        }
        EACH_ROW(FINISH)
    }
}

// Bytes less their zero points are int16, and two terms of a sum lie side by side in 32 bits.
VECTOR(Pairs, uint32, 4 * PANEL);
VECTOR(SignedPairs, int32, 4 * PANEL);
VECTOR(PairedBytes, int16, 4 * PANEL);
typedef uint32 __attribute__((may_alias)) Pair;

#ifdef __AVX2__
#define ADD_PAIRS(a, b, sum) (sum + (Pairs)_mm256_madd_epi16(_mm256_set1_epi32(a), (__m256i)b))
#else
#define ADD_PAIRS(a, b, sum)                                    \
    (sum + (Pairs)(((SignedPairs)(b << 16) >> 16) * (int16)a) + \
     (Pairs)(((SignedPairs)b >> 16) * (int16)(a >> 16)))
#endif

// From lines of a panel to pairs of lines. `bs` holds the zero points, each of them twice.
#define PAIR_LINES(T)                                                                  \
    VECTOR(Lines_##T, T, 2 * PANEL);                                                   \
    LOOP_HEAD(pair_lines_##T) {                                                        \
        PairedBytes zeros;                                                             \
        memcpy(&zeros, bs, sizeof zeros);                                              \
        for (int64_t i = 0; i < n / (2 * PANEL); i++) {                                \
            Lines_##T x = ((const Lines_##T *)as)[i];                                  \
            x = (Lines_##T){x[0], x[8],  x[1], x[9],  x[2], x[10], x[3], x[11],        \
                            x[4], x[12], x[5], x[13], x[6], x[14], x[7], x[15]};       \
            ((PairedBytes *)out)[i] = __builtin_convertvector(x, PairedBytes) - zeros; \
        }                                                                              \
    }
PAIR_LINES(int8)
PAIR_LINES(uint8)

#undef SUM
#define SUM(row, side) ((Pairs *)sums[row])[panel + side]
#define START_PAIRS(row) \
    Pairs left##row = fresh ? zero : SUM(row, 0), right##row = fresh ? zero : SUM(row, 1);
#define ADD_TWO(row)                                                   \
    left##row = ADD_PAIRS(((const Pair *)a[row])[k], left, left##row); \
    right##row = ADD_PAIRS(((const Pair *)a[row])[k], right, right##row);

static void multiply_byte_strip(double sums[][COLUMNS], const double a[][DEPTH], const Panel *b,
                                int depth, int columns, bool fresh) {
    const Pairs zero = {0};
    for (int panel = 0; panel * PANEL < columns; panel += 2) {
        const Pairs *lefts = (const Pairs *)b[panel], *rights = (const Pairs *)b[panel + 1];
        EACH_ROW(START_PAIRS)
        for (int64_t k = 0; k < (depth + 1) / 2; k++) {
            Pairs left = lefts[k], right = rights[k];
            EACH_ROW(ADD_TWO)
        }
        EACH_ROW(FINISH)
    }
}

TABLE(products, ENTRY(multiply_strip) ENTRY(multiply_byte_strip) ENTRY(pair_lines_int8)
                    ENTRY(pair_lines_uint8))
