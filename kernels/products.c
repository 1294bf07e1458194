// The heart of a matrix product: a strip of sums, a tile at a time, with the tile in registers.
//
// Each sum takes its terms in order. The operands came from float32 or narrower, so every product
// is exact, a fused multiply-add changes nothing, and all levels give the same bits.
#include "loops.h"
#include "products.h"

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

typedef double Vector __attribute__((vector_size(WIDTH * sizeof(double)), may_alias));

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

TABLE(products, ENTRY(multiply_strip))
