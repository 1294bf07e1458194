// The blocks in which a matrix product goes through the caches.
#pragma once

#include "common.h"

enum {
    STRIP = 6,    // Rows of A that are multiplied together. They stay in the first cache.
    DEPTH = 192,  // Terms of each sum that are added in one pass.
    PANEL = 8,    // Columns of B that lie side by side. COLUMNS of them stay in the second cache.
};

typedef double Panel[DEPTH][PANEL];

// sums += a b for STRIP rows, or sums = a b if `fresh`. It may go on to a multiple of two panels.
// For bytes, the lines of `a` and the panels start with int16, and the lines of sums with int32.
typedef void StripFunction(double sums[][COLUMNS], const double a[][DEPTH], const Panel *b,
                           int depth, int columns, bool fresh);
