// Weighted sums of elements that are picked by index: Resize, GridSample and their relatives.
#include "common.h"

enum { PLANES = 4 };  // that share a look at each tap, where elements are single

typedef struct {
    const Resampling *resampling;
    double *result;
    const double *x;
    int64_t planes, span;  // of a task: its part of `outer`, and of `samples`
} ResamplingCall;

// `count` sums, whose terms lie `pitch` apart. What has no weight is not read, be it NaN.
static inline void weigh(const Resampling *r, double *restrict sums, const double *x,
                         int64_t sample, int64_t count, int64_t pitch) {
    for (int64_t i = 0; i < count; i++) sums[i] = r->start;
    for (int64_t tap = 0, at = sample; tap < r->taps; tap++, at += r->samples) {
        const double weight = r->weights[at], *from = x + r->indices[at] * r->inner;
        if (weight == 0)
            for (int64_t i = 0; i < count; i++) sums[i] += 0.0;
        else
            for (int64_t i = 0; i < count; i++) sums[i] += weight * from[i * pitch];
    }
}

static void resampling_task(void *context, int64_t task) {
    const ResamplingCall *call = context;
    const Resampling r = *call->resampling;
    int64_t spans = divide_up(r.samples, call->span), first = task % spans * call->span;
    int64_t end = least(first + call->span, r.samples), plane = task / spans * call->planes;
    for (int64_t left = least(call->planes, r.outer - plane), step; left; left -= step) {
        const double *x = call->x + plane * r.length * r.inner;
        double *y = call->result + plane * r.samples * r.inner, sums[PLANES];
        plane += step = r.inner == 1 && left >= PLANES ? PLANES : 1;
        for (int64_t i = first; step == 1 && i < end; i++)
            weigh(&r, y + i * r.inner, x, i, r.inner, 1);
        for (int64_t i = first; step == PLANES && i < end; i++) {
            weigh(&r, sums, x, i, PLANES, r.length);
            for (int j = 0; j < PLANES; j++) y[j * r.samples + i] = sums[j];
        }
    }
}

void run_resampling(const Resampling *r, void *result, const void *x, int threads) {
    int64_t span = least(r->samples, divide_up(4 * BLOCK, r->inner));
    ResamplingCall call = {r, result, x, PLANES * divide_up(4 * BLOCK, span * r->inner), span};
    int64_t tasks = divide_up(r->outer, call.planes) * divide_up(r->samples, span);
    parallel_for(resampling_task, &call, tasks, threads);
}
