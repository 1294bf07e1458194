// Shares the blocks of a matrix product, or the spans of a thin one, between threads.
#include <stdatomic.h>

#include "products.h"

typedef struct {
    const Product *product;
    Operands operands;
    char *scratch;
    _Atomic int64_t next;
    int64_t end;
} ProductCall;

// With room to align it.
int64_t product_scratch(const Product *p) {
    return sizeof(Scratch) + (p->block_rows + STRIP) * sizeof(double[COLUMNS]) + 64;
}

// One task for each thread, so that each has a scratch of its own.
static void product_task(void *context, int64_t seat) {
    ProductCall *call = context;
    char *room = call->scratch + seat * product_scratch(call->product);
    Scratch *scratch = (Scratch *)(room + -(uintptr_t)room % 64);
    for (int64_t block; (block = call->next++) < call->end;)
        ((BlockFunction *)call->product->multiply)(call->product, &call->operands, scratch, block);
}

void run_product(const Product *product, void *result, const void *a, const void *b,
                 const void *bias, int64_t first, int64_t end, void *scratch, int threads) {
    ProductCall call = {product, {result, a, b, bias}, scratch, first, end};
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
