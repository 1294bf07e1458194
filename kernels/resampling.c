// Weighted sums of elements that are picked by index: Resize, GridSample and their relatives.
#include "common.h"

typedef struct {
    const Resampling *resampling;
    double *result;
    const double *x;
    int64_t batch;
} ResamplingCall;

// What has no weight is not read, be it infinity or NaN.
static inline void weigh(const Resampling *r, double *restrict y, const double *x, int64_t sample,
                         int64_t inner) {
    for (int64_t i = 0; i < inner; i++) y[i] = r->start;
    for (int64_t tap = 0, at = sample; tap < r->taps; tap++, at += r->samples) {
        const double weight = r->weights[at], *from = x + r->indices[at] * inner;
        if (weight == 0)
            for (int64_t i = 0; i < inner; i++) y[i] += 0.0;
        else
            for (int64_t i = 0; i < inner; i++) y[i] += weight * from[i];
    }
}

static void resampling_task(void *context, int64_t task) {
    const ResamplingCall *call = context;
    const Resampling *r = call->resampling;
    int64_t at = task * call->batch, end = least(at + call->batch, r->outer * r->samples);
    while (at < end) {
        const double *x = call->x + at / r->samples * r->length * r->inner;
        int64_t sample = at % r->samples, last = least(end, at + r->samples - sample);
        if (r->inner == 1)
            for (; at < last; at++) weigh(r, call->result + at, x, sample++, 1);
        else
            for (; at < last; at++) weigh(r, call->result + at * r->inner, x, sample++, r->inner);
    }
}

void run_resampling(const Resampling *r, void *result, const void *x, int threads) {
    ResamplingCall call = {r, result, x, divide_up(16 * BLOCK, r->inner)};
    parallel_for(resampling_task, &call, divide_up(r->outer * r->samples, call.batch), threads);
}
