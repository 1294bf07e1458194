// Sliding windows over planes, a tile of results at a time.
//
// What a tile reads is copied with its padding, and split by the remainders of the strides. Each
// tap of all its windows is then one run of memory, in which the rows of results lie `pitch` apart.
#include <stdatomic.h>
#include <stdlib.h>

#include "common.h"

typedef struct {
    const Windows *windows;
    char *result;
    const char *x, *fill;
    const double *weights, *starts;
    int64_t first;
    atomic_bool failed;
} WindowsCall;

// Of the `count` positions from `start` on, a stride apart, those that are inside the image.
typedef struct {
    int64_t first, end;
} Range;

static Range inside(const Slide *s, int64_t start, int64_t count) {
    int64_t first = start < 0 ? divide_up(-start, s->stride) : 0;
    return (Range){first,
                   start < s->size ? least(count, divide_up(s->size - start, s->stride)) : 0};
}

static void copy_planes(const Windows *w, char *to, const char *x, int64_t top, int64_t left) {
    const Slide *down = &w->down, *across = &w->across;
    int64_t size = w->itemsize, line = across->size * size, phase = w->height * w->pitch * size;
    for (int64_t i = 0; i < down->stride; i++)
        for (int64_t j = 0; j < across->stride; j++, to += phase * w->inputs) {
            int64_t y0 = top * down->stride - down->before + i;
            int64_t x0 = left * across->stride - across->before + j;
            Range rows = inside(down, y0, w->height), columns = inside(across, x0, w->pitch);
            for (int64_t c = 0; c < w->inputs && columns.first < columns.end; c++)
                for (int64_t row = rows.first; row < rows.end; row++)
                    copy_run(to + c * phase + (row * w->pitch + columns.first) * size,
                             x + (c * down->size + y0 + row * down->stride) * line +
                                 (x0 + columns.first * across->stride) * size,
                             across->stride * size, columns.end - columns.first, size);
        }
}

// One tile of several groups, which share its padding.
static void windows_task(void *context, int64_t task) {
    WindowsCall *call = context;
    const Windows *w = call->windows;
    const Slide *down = &w->down, *across = &w->across;
    int64_t per_row = divide_up(across->steps, across->tile);
    int64_t tiles = per_row * divide_up(down->steps, down->tile);
    int64_t tile = (call->first + task) % tiles, first = (call->first + task) / tiles * w->batch;
    int64_t top = tile / per_row * down->tile, left = tile % per_row * across->tile;
    int64_t rows = least(down->tile, down->steps - top);
    int64_t columns = least(across->tile, across->steps - left);
    int64_t n = padded((rows - 1) * w->pitch + columns), size = w->result_itemsize;
    int64_t room = padded(down->stride * across->stride * w->inputs * w->height * w->pitch + GROUP);
    double *wide = aligned_alloc(64, (2 * room + 3 * n) * sizeof(double));
    if (!wide) {
        call->failed = true;
        return;
    }
    double *sums = wide + room, *spare = sums + n, *divisors = spare + n;
    char *raw = (char *)(divisors + n);
    for (int64_t i = 0; w->divide && i < n; i++) divisors[i] = 1;
    for (int64_t row = 0; w->divide && row < rows; row++)
        memcpy(divisors + row * w->pitch, call->weights + (top + row) * across->steps + left,
               columns * sizeof(double));
    copy_run(raw, call->fill, 0, room, w->itemsize);

    for (int64_t group = first; group < least(first + w->batch, w->count); group++) {
        const char *x = call->x + group * w->inputs * down->size * across->size * w->itemsize;
        copy_planes(w, raw, x, top, left);
        const void *copy = convert(w->widen, raw, room, wide);
        for (int64_t map = group * w->outputs; map < (group + 1) * w->outputs; map++) {
            int64_t filter = map % w->filters;
            const double *weights = call->weights ? call->weights + filter * w->tap_count : NULL;
            ((WindowFunction *)w->function)(sums, copy, w->taps, weights, w->tap_count,
                                            call->starts[filter], n);
            if (w->divide) ((Loop *)w->divide)(spare, sums, divisors, NULL, n);
            const char *y =
                w->divide ? convert(w->narrow, spare, n, sums) : convert(w->narrow, sums, n, spare);
            char *to = call->result + ((map * down->steps + top) * across->steps + left) * size;
            for (int64_t row = 0; row < rows; row++)
                memcpy(to + row * across->steps * size, y + row * w->pitch * size, columns * size);
        }
    }
    free(wide);
}

bool run_windows(const Windows *windows, void *result, const void *x, const void *fill,
                 const void *weights, const void *starts, int64_t first, int64_t end, int threads) {
    WindowsCall call = {windows, result, x, fill, weights, starts, first, false};
    parallel_for(windows_task, &call, end - first, threads);
    return !call.failed;
}
