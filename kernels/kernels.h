// What Python calls. This file is also the cffi declaration, so it holds no preprocessor lines.
//
// C trusts its arguments: refonnx/native checks every operand and works out the geometry.

enum { MAX_RANK = 8, MAX_REGISTERS = 32 };

// The CPU levels that this machine can run, slowest first, and then NULL.
const char *level_name(int level);

// A function of one of the kinds in common.h, as built for one level. NULL if there is none.
typedef void (*Function)(void);
Function find_function(int level, const char *name);

// Where the elements of an operand lie, in the order in which they are wanted.
typedef struct {
    int itemsize, rank;  // The rank is at least 1, and no dimension is empty.
    int64_t shape[MAX_RANK];
    int64_t strides[MAX_RANK];  // In bytes; 0 broadcasts.
} View;

// One Loop over a block. The operands are in the first registers.
typedef struct {
    Function loop;
    int output, inputs[3];
    const void *table;  // If not NULL, stands for the second input.
} Step;

// Elementwise steps, run block by block through the cache. The last one writes the result.
typedef struct {
    int64_t size;
    int itemsize, operand_count, step_count, register_count;
    const View *operands;
    const Step *steps;
} Program;

void run_program(const Program *program, void *result, void *const *operands, int threads);

// Folds [outer, length, inner] into [parts, outer, inner]. Each part covers `span` of the length.
typedef struct {
    View view;
    Function widen;  // A Loop to the type that `fold` reads, or NULL.
    Function fold;   // One that goes along if `inner` is 1, and across if not.
    int itemsize;    // Of a result.
    int64_t outer, length, inner, parts, span;
} Reduction;

// `indices` is for the folds that find a position, and NULL for the others.
void run_reduction(const Reduction *reduction, void *results, void *indices, const void *x,
                   int threads);

// Maps each row of [count, length] to a row of the same type.
typedef struct {
    View view;
    Function function;
    Function widen, narrow;  // Loops to float64 and back for a 16-bit type, or NULL.
    int64_t count, length;
} Rows;

// What a row function may need besides its row. A pointer that is not wanted is NULL.
typedef struct {
    const double *scale, *bias;  // One row each.
    double epsilon;
    double *centres, *inverses;  // For each row: what was subtracted, and the factor after that.
    const int64_t *places;       // Where each row's scales and biases start, if rows differ.
    int64_t span;                // The elements that share a scale, or the pairs that turn.
} Norm;

// Returns false if a row was declined, or memory ran out.
bool run_rows(const Rows *rows, void *result, const void *x, const Norm *norm, int threads);

// Where the elements of a stack of matrices lie: at the sum of three offsets.
typedef struct {
    View matrices, rows, columns;
} Matrices;

enum { COLUMNS = 192 };  // The most in a block of a product.

// Weights of a few bits each, low bits first. Each block of a line has a scale and a zero point.
typedef struct {
    Function decode;              // A Decode, or NULL for weights of a plain type.
    const float *scales, *zeros;  // Without `zeros`, the middle code is zero.
    int64_t blocks;               // In a line. Each holds 2^shift codes.
    int shift;
} Codes;

// alpha a b + bias for each matrix, summed in float64. The bias is float64, with columns of rank 1.
//
// If `b` holds bytes, it is a (b - bias) in int32, and `a` and `bias` are int16.
typedef struct {
    Matrices a, b, bias;
    Function multiply;                  // A BlockFunction (see products.h).
    Function widen_a, widen_b, narrow;  // For a 16-bit type: Loops to float64, float32 and back.
    int itemsize;                       // Of a result.
    int64_t rows, depth, columns, block_rows, block_columns;
    double alpha;
    Codes codes;  // What `a` holds.
} Product;

// The bytes of scratch that each thread needs.
int64_t product_scratch(const Product *product);

// Computes the blocks from `first` to before `end`. `bias` may be NULL.
void run_product(const Product *product, void *result, const void *a, const void *b,
                 const void *bias, int64_t first, int64_t end, void *scratch, int threads);

// [count, vectors, depth] times `count` matrices, into [count, vectors, width].
typedef struct {
    View matrices;
    Function function;  // It goes across lines of `width` elements, or along lines of `depth`.
    int itemsize;       // Of the vectors and the results: float64, or int32 for bytes.
    int64_t count, vectors, depth, width;
    int64_t pitch, span;  // The bytes between two lines, and the results in a task.
    Codes codes;
} Thin;

void run_thin(const Thin *thin, void *results, const void *vectors, const void *matrices,
              int threads);

// How windows slide along one axis. `tile` of the `steps` are computed together.
typedef struct {
    int64_t size, stride, before, steps, tile;
} Slide;

// Maps [count, inputs, down.size, across.size] to [count, outputs, down.steps, across.steps].
typedef struct {
    Slide down, across;
    Function function;
    Function widen, narrow;  // Loops to the type of `function` and from it, or NULL.
    Function divide;         // For an average, or NULL.
    int itemsize, result_itemsize;
    int64_t count, inputs, outputs;
    int64_t filters, batch;  // The rows of the weights, and the groups in a task.
    // A tile is copied to [down.stride, across.stride, inputs, height, pitch].
    int64_t height, pitch, tap_count;
    const int64_t *taps;  // Where the first window's are in that copy.
} Windows;

// Runs the tasks from `first` to before `end`. `fill` is one element of padding. Each filter has
// float64 `weights`, or NULL, and one of `starts`. An average has a plane of divisors in place of
// the weights. Returns false if memory ran out.
bool run_windows(const Windows *windows, void *result, const void *x, const void *fill,
                 const void *weights, const void *starts, int64_t first, int64_t end, int threads);

// Maps float64 [outer, length, inner] to [outer, samples, inner].
typedef struct {
    int64_t outer, length, inner, taps, samples;
    const int64_t *indices;  // [taps, samples], as the weights are.
    const double *weights;
    double start;  // Of each sum: a zero of either sign.
} Resampling;

void run_resampling(const Resampling *resampling, void *result, const void *x, int threads);

// The positions of the `count` largest keys in each row, best first.
void select_largest(int64_t *positions, const int64_t *keys, int64_t rows, int64_t length,
                    int64_t count);

// Adds to the `count` boxes that are kept those from `first` to before `end` that overlap none of
// them too much, up to `most`. A box is two finite corners. Returns the new count.
int64_t suppress_boxes(int64_t *kept, int64_t count, int64_t most, const double *boxes,
                       int64_t first, int64_t end, float overlap);

// The cell of an RNN, a GRU or an LSTM, which have 1, 3 and 4 gates.
typedef struct {
    Function across, sigmoid, tanh;  // A ThinFunction for `weights`, and Loops of float64.
    int gates;
    bool resets_last;        // GRU's linear_before_reset.
    int64_t size, pitch;     // The hidden size, and the bytes between two lines of `weights`.
    int64_t x_step, y_step;  // In elements, and negative for a sequence that runs backward.
    const void *weights;
    const double *bias;
} Recurrence;

// `x` has been multiplied by its weights. `scratch` starts as 3 * (4 * size + 64) zeros.
typedef struct {
    int64_t steps;
    const double *x;
    double *y, *hidden, *memory, *scratch;
} Sequence;

// Fills `y` and updates the states. Returns false if a sum was not finite.
bool run_recurrence(const Recurrence *recurrence, const Sequence *sequences, int64_t count,
                    int threads);
