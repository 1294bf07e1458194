// Calls every avx512 function and its avx2 twin on the same operands, and compares all bits of
// the results and of what lies just past them. Any NaN equals any other.
#include "levels.c"
#include "products.h"

#define LEFT_OUT(family, level) const Entry family##_##level[] = {{NULL, NULL}};
FAMILIES(LEFT_OUT, baseline)

void say(const char *text);

enum { ROOM = 1 << 17, PAST = 128 };
static _Alignas(64) char in[3][ROOM], out[2][ROOM], extra[2][ROOM];
static const int LENGTHS[] = {1, 2, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 129, 500, 1023, 1024};
#define COUNT(array) (int)(sizeof array / sizeof *array)

// The function under test, on avx2 and on avx512.
static const char *name;
static Function twins[2];
static int comparisons, differences;
#define EACH_LEVEL for (int level = 0; level < 2; level++)

static bool has_at(const char *word, bool at_end) {
    for (const char *from = name; *from; from++) {
        int i = 0;
        while (word[i] && from[i] == word[i]) i++;
        if (!word[i] && !(at_end && from[i])) return true;
    }
    return false;
}
static bool has(const char *word) { return has_at(word, false); }

// Operands and results go by the bytes in a float, or by 0 if they are none of those two.
static int last_type(void) { return has_at("float32", true) ? 4 : has_at("float64", true) ? 8 : 0; }
static int first_type(void) {
    return has("cast_float64") || has("of_sum") ? 8 : has("float32") ? 4 : has("float64") ? 8 : 0;
}

static uint64_t random_bits(void) {
    static uint64_t state = 88172645463325252;
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return state;
}

typedef enum { PLAIN, MIXED, BITS, SPECIAL, KINDS } Kind;

static void fill(void *to, int n, int type, Kind kind) {
    static const double floats[] = {0,       -0.0,    1,      -1,    0.5,    2,       3,
                                    1 / 0.,  -1 / 0., 0 / 0., 1e-45, 1e-38,  3.4e38,  -3.4e38,
                                    5e-324,  1.7e308, 88.7,   -104,  0x1p31, -0x1p31, 0x1p63,
                                    -0x1p63, 65520,   709.8,  -745};
    static const uint64_t integers[] = {
        0, 1, -1, 1ul << 63, 0x8000000080000000, 0x8080808080808080};
    for (int i = 0; i < n; i++) {
        uint64_t bits = random_bits();
        bool special = kind == SPECIAL || (kind == MIXED && bits % 64 == 0);
        double x = special ? floats[(bits >> 8) % COUNT(floats)] : (int)(bits >> 40) / 0x1p20 - 8;
        if (kind == BITS) ((uint64_t *)to)[i] = bits;
        else if (type == 4) ((float *)to)[i] = x;
        else if (type == 8) ((double *)to)[i] = x;
        else
            ((uint64_t *)to)[i] =
                special ? integers[(bits >> 8) % COUNT(integers)] : bits & 0x0303030303030303;
    }
}

static void clear(int bytes) {
    EACH_LEVEL memset(out[level], 0x55, bytes + PAST), memset(extra[level], 0, bytes + PAST);
}

static bool is_same(const char *a, const char *b, int bytes, int type) {
    for (int i = 0; i < bytes + PAST; i += type == 8 ? 8 : 4) {
        const float *x = (const float *)(a + i), *y = (const float *)(b + i);
        const double *u = (const double *)x, *v = (const double *)y;
        if (type == 8 ? *(uint64_t *)u != *(uint64_t *)v && !(*u != *u && *v != *v)
                      : *(uint32_t *)x != *(uint32_t *)y && !(type && *x != *x && *y != *y))
            return false;
    }
    return true;
}

static void expect(bool same) { comparisons++, differences += !same; }
static void expect_same(int bytes, int type) { expect(is_same(out[0], out[1], bytes, type)); }

static void check_loop(void) {
    static const double attributes[] = {0.75, 1.25, 1.5, 0};
    bool gives_integers = has("equal") || has("less_") || has("rank");
    int result = gives_integers ? 0 : has("power") || has("rescale") ? 8 : last_type();
    for (int trial = 0; trial < 2 * KINDS; trial++) {
        int n = trial < KINDS ? GROUP : BLOCK, skew = trial % 3 * 8;
        if (has("look_up")) fill(in[1], ROOM / 8, 0, BITS);
        for (int i = 0; i < 3; i++) fill(in[i] + skew, n, first_type(), trial % KINDS);
        if (has("where") || has("cast_boolean"))
            for (int i = 0; i < n; i++) in[0][skew + i] &= 1;
        if (has("swish") || has("unit") || has("_relu") || has("hard"))
            memcpy(in[1] + skew, attributes, sizeof attributes);
        const char *second = has("look_up") ? in[1] : in[1] + skew;
        clear(8 * n + skew);
        EACH_LEVEL((Loop *)twins[level])(out[level] + skew, in[0] + skew, second, in[2] + skew, n);
        expect_same(8 * n + skew, result);
    }
}

static void check_fold(int n, Kind kind) {
    for (int i = 0; i < 2; i++) fill(in[i], n, first_type(), kind);
    clear(8 * n);
    EACH_LEVEL for (int i = 0; i < 2; i++)((Fold *)twins[level])(
        out[level], (int64_t *)extra[level], in[i], n, i * n);
    expect_same(8 * n, first_type() && (has("sum") || has("product")) ? 8 : first_type());
    expect(is_same(extra[0], extra[1], 8 * n, 0));
}

static void check_row(int n, Kind kind) {
    static _Alignas(64) double work[BLOCK];
    static const int64_t places[] = {1};
    bool done[2], by_place = has("rotate") || (has("layer") && n % 3 == 0);
    fill(in[0], padded(n), last_type(), kind), fill(in[1], n + 1, 8, PLAIN),
        fill(in[2], n + 1, 8, PLAIN);
    clear(8 * n);
    EACH_LEVEL {
        double *statistics = (double *)extra[level];
        statistics[0] = 0.25, statistics[1] = 3;
        Norm norm = {(double *)in[1],
                     has("layer") && !by_place && n % 2 ? NULL : (double *)in[2],
                     1e-5,
                     statistics,
                     statistics + 1,
                     by_place ? places : NULL,
                     n / 3};
        done[level] = ((RowFunction *)twins[level])(out[level], in[0], work, n, &norm, 0);
    }
    expect_same(8 * n, last_type());
    expect(done[0] == done[1] && is_same(extra[0], extra[1], 0, 8));
}

static Codes codes_for(int n, Function decode) {
    fill(in[2], 2 * BLOCK, 4, PLAIN);
    const float *tables = (const float *)in[2];
    return (Codes){decode, tables, n % 2 ? NULL : tables + BLOCK, divide_up(n, 32), 5};
}

static void check_decode(int n, Kind kind) {
    Codes codes = codes_for(n, NULL);
    fill(in[0], BLOCK, 0, kind);
    clear(8 * n);
    EACH_LEVEL((Decode *)twins[level])((double *)out[level], &codes, in[0], 1, 16, n);
    expect_same(8 * n, 8);
}

static void check_thin(int n, Kind kind) {
    bool bytes = has("int8"), across = has("across");
    int depth = across ? 9 : n, width = across ? n : 2, vectors = 3;
    fill(in[0], depth * width, first_type(), first_type() ? kind : BITS);
    fill(in[1], vectors * depth, 8, PLAIN);
    for (int i = 0; bytes && i < vectors * depth; i++) ((int32_t *)in[1])[i] %= 256;
    int size = first_type() ? first_type() : bytes ? 1 : 2;
    Thin thin = {.vectors = vectors, .depth = depth, .width = width, .pitch = n * size};
    if (has("codes")) thin.codes = codes_for(n, find_function(1, "decode_4"));
    clear(8 * vectors * width);
    EACH_LEVEL((ThinFunction *)twins[level])(&thin, out[level], in[1], in[0], 0, width);
    expect_same(8 * vectors * width, bytes ? 0 : 8);
}

static void check_window(int n, Kind kind) {
    static const int64_t taps[] = {0, 1, 2, 37, 38};
    fill(in[0], padded(n) + GROUP, last_type(), kind), fill(in[1], COUNT(taps), 8, PLAIN);
    clear(8 * padded(n));
    EACH_LEVEL((WindowFunction *)twins[level])(out[level], in[0], taps, (double *)in[1],
                                               COUNT(taps), n % 2 ? -0.0 : -3, padded(n));
    expect_same(8 * padded(n), last_type());
}

static View line_of(int size, int64_t length, int64_t step) {
    return (View){size, 1, {length}, {step * size}};
}

// The columns of B lie side by side, have gaps, or lie far apart.
static void check_block(int n, Kind kind) {
    static _Alignas(64) char scratch[sizeof(Scratch) + sizeof(double[2 * STRIP][COLUMNS])];
    int size = has("float32") ? 4 : has("halves") ? 2 : 1, wide = size == 2 ? 2 : 4;
    int rows = STRIP + 1, columns = n % 50 + 1, depth = n < 1000 ? n % 20 + 1 : n - 630;
    int across = kind == PLAIN ? 1 : kind == BITS ? depth : 2, a_size = size == 4 ? 4 : 2;
    int down = kind == BITS ? 1 : across * columns, type = size == 4 ? 4 : 0;
    fill(in[0], rows * depth, type, kind);
    fill(in[1], divide_up(2 * depth * columns * size, type ? type : 8), type, kind);
    fill(in[2], columns, 8, PLAIN);
    // is_same knows no NaN of 16 bits, so these are all below 2.
    for (int i = 1; size == 2 && i < 4 * depth * (rows + columns); i += 2)
        in[0][i] &= 0xBF, in[1][i] &= 0xBF;
    clear(rows * columns * wide);
    EACH_LEVEL {
        View one = line_of(size, 1, 0);
        Product p = {{one, line_of(a_size, rows, depth), line_of(a_size, depth, 1)},
                     {one, line_of(size, depth, down), line_of(size, columns, across)},
                     {one, one, line_of(8, columns, n % 2)},
                     twins[level],
                     find_function(1, "cast_float16_float64"),
                     find_function(1, "cast_float16_float32"),
                     find_function(1, "cast_float64_float16"),
                     wide};
        p.rows = p.block_rows = rows, p.columns = p.block_columns = columns;
        p.depth = depth, p.alpha = n % 3 ? 1 : 0.75;
        Operands operands = {out[level], in[0], in[1], in[2]};
        ((BlockFunction *)twins[level])(&p, &operands, (Scratch *)scratch, 0);
    }
    expect_same(rows * columns * wide, type);
}

static void at_each_length(void check(int, Kind)) {
    for (Kind kind = 0; kind < KINDS; kind++)
        for (int i = 0; i < COUNT(LENGTHS); i++) check(LENGTHS[i], kind);
}

// A function of a new family makes no comparison, which fails the check.
static void check(const Entry *family) {
    bool loops = family == activations_avx512 || family == arithmetic_avx512 ||
                 family == casts_avx512 || family == elementary_avx512;
    if (loops) check_loop();
    else if (family == products_avx512) at_each_length(check_block);
    else if (family == reductions_avx512) at_each_length(check_fold);
    else if (family == rows_avx512) at_each_length(check_row);
    else if (family == thin_avx512) at_each_length(has("decode") ? check_decode : check_thin);
    else if (family == windows_avx512) at_each_length(check_window);
}

static void report(const Entry *family, const char *function, Function wide) {
    name = function, twins[0] = find_function(1, name), twins[1] = wide;
    comparisons = differences = 0;
    check(family);
    say(!comparisons ? "\nunchecked " : differences ? "\ndiffers " : "\nagrees "), say(name);
}

void compare_levels(void) {
    if (!level_name(2)) return;
    // A wrong twin, for run.py to see that a difference is reported.
    report(arithmetic_avx512, "add_float32", find_function(2, "subtract_float32"));
    for (const Entry *const *family = avx512; *family; family++)
        for (const Entry *entry = *family; entry->name; entry++)
            report(*family, entry->name, entry->function);
    say("\nfinished all\n");
}
