// One sequence through a recurrent cell with its default activations, all in float64.
#include <math.h>

#include "common.h"

// y = `state` times the columns of the weights from `first` to before `end`, plus their bias
// and `x`, if any. Returns false for a sum that is not finite, and is left to numpy.
static bool recall(const Recurrence *r, double *y, const double *state, const double *x,
                   int64_t first, int64_t end) {
    Thin thin = {.vectors = 1, .depth = r->size, .pitch = r->pitch};
    ((ThinFunction *)r->across)(&thin, y, state, r->weights, first, end);
    bool finite = true;
    for (int64_t i = first; i < end; i++) {
        finite &= fabs(y[i]) < INFINITY;
        y[i] = (x ? x[i] + y[i] : y[i]) + r->bias[i];
    }
    return finite;
}

static void apply(Function loop, double *y, const double *x, int64_t n) { convert(loop, x, n, y); }

static bool step(const Recurrence *r, double *h, double *c, const double *x, double *scratch) {
    int64_t n = r->size, room = 4 * n + GROUP;
    double *sums = scratch, *gates = sums + room, *news = gates + room;
    if (!recall(r, sums, h, x, 0, r->gates == 3 ? 2 * n : r->gates * n)) return false;
    if (r->gates == 1) {
        apply(r->tanh, news, sums, n);
        memcpy(h, news, n * sizeof *h);
    } else if (r->gates == 4) {  // input, output, forget, candidate
        apply(r->sigmoid, gates, sums, 3 * n), apply(r->tanh, news, sums + 3 * n, n);
        for (int64_t i = 0; i < n; i++)
            sums[i] = c[i] = gates[2 * n + i] * c[i] + gates[i] * news[i];
        apply(r->tanh, news, sums, n);
        for (int64_t i = 0; i < n; i++) h[i] = gates[n + i] * news[i];
    } else {  // update, reset, and the complement of the update, which 1 - z would lose
        for (int64_t i = 0; i < n; i++) sums[2 * n + i] = -sums[i];
        apply(r->sigmoid, gates, sums, 3 * n);
        for (int64_t i = 0; i < n; i++) news[i] = r->resets_last ? h[i] : gates[n + i] * h[i];
        if (!recall(r, sums, news, NULL, 2 * n, 3 * n)) return false;
        for (int64_t i = 0; i < n; i++)
            sums[i] = x[2 * n + i] + (r->resets_last ? gates[n + i] : 1) * sums[2 * n + i];
        apply(r->tanh, news, sums, n);
        for (int64_t i = 0; i < n; i++) h[i] = gates[2 * n + i] * news[i] + gates[i] * h[i];
    }
    return true;
}

typedef struct {
    const Recurrence *recurrence;
    const Sequence *sequences;
    _Atomic bool failed;
} RecurrenceCall;

static void sequence_task(void *context, int64_t index) {
    RecurrenceCall *call = context;
    const Recurrence *r = call->recurrence;
    const Sequence *s = &call->sequences[index];
    for (int64_t t = 0; t < s->steps && !call->failed; t++) {
        if (!step(r, s->hidden, s->memory, s->x + t * r->x_step, s->scratch)) call->failed = true;
        memcpy(s->y + t * r->y_step, s->hidden, r->size * sizeof(double));
    }
}

bool run_recurrence(const Recurrence *r, const Sequence *sequences, int64_t count, int threads) {
    RecurrenceCall call = {r, sequences, false};
    parallel_for(sequence_task, &call, count, threads);
    return !call.failed;
}
