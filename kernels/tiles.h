// The heart of a matrix product: a strip of sums, a tile at a time, with the tile in registers.
//
// Each sum takes its terms in order. The operands came from float32 or narrower, so every product
// is exact, a fused multiply-add changes nothing, and all levels give the same bits.
#pragma once

#include "products.h"
#include "vectors.h"

// Vectors side by side in the last tile, where their number is odd. Three need 32 registers.
enum { ODD_TILE = WIDTH == 8 ? 3 : 1 };

// Cache lines that are wanted soon. They are asked for a few at a time, since a burst would stall.
typedef struct {
    int count;
    const char *lines[2 * STRIP * (DEPTH * sizeof(float32) / 64 + 1)];  // of A and of the results
} Wanted;

INLINE void want(Wanted *wanted, const char *start, int64_t bytes) {
    for (int64_t at = -(int64_t)((uintptr_t)start % 64); at < bytes; at += 64)
        wanted->lines[wanted->count++] = start + LARGER(at, 0);
}

// Compilers keep the sums in registers only if these loops are unrolled early.
// clang-format off
#define EACH_SUM                                                           \
    _Pragma("GCC unroll 6") for (int i = 0; i < STRIP; i++)                \
        _Pragma("GCC unroll 3") for (int j = 0; j < 3; j++) if (j < count)

// sums += a b for `count` vectors from `first` on, or sums = a b if `fresh`.
#define TILE(name, Sum, Factor, lanes, load, add)                                         \
    INLINE void name(Scratch *s, double sums[][COLUMNS], int first, int count, int depth, \
                     bool fresh) {                                                        \
        Sum tile[STRIP][3] = {0};                                                         \
        const float *b[3];                                                                \
        for (int j = 0, at = first * lanes; j < count; j++, at += lanes)                  \
            b[j] = &s->b[at / PANEL][0][at % PANEL];                                      \
        if (!fresh) EACH_SUM tile[i][j] = ((Sum *)sums[i])[first + j];                    \
        _Pragma("GCC unroll 4") for (int64_t k = 0; k < depth; k++)                       \
            EACH_SUM tile[i][j] =                                                         \
                add(((Factor *)s->a[i])[k], load(b[j] + k * PANEL), tile[i][j]);          \
        EACH_SUM ((Sum *)sums[i])[first + j] = tile[i][j];                                \
    }                                                                                     \
    static __attribute__((noinline)) void name##s(Scratch *s, double sums[][COLUMNS],     \
                                                  int vectors, int depth, bool fresh,     \
                                                  const Wanted *wanted) {                 \
        int share = divide_up(wanted->count, LARGER(vectors / 2, 1));                     \
        for (int first = 0, asked = 0; first < vectors;) {                                \
            for (int end = least(asked + share, wanted->count); asked < end; asked++)     \
                __builtin_prefetch(wanted->lines[asked], 0, 2);                           \
            if (vectors - first == 1) name(s, sums, first++, 1, depth, fresh);            \
            else if (vectors - first == ODD_TILE)                                         \
                name(s, sums, first, ODD_TILE, depth, fresh), first += ODD_TILE;          \
            else name(s, sums, first, 2, depth, fresh), first += 2;                       \
        }                                                                                 \
    }
// clang-format on
TILE(float_tile, Vector, float64, WIDTH, load_widened, MULTIPLY_ADD)
TILE(byte_tile, Pairs, Pair, 2 * WIDTH, *(const Pairs *), add_pairs)
