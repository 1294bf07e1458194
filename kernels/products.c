// A block of a matrix product. Operands are gathered and widened a pass at a time, and sums are
// rounded as they are finished, so no float64 tensor is ever made.
#include "panels.h"
#include "tiles.h"

INLINE void finish_row(Element type, const Product *p, char *restrict result, double *restrict sums,
                       const char *bias, int n) {
    _Alignas(64) uint16 rounded[COLUMNS];
    if (size_of(type) == 1) {
        memcpy(result, sums, n * sizeof(int32));
        return;
    }
    int64_t stride = bias ? p->bias.columns.strides[0] : 0;
    double shared = bias && !stride ? *(const double *)bias : -0.0;
    if (p->alpha != 1)
        for (int j = 0; j < n; j++) sums[j] *= p->alpha;
    if (stride == sizeof(double))
        for (int j = 0; j < n; j++) sums[j] += ((const double *)bias)[j];
    else if (stride)
        for (int j = 0; j < n; j++) sums[j] += *(const double *)(bias + j * stride);
    if (type == FLOAT32) {
        for (int j = 0; j < n; j++) ((float32 *)result)[j] = (float32)(sums[j] + shared);
        return;
    }
    for (int j = 0; j < padded(n); j++) sums[j] = j < n ? sums[j] + shared : 0;
    memcpy(result, convert(p->narrow, sums, n, rounded), n * sizeof(uint16));
}

INLINE void multiply(Element type, const Product *p, const Operands *operands, Scratch *scratch,
                     int64_t block) {
    bool bytes = size_of(type) == 1;
    int64_t across = divide_up(p->columns, p->block_columns);
    int64_t down = divide_up(p->rows, p->block_rows), matrix = block / (across * down);
    int64_t top = block / across % down * p->block_rows, left = block % across * p->block_columns;
    int height = least(p->block_rows, p->rows - top),
        width = least(p->block_columns, p->columns - left);
    int step = bytes ? 2 * DEPTH : DEPTH;
    int a_size = type == FLOAT32 ? 4 : 2;
    int64_t pitch = p->columns * p->itemsize;
    char *result = operands->result + (matrix * p->rows + top) * pitch + left * p->itemsize;
    const char *a = operands->a + offset_of(&p->a.matrices, matrix);
    const char *b = operands->b + offset_of(&p->b.matrices, matrix), *bias = operands->bias;
    if (bias) bias += offset_of(&p->bias.matrices, matrix) + left * p->bias.columns.strides[0];

    Offsets columns, depth;
    Pattern patterns[COLUMNS / 4];
    _Alignas(64) int16 zeros[2 * COLUMNS];
    locate(&columns, &p->b.columns, left, width);
    for (int j = 0; j < divide_up(width, SLAB) * SLAB; j += 16 / size_of(type))
        patterns[j * size_of(type) / 16] = pattern_of(columns.at + j, size_of(type));
    for (int j = 0; bytes && j < padded(width); j++)
        zeros[2 * j] = zeros[2 * j + 1] =
            *(const int16 *)(bias + least(j, width - 1) * p->bias.columns.strides[0]);

    for (int64_t k = 0; k < p->depth; k += step) {
        int count = least(step, p->depth - k);
        bool last = k + count == p->depth, adjacent = true;
        locate(&depth, &p->b.rows, k, count);
        pack_panels(type, p, scratch->b, b, &depth, &columns, patterns, zeros);
        locate(&depth, &p->a.columns, k, count);
        for (int i = 0; i < count; i++) adjacent &= depth.at[i] == depth.at[0] + i * a_size;

        for (int row = 0; row < height; row += STRIP) {
            // Sums that take one pass need not be kept, and can all use the same place.
            double (*sums)[COLUMNS] = scratch->sums + (p->depth > step ? row : 0);
            int finished = last ? least(STRIP, height - row) : 0;
            Wanted wanted;  // What comes from memory while this strip is multiplied.
            wanted.count = 0;
            for (int i = 0; i < STRIP; i++) {
                int64_t line = top + least(row + i, height - 1);
                if (p->codes.decode)
                    ((Decode *)p->codes.decode)(scratch->a[i], &p->codes, a, line, k, count);
                else
                    pack_row(type, p, scratch->a[i], a + offset_of(&p->a.rows, line), &depth,
                             adjacent);
                if (adjacent && row + i + STRIP < height)
                    want(&wanted, a + offset_of(&p->a.rows, line + STRIP) + depth.at[0],
                         count * a_size);
                if (i < finished) want(&wanted, result + (row + i) * pitch, width * p->itemsize);
            }
            if (bytes)
                byte_tiles(scratch, sums, divide_up(width, 2 * WIDTH), (count + 1) / 2, !k,
                           &wanted);
            else float_tiles(scratch, sums, divide_up(width, WIDTH), count, !k, &wanted);
            for (int i = 0; i < finished; i++)
                finish_row(type, p, result + (row + i) * pitch, sums[i],
                           bias ? bias + offset_of(&p->bias.rows, top + row + i) : NULL, width);
        }
    }
}

#define TYPES(X) X(float32, FLOAT32) X(halves, HALF) X(int8, INT8) X(uint8, UINT8)
#define DEFINE_BLOCK(name, type)                                                           \
    static void block_##name(const Product *p, const Operands *operands, Scratch *scratch, \
                             int64_t block) {                                              \
        multiply(type, p, operands, scratch, block);                                       \
    }
#define LIST_BLOCK(name, type) ENTRY(block_##name)

TYPES(DEFINE_BLOCK)
TABLE(products, TYPES(LIST_BLOCK))
