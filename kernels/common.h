// What the driver and the loops agree on.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels.h"

enum {
    GROUP = 64,    // A Loop runs on whole groups: one vector of bytes at the widest level.
    BLOCK = 1024,  // The elements that go through the cache together.
};

// Maps `n` elements, a multiple of GROUP. The driver pads a tail, so it runs the same code.
typedef void Loop(void *restrict out, const void *a, const void *b, const void *c, int64_t n);

// Takes `n` elements into one result (along), or one element into each of `n` results (across).
// `at` is the position of `x` in what is reduced; the results are not yet set where it is 0.
typedef void Fold(void *restrict results, int64_t *restrict indices, const void *x, int64_t n,
                  int64_t at);

// Maps row number `row`. `x` and `work` reach to the end of the last group. Returns false for a
// row that needs more care than it takes.
typedef bool RowFunction(void *restrict out, const void *x, double *restrict work, int64_t n,
                         const Norm *norm, int64_t row);

// The results from `first` to before `end`, for each vector of one matrix.
typedef void ThinFunction(const Thin *thin, void *results, const void *vectors, const char *matrix,
                          int64_t first, int64_t end);

// The `n` weights of a line from `first` on. Both count as rounded up to a multiple of 16.
typedef void Decode(double *restrict out, const Codes *codes, const char *matrix, int64_t line,
                    int64_t first, int64_t n);

// For each `i` below `n`, a multiple of GROUP: `start`, combined with every `x[taps[tap] + i]`.
typedef void WindowFunction(void *restrict out, const void *x, const int64_t *taps,
                            const double *weights, int64_t count, double start, int64_t n);

// Each family lists its functions, for each level, in a table that ends with a NULL name.
typedef struct {
    const char *name;
    Function function;
} Entry;

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t padded(int64_t n) { return (n + GROUP - 1) & -GROUP; }

// Puts `n` elements of `size` bytes side by side.
void copy_run(char *to, const char *from, int64_t stride, int64_t n, int size);

static inline const void *convert(Function loop, const void *x, int64_t n, void *scratch) {
    if (!loop) return x;
    ((Loop *)loop)(scratch, x, NULL, NULL, padded(n));
    return scratch;
}

// Calls `task` once for each index below `count`, on up to `threads` threads.
typedef void Task(void *context, int64_t index);
void parallel_for(Task *task, void *context, int64_t count, int threads);
