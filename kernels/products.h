// The blocks in which a matrix product goes through the caches.
#pragma once

#include "common.h"

enum {
    STRIP = 6,    // Rows of A that are multiplied together. They stay in the first cache.
    DEPTH = 192,  // Terms of each sum that are added in one pass, or pairs of them for bytes.
    PANEL = 16,   // Columns of B that lie side by side.
};

// A block of B stays in the second cache, whose speed favours float32. Bytes less their zero points
// are int16, and two terms of a sum lie side by side in 32 bits. Their sums are int32.
typedef float Panel[DEPTH + 1][PANEL];  // The spare line keeps panels off the same cache sets.

typedef struct {
    Panel b[COLUMNS / PANEL];
    double a[STRIP][DEPTH];
    double sums[][COLUMNS];
} Scratch;

typedef struct {
    char *result;
    const char *a, *b, *bias;
} Operands;

typedef void BlockFunction(const Product *product, const Operands *operands, Scratch *scratch,
                           int64_t block);

static inline int64_t offset_of(const View *view, int64_t index) {
    int64_t offset = 0;
    for (int axis = view->rank - 1; axis > 0; index /= view->shape[axis--])
        offset += index % view->shape[axis] * view->strides[axis];
    return offset + index * view->strides[0];
}
