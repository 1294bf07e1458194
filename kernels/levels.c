// Which builds of the loops this CPU can run. setup.py holds each level's compiler flags.
#include "common.h"

#define FAMILIES(X, level)                                                          \
    X(activations, level) X(arithmetic, level) X(casts, level) X(elementary, level) \
    X(products, level) X(reductions, level) X(rows, level) X(thin, level) X(windows, level)
#define DECLARE(family, level) extern const Entry family##_##level[];
#define LIST(family, level) family##_##level,
#define TABLES_OF(level)     \
    FAMILIES(DECLARE, level) \
    static const Entry *const level[] = {FAMILIES(LIST, level) NULL};

TABLES_OF(baseline)

#ifdef X86_LEVELS
#include <cpuid.h>

TABLES_OF(avx2)
TABLES_OF(avx512)
static const Entry *const *const TABLES[] = {baseline, avx2, avx512};

// __builtin_cpu_supports also asks whether the system saves the wide registers.
static int level_count(void) {
    unsigned a, b, c, d;
    bool f16c = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
    if (!(f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))) return 1;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide ? 3 : 2;
}
#else
static const Entry *const *const TABLES[] = {baseline};

static int level_count(void) { return 1; }
#endif

const char *level_name(int level) {
    static const char *const names[] = {"baseline", "avx2", "avx512"};
    return level < level_count() ? names[level] : NULL;
}

Function find_function(int level, const char *name) {
    for (const Entry *const *family = TABLES[level]; *family; family++)
        for (const Entry *entry = *family; entry->name; entry++)
            if (!strcmp(entry->name, name)) return entry->function;
    return NULL;
}
