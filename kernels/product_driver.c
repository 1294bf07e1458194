// Matrix products of narrow floats, in float64. Operands are gathered and widened a block at a
// time, and sums are rounded as they are finished, so no float64 tensor is ever made.
#include <stdatomic.h>

#include "products.h"

enum { SLAB = 16 };  // Rows of a panel that are gathered together: a whole number of groups.

typedef struct {
    Panel b[COLUMNS / PANEL];
    double a[STRIP][DEPTH];
    double sums[][COLUMNS];
} Scratch;

// The byte offsets of some neighbouring indices along one side of a matrix.
typedef struct {
    int count;
    int64_t at[DEPTH];             // The last is repeated to the end of its group.
    bool adjacent[DEPTH / PANEL];  // Whether each PANEL of them lie side by side.
} Offsets;
_Static_assert((int)COLUMNS <= DEPTH && DEPTH % GROUP == 0, "Offsets must hold any side");

static int64_t offset_of(const View *view, int64_t index) {
    int64_t offset = 0;
    for (int axis = view->rank - 1; axis > 0; index /= view->shape[axis--])
        offset += index % view->shape[axis] * view->strides[axis];
    return offset + index * view->strides[0];
}

static void locate(Offsets *offsets, const View *view, int64_t first, int count) {
    int64_t length = view->shape[view->rank - 1], stride = view->strides[view->rank - 1];
    int64_t *at = offsets->at, left = length - first % length;
    offsets->count = count;
    for (int i = 0; i < count; left = length)
        for (int64_t offset = offset_of(view, first + i); left-- && i < count; offset += stride)
            at[i++] = offset;
    for (int i = count; i < padded(count); i++) at[i] = at[count - 1];
    for (int i = 0; i < padded(count); i += PANEL) {
        int j = 1;
        while (j < PANEL && at[i + j] == at[i] + j * view->itemsize) j++;
        offsets->adjacent[i / PANEL] = j == PANEL;
    }
}

// The PANEL elements from `first` on, of each line that starts at one of `lines`.
static inline void gather_items(char *restrict to, const char *from, const int64_t *lines,
                                int count, const Offsets *along, int first, int size) {
    const int64_t *at = along->at + first;
    if (along->adjacent[first / PANEL])
        for (int i = 0; i < count; i++)
            memcpy(to + i * PANEL * size, from + lines[i] + at[0], PANEL * size);
    else
        for (int i = 0; i < count; i++)
            for (int j = 0; j < PANEL; j++)
                memcpy(to + (i * PANEL + j) * size, from + lines[i] + at[j], size);
}

static inline void gather(char *restrict to, const char *from, const int64_t *lines, int count,
                          const Offsets *along, int first, int size) {
    if (size == 4) gather_items(to, from, lines, count, along, first, 4);
    else if (size == 2) gather_items(to, from, lines, count, along, first, 2);
    else gather_items(to, from, lines, count, along, first, 1);
}

static void widen_panels(const Product *p, Panel *panels, const char *b, const char *zeros,
                         const Offsets *depth, const Offsets *columns) {
    _Alignas(64) char raw[SLAB * PANEL * sizeof(float)];
    int16_t paired[COLUMNS][2];
    int end = divide_up(columns->count, 2 * PANEL) * 2 * PANEL, size = p->b.columns.itemsize;
    for (int j = 0; size == 1 && j < end; j++) {
        int64_t at = least(j, columns->count - 1) * p->bias.columns.strides[0];
        paired[j][0] = paired[j][1] = *(const int16_t *)(zeros + at);
    }
    int line = size == 1 ? PANEL * sizeof(int16_t) : PANEL * sizeof(double);
    for (int k = 0; k < depth->count; k += SLAB)
        for (int j = 0; j < end; j += PANEL) {
            // Lines that lie far apart are too many for the CPU to see coming.
            for (int i = k + SLAB; j * size % 64 == 0 && i < least(k + 2 * SLAB, depth->count); i++)
                __builtin_prefetch(b + depth->at[i] + columns->at[j], 0, 2);
            gather(raw, b, depth->at + k, SLAB, columns, j, size);
            ((Loop *)p->widen)((char *)panels[j / PANEL] + k * line, raw, paired[j], NULL,
                               SLAB * PANEL);
        }
}

static void widen_strip(const Product *p, double strip[][DEPTH], const char *a, int64_t first,
                        const Offsets *depth) {
    _Alignas(64) char raw[DEPTH * sizeof(float)];
    int size = p->a.columns.itemsize, n = padded(depth->count);
    bool in_place = !memchr(depth->adjacent, false, n / PANEL) && p->a.columns.rank == 1;
    for (int i = 0; i < STRIP; i++) {
        int64_t line = offset_of(&p->a.rows, least(first + i, p->rows - 1));
        for (int k = 0; k < n && !in_place; k += PANEL)
            gather(raw + k * size, a, &line, 1, depth, k, size);
        const char *from = in_place ? a + line + depth->at[0] : raw;
        if (p->narrow) {
            ((Loop *)p->widen)(strip[i], from, NULL, NULL, n);
        } else {
            memcpy(strip[i], from, n * size);
            memset((char *)strip[i] + depth->count * size, 0, size);  // It may end a pair.
        }
        // The next strip comes from memory while this one is multiplied.
        line = offset_of(&p->a.rows, least(first + STRIP + i, p->rows - 1));
        for (int k = 0; k < n; k += 2 * PANEL) __builtin_prefetch(a + line + depth->at[k], 0, 2);
    }
}

static void decode_strip(const Product *p, double strip[][DEPTH], const char *a, int64_t first,
                         int64_t k, int count) {
    for (int i = 0; i < STRIP; i++)
        ((Decode *)p->codes.decode)(strip[i], &p->codes, a, least(first + i, p->rows - 1), k,
                                    count);
}

typedef struct {
    const Product *product;
    char *result, *scratch;
    const char *a, *b, *bias;
    _Atomic int64_t next;
    int64_t end;
} ProductCall;

static char *result_at(const ProductCall *call, int64_t matrix, int64_t row, int64_t column) {
    const Product *p = call->product;
    return call->result + ((matrix * p->rows + row) * p->columns + column) * p->itemsize;
}

static void finish_row(const ProductCall *call, double *sums, int64_t matrix, int64_t row,
                       int64_t column, int n) {
    const Product *p = call->product;
    _Alignas(64) char rounded[COLUMNS * sizeof(float)];
    char *result = result_at(call, matrix, row, column);
    if (!p->narrow) {
        memcpy(result, sums, n * p->itemsize);
        return;
    }
    if (call->bias) {
        int64_t stride = p->bias.columns.strides[0];
        const char *bias = call->bias + offset_of(&p->bias.matrices, matrix) +
                           offset_of(&p->bias.rows, row) + column * stride;
        if (stride)
            for (int j = 0; j < n; j++) sums[j] += *(const double *)(bias + j * stride);
        else
            for (int j = 0; j < n; j++) sums[j] += *(const double *)bias;
    }
    memset(sums + n, 0, (padded(n) - n) * sizeof(double));
    ((Loop *)p->narrow)(n == padded(n) ? result : rounded, sums, NULL, NULL, padded(n));
    if (n != padded(n)) memcpy(result, rounded, n * p->itemsize);
}

static void multiply_block(const ProductCall *call, Scratch *scratch, int64_t block) {
    const Product *p = call->product;
    int64_t across = divide_up(p->columns, p->block_columns);
    int64_t down = divide_up(p->rows, p->block_rows), matrix = block / (across * down);
    int64_t top = block / across % down * p->block_rows, left = block % across * p->block_columns;
    int64_t bottom = least(top + p->block_rows, p->rows);
    const char *a = call->a + offset_of(&p->a.matrices, matrix);
    const char *b = call->b + offset_of(&p->b.matrices, matrix);
    const char *zeros = p->narrow ? NULL
                                  : call->bias + offset_of(&p->bias.matrices, matrix) +
                                        left * p->bias.columns.strides[0];
    Offsets columns, depth;
    locate(&columns, &p->b.columns, left, least(p->block_columns, p->columns - left));

    for (int64_t k = 0; k < p->depth; k += DEPTH) {
        locate(&depth, &p->b.rows, k, least(DEPTH, p->depth - k));
        widen_panels(p, scratch->b, b, zeros, &depth, &columns);
        locate(&depth, &p->a.columns, k, depth.count);
        for (int64_t row = top; row < bottom; row += STRIP) {
            // Sums that take one pass need not be kept, and can all use the same place.
            double (*sums)[COLUMNS] = scratch->sums + (p->depth > DEPTH ? row - top : 0);
            int finished = k + DEPTH < p->depth ? 0 : least(STRIP, bottom - row);
            if (p->codes.decode) decode_strip(p, scratch->a, a, row, k, depth.count);
            else widen_strip(p, scratch->a, a, row, &depth);
            // The places of the results come from memory while their last terms are added.
            for (int i = 0; i < finished; i++) {
                const char *result = result_at(call, matrix, row + i, left);
                for (int j = 0; j < columns.count * p->itemsize; j += 64)
                    __builtin_prefetch(result + j, 1, 2);
            }
            ((StripFunction *)p->multiply)(sums, scratch->a, scratch->b, depth.count, columns.count,
                                           k == 0);
            for (int i = 0; i < finished; i++)
                finish_row(call, sums[i], matrix, row + i, left, columns.count);
        }
    }
}

// With room to align it.
int64_t product_scratch(const Product *p) {
    return sizeof(Scratch) + (p->block_rows + STRIP) * sizeof(double[COLUMNS]) + 64;
}

// One task for each thread, so that each has a scratch of its own.
static void product_task(void *context, int64_t seat) {
    ProductCall *call = context;
    char *room = call->scratch + seat * product_scratch(call->product);
    Scratch *scratch = (Scratch *)(room + -(uintptr_t)room % 64);
    for (int64_t block; (block = call->next++) < call->end;) multiply_block(call, scratch, block);
}

void run_product(const Product *product, void *result, const void *a, const void *b,
                 const void *bias, int64_t first, int64_t end, void *scratch, int threads) {
    ProductCall call = {product, result, scratch, a, b, bias, first, end};
    parallel_for(product_task, &call, threads, threads);
}

// Thin products

typedef struct {
    const Thin *thin;
    char *results;
    const char *vectors, *matrices;
} ThinCall;

static void thin_task(void *context, int64_t task) {
    const ThinCall *call = context;
    const Thin *t = call->thin;
    int64_t spans = divide_up(t->width, t->span), first = task % spans * t->span;
    int64_t matrix = task / spans, before = matrix * t->vectors * t->itemsize;
    ((ThinFunction *)t->function)(
        t, call->results + before * t->width, call->vectors + before * t->depth,
        call->matrices + offset_of(&t->matrices, matrix), first, least(first + t->span, t->width));
}

void run_thin(const Thin *t, void *results, const void *vectors, const void *matrices,
              int threads) {
    ThinCall call = {t, results, vectors, matrices};
    parallel_for(thin_task, &call, t->count * divide_up(t->width, t->span), threads);
}
