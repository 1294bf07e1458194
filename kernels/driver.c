// Iteration: strides, broadcasting, tails and the split into tasks. The loops see none of these.
//
// Work is split by shape alone, so no result depends on the number of threads.
#include <stdatomic.h>
#include <stdlib.h>

#include "common.h"

enum { TASK_SIZE = 16 * BLOCK };

// The spare bytes keep neighbouring blocks off the same cache sets.
typedef struct {
    _Alignas(64) char bytes[BLOCK * sizeof(double) + 320];
} Block;

// How many items of `size` elements make a task.
static int64_t batch_of(int64_t size) { return divide_up(TASK_SIZE, size); }

// Reading

static inline void copy_items(char *restrict to, const char *from, int64_t stride, int64_t n,
                              int size) {
    if (stride == 0)
        for (int64_t i = 0; i < n; i++) memcpy(to + i * size, from, size);
    else if (stride == 2 * size)  // A constant stride vectorises.
        for (int64_t i = 0; i < n; i++) memcpy(to + i * size, from + 2 * i * size, size);
    else
        for (int64_t i = 0; i < n; i++) memcpy(to + i * size, from + i * stride, size);
}

void copy_run(char *to, const char *from, int64_t stride, int64_t n, int size) {
    if (stride == 0 && n * size > 512) {  // The C library has the widest stores.
        copy_run(to, from, 0, 256 / size, size);
        for (int64_t done = 256; done < n * size; done *= 2)
            memcpy(to + done, to, least(done, n * size - done));
    } else if (stride == size) memcpy(to, from, n * size);
    else if (size == 1) copy_items(to, from, stride, n, 1);
    else if (size == 2) copy_items(to, from, stride, n, 2);
    else if (size == 4) copy_items(to, from, stride, n, 4);
    else copy_items(to, from, stride, n, 8);
}

// Elements `start` to `start + n` of a view, side by side and readable to the end of their last
// group: in place where they lie so, and otherwise copied to `scratch`.
static const void *fetch(const View *view, const char *data, int64_t start, int64_t n,
                         char *scratch) {
    const int64_t *shape = view->shape, *strides = view->strides;
    int last = view->rank - 1, size = view->itemsize;
    int64_t index[MAX_RANK], offset = 0;
    for (int axis = last; axis > 0; start /= shape[axis--]) {
        index[axis] = start % shape[axis];
        offset += index[axis] * strides[axis];
    }
    index[0] = start;
    offset += start * strides[0];
    if (strides[last] == size && index[last] + padded(n) <= shape[last]) return data + offset;

    for (int64_t done = 0, run; done < n; done += run) {
        run = least(n - done, shape[last] - index[last]);
        copy_run(scratch + done * size, data + offset, strides[last], run, size);
        index[last] += run;
        offset += run * strides[last];
        for (int axis = last; axis > 0 && index[axis] == shape[axis]; axis--) {
            offset += strides[axis - 1] - shape[axis] * strides[axis];
            index[axis] = 0;
            index[axis - 1]++;
        }
    }
    memset(scratch + n * size, 0, (padded(n) - n) * size);
    return scratch;
}

// Elementwise programs

typedef struct {
    const Program *program;
    char *result;
    void *const *operands;
} ProgramCall;

static void program_task(void *context, int64_t task) {
    const ProgramCall *call = context;
    const Program *program = call->program;
    Block scratch[program->register_count];
    const void *registers[MAX_REGISTERS];
    int64_t first = task * TASK_SIZE, end = least(first + TASK_SIZE, program->size);

    for (int64_t start = first; start < end; start += BLOCK) {
        int64_t n = least(BLOCK, end - start);
        for (int i = 0; i < program->operand_count; i++) {
            const View *view = &program->operands[i];
            // A scalar, or a row that fills a block evenly, is the same in every block.
            bool repeats = view->strides[0] == 0 &&
                           (view->rank == 1 || (view->rank == 2 && BLOCK % view->shape[1] == 0));
            if (start == first || !repeats)
                registers[i] = fetch(view, call->operands[i], start, n, scratch[i].bytes);
        }
        char *result = call->result + start * program->itemsize;
        for (int i = 0; i < program->step_count; i++) {
            const Step *step = &program->steps[i];
            bool last = i == program->step_count - 1, in_place = last && n == padded(n);
            char *out = in_place ? result : scratch[step->output].bytes;
            const void *second = step->table ? step->table : registers[step->inputs[1]];
            ((Loop *)step->loop)(out, registers[step->inputs[0]], second,
                                 registers[step->inputs[2]], padded(n));
            registers[step->output] = out;
            if (last && !in_place) memcpy(result, out, n * program->itemsize);
        }
    }
}

void run_program(const Program *program, void *result, void *const *operands, int threads) {
    ProgramCall call = {program, result, operands};
    parallel_for(program_task, &call, divide_up(program->size, TASK_SIZE), threads);
}

// Reductions. A strip is up to a block of neighbouring results, in one part.

typedef struct {
    const Reduction *reduction;
    char *results;
    int64_t *indices;
    const char *x;
    int64_t strips, batch;
} ReductionCall;

static void reduce_strip(const ReductionCall *call, int64_t strip) {
    const Reduction *r = call->reduction;
    Block gathered, widened, results;  // The caller's results may straddle cache lines.
    int64_t per_row = divide_up(r->inner, BLOCK), row = strip / per_row;
    int64_t column = strip % per_row * BLOCK, part = row / r->outer, outer = row % r->outer;
    int64_t first = part * r->span, length = least(r->span, r->length - first);
    int64_t place = row * r->inner + column;
    bool along = r->inner == 1;

    for (int64_t at = 0; at < length; at += along ? BLOCK : 1) {
        int64_t n = least(BLOCK, along ? length - at : r->inner - column);
        int64_t start = (outer * r->length + first + at) * r->inner + column;
        const void *x = fetch(&r->view, call->x, start, n, gathered.bytes);
        ((Fold *)r->fold)(results.bytes, call->indices ? call->indices + place : NULL,
                          convert(r->widen, x, n, widened.bytes), n, at);
    }
    memcpy(call->results + place * r->itemsize, results.bytes,
           least(BLOCK, r->inner - column) * r->itemsize);
}

static void reduction_task(void *context, int64_t task) {
    const ReductionCall *call = context;
    int64_t end = least((task + 1) * call->batch, call->strips);
    for (int64_t strip = task * call->batch; strip < end; strip++) reduce_strip(call, strip);
}

void run_reduction(const Reduction *r, void *results, void *indices, const void *x, int threads) {
    int64_t strips = r->parts * r->outer * divide_up(r->inner, BLOCK);
    ReductionCall call = {r, results, indices,
                          x, strips,  batch_of(r->span * least(r->inner, BLOCK))};
    parallel_for(reduction_task, &call, divide_up(strips, call.batch), threads);
}

// Rows

typedef struct {
    const Rows *rows;
    char *result;
    const char *x;
    const Norm *norm;
    int64_t batch;
    atomic_bool failed;
} RowsCall;

// `scratch` is four rows of float64, each `room` long.
static bool map_row(const RowsCall *call, int64_t row, double *scratch, int64_t room) {
    const Rows *rows = call->rows;
    RowFunction *function = (RowFunction *)rows->function;
    double *work = scratch, *gathered = work + room, *widened = work + 2 * room;
    double *unrounded = work + 3 * room;
    int64_t n = rows->length, bytes = n * rows->view.itemsize;
    char *result = call->result + row * bytes;

    const void *x = fetch(&rows->view, call->x, row * n, n, (char *)gathered);
    if (!rows->widen) return function(result, x, work, n, call->norm, row);
    bool done = function(unrounded, convert(rows->widen, x, n, widened), work, n, call->norm, row);
    memset(unrounded + n, 0, (room - n) * sizeof(double));
    memcpy(result, convert(rows->narrow, unrounded, n, gathered), bytes);
    return done;
}

static void rows_task(void *context, int64_t task) {
    RowsCall *call = context;
    int64_t room = padded(call->rows->length);
    int64_t end = least((task + 1) * call->batch, call->rows->count);
    double *scratch = aligned_alloc(64, 4 * room * sizeof(double));
    for (int64_t row = task * call->batch; row < end && !call->failed; row++)
        if (!scratch || !map_row(call, row, scratch, room)) call->failed = true;
    free(scratch);
}

bool run_rows(const Rows *rows, void *result, const void *x, const Norm *norm, int threads) {
    RowsCall call = {rows, result, x, norm, batch_of(rows->length), false};
    parallel_for(rows_task, &call, divide_up(rows->count, call.batch), threads);
    return !call.failed;
}
