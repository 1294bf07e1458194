// What Python calls. This file is also the cffi declaration, so it holds no preprocessor lines.
//
// C trusts its arguments: refonnx/native checks every operand and works out the geometry.

enum { MAX_RANK = 8, MAX_REGISTERS = 32 };

// The CPU levels that this machine can run, slowest first, and then NULL.
const char *level_name(int level);

// A Loop, Fold or RowFunction (see common.h), as built for one level. NULL if there is none.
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
} Norm;

// Returns false if a row was declined, or memory ran out.
bool run_rows(const Rows *rows, void *result, const void *x, const Norm *norm, int threads);

// Where the elements of a stack of matrices lie: at the sum of three offsets.
typedef struct {
    View matrices, rows, columns;
} Matrices;

enum { COLUMNS = 192 };  // The most in a block of a product.

// a b + bias for each matrix, summed in float64. The bias is float64, with columns of rank 1.
typedef struct {
    Matrices a, b, bias;
    Function multiply;       // A StripFunction (see products.h).
    Function widen, narrow;  // Loops to float64 and back.
    int itemsize;
    int64_t rows, depth, columns, block_rows, block_columns;
} Product;

// The bytes of scratch that each thread needs.
int64_t product_scratch(const Product *product);

// Computes the blocks from `first` to before `end`. `bias` may be NULL.
void run_product(const Product *product, void *result, const void *a, const void *b,
                 const void *bias, int64_t first, int64_t end, void *scratch, int threads);
