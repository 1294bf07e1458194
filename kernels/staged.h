// Loops to float32 that work in float64: a few short passes from `x` to `y`, by way of `u` and `v`.
// In one long pass the CPU would run out of independent work. `p` holds the node's attributes.
#pragma once

#include "exponential.h"

enum { STAGE = 256 };
#define STAGED(name, passes) STAGED_FROM(float32, name##_float32, passes)
#define STAGED_FROM(T, name, passes)                              \
    LOOP_HEAD(name) {                                             \
        for (int64_t done = 0; done < n; done += STAGE) {         \
            const T *x = (const T *)as + done;                    \
            MAYBE_UNUSED const float64 *p = bs;                   \
            float32 *y = (float32 *)out + done;                   \
            MAYBE_UNUSED _Alignas(64) float64 u[STAGE], v[STAGE]; \
            int64_t count = SMALLER(n - done, STAGE) & -GROUP;    \
            passes                                                \
        }                                                         \
    }
#define PASS(statement) \
    for (int64_t i = 0; i < count; i++) statement;
#define LIST_STAGED(name) ENTRY(name##_float32)
