// From the operands of a matrix product, wherever their elements lie, to its strips and panels.
#pragma once

#include "products.h"
#include "vectors.h"

typedef enum { FLOAT32, HALF, INT8, UINT8 } Element;  // of B
INLINE int size_of(Element type) { return type == FLOAT32 ? 4 : type == HALF ? 2 : 1; }

enum { SLAB = 16 };  // Lines of a panel that are gathered together: a whole number of groups.

// The byte offsets of some neighbouring indices along one side of a matrix.
typedef struct {
    int count;
    int64_t at[2 * DEPTH];  // The last is repeated to the end of its slab.
} Offsets;
_Static_assert((int)COLUMNS <= DEPTH && DEPTH % GROUP == 0, "Offsets must hold any side");

static void locate(Offsets *offsets, const View *view, int64_t first, int count) {
    int64_t length = view->shape[view->rank - 1], stride = view->strides[view->rank - 1];
    int64_t *at = offsets->at, left = length - first % length;
    offsets->count = count;
    for (int i = 0; i < count; left = length)
        for (int64_t offset = offset_of(view, first + i); left-- && i < count; offset += stride)
            at[i++] = offset;
    for (int i = count; i % SLAB; i++) at[i] = at[count - 1];
}

// Neighbouring columns of B are read 16 bytes at a time. Those of a convolution often have gaps,
// and yet all lie in the 16 bytes at one end or the other, from which two shuffles pick them.
VECTOR(Piece, int8, 16);
typedef enum { ADJACENT, AT_THE_ENDS, SCATTERED } Spread;
typedef struct {
    Spread spread;
    int64_t last;    // Where the later 16 bytes start.
    Piece picks[2];  // For each byte, its place in either end, or a negative number.
} Pattern;

static Pattern pattern_of(const int64_t *at, int size) {
    Pattern pattern = {ADJACENT, at[16 / size - 1] + size - 16, {{0}}};
    bool adjacent = true, near = pattern.last >= at[0];
    for (int i = 0; i < 16 / size; i++) adjacent &= at[i] == at[0] + i * size;
    if (adjacent) return pattern;
    for (int i = 0; i < 16; i++) {
        uint64 early = at[i / size] + i % size - at[0], late = early + at[0] - pattern.last;
        pattern.picks[0][i] = early < 16 ? (int8)early : -1;
        pattern.picks[1][i] = early < 16 ? -1 : (int8)late;
        near &= early < 16 || late < 16;
    }
    pattern.spread = near ? AT_THE_ENDS : SCATTERED;
    return pattern;
}

#define PICK(T)                                                              \
    {                                                                        \
        VECTOR(Items, T, 16);                                                \
        Items items = {0};                                                   \
        _Pragma("GCC unroll 16") for (size_t i = 0; i < 16 / sizeof(T); i++) \
            items[i] = *(const T *)(line + at[i]);                           \
        return (Piece)items;                                                 \
    }
INLINE Piece read_piece(const char *line, const int64_t *at, const Pattern *pattern, int size) {
    Piece piece;
    if (pattern->spread == ADJACENT) return memcpy(&piece, line + at[0], 16), piece;
#ifdef __AVX2__
    if (pattern->spread == AT_THE_ENDS)
        return (Piece)(_mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)(line + at[0])),
                                        (__m128i)pattern->picks[0]) |
                       _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)(line + pattern->last)),
                                        (__m128i)pattern->picks[1]));
#endif
    if (size == 4) PICK(float32)
    if (size == 2) PICK(int16)
    PICK(int8)
}

// One slab of a panel, whose lines start at `lines`. `zeros` has each column's zero point twice.
INLINE void pack_slab(Element type, const Product *p, Panel panel, int k, int count, const char *b,
                      const int64_t *lines, const int64_t *at, const Pattern *patterns,
                      const int16 *zeros) {
    Piece raw[2 * SLAB], *to = type == FLOAT32 ? (Piece *)panel[k] : raw;
    int size = size_of(type);  // which is also the number of pieces in a line
    bool adjacent = true;
    for (int j = 0; j < size; j++)
        adjacent &= patterns[j].spread == ADJACENT && at[j * 16 / size] == at[0] + j * 16;
    for (int i = 0; adjacent && i < count; i++)
        memcpy(to + i * size, b + lines[i] + at[0], 16 * size);
    for (int j = 0; !adjacent && j < size; j++) {
        Pattern pattern = patterns[j];
        for (int i = 0; i < count; i++)
            to[i * size + j] = read_piece(b + lines[i], at + j * 16 / size, &pattern, size);
    }
    if (type == HALF) convert(p->widen_b, raw, SLAB * PANEL, panel[k]);
    for (int i = 0; size == 1 && i < SLAB; i += 2)
        for (int j = 0; j < PANEL; j += 2 * WIDTH) {
            Pairs x = pairs_of(type == INT8, (char *)(raw + i) + j, (char *)(raw + i + 1) + j);
            *(Shorts *)&panel[(k + i) / 2][j] = (Shorts)x - *(const Shorts *)(zeros + 2 * j);
        }
}

// The slabs go in the order in which they lie in memory.
INLINE void pack_panels(Element type, const Product *p, Panel *panels, const char *b,
                        const Offsets *depth, const Offsets *columns, const Pattern *patterns,
                        const int16 *zeros) {
    int size = size_of(type), slabs = divide_up(depth->count, SLAB);
    int count = divide_up(columns->count, PANEL);
    bool by_column = depth->at[1] - depth->at[0] == size && columns->at[1] - columns->at[0] >= 64;
    for (int outer = 0; outer < (by_column ? count : slabs); outer++)
        for (int inner = 0; inner < (by_column ? slabs : count); inner++) {
            int k = SLAB * (by_column ? inner : outer), panel = by_column ? outer : inner;
            int j = panel * PANEL;
            // Lines that lie far apart are too many for the CPU to see coming.
            if (by_column && panel + 1 < count)
                for (int i = j + PANEL; i < j + 2 * PANEL; i++)
                    __builtin_prefetch(b + depth->at[k] + columns->at[i], 0, 2);
            else if (!by_column && j * size % 64 == 0 && outer + 1 < slabs)
                for (int i = k + SLAB; i < k + 2 * SLAB; i++)
                    __builtin_prefetch(b + depth->at[i] + columns->at[j], 0, 2);
            // Only float32 goes straight to its place. The others are converted by whole slabs.
            int lines = type == FLOAT32 ? least(SLAB, depth->count - k) : SLAB;
            pack_slab(type, p, panels[panel], k, lines, b, depth->at + k, columns->at + j,
                      patterns + panel * size, zeros + 2 * j);
        }
}

// One row of a strip. Beside bytes, A holds int16.
INLINE void pack_row(Element type, const Product *p, double *restrict row, const char *a,
                     const Offsets *depth, bool adjacent) {
    _Alignas(64) uint16 halves[DEPTH];
    int count = depth->count;
    if (type == FLOAT32) {
        const float32 *first = (const float32 *)(a + depth->at[0]);
        if (adjacent)
            for (int k = 0; k < count; k++) row[k] = first[k];
        else
            for (int k = 0; k < count; k++) row[k] = *(const float32 *)(a + depth->at[k]);
        return;
    }
    char *to = type == HALF ? (char *)halves : (char *)row;
    if (adjacent) memcpy(to, a + depth->at[0], 2 * count);
    for (int k = 0; !adjacent && k < count; k++) memcpy(to + 2 * k, a + depth->at[k], 2);
    if (count % GROUP) memset(to + 2 * count, 0, 2 * (padded(count) - count));
    if (type == HALF) convert(p->widen_a, halves, count, row);
}
