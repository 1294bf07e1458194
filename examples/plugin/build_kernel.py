from cffi import FFI

ffi = FFI()
ffi.cdef("void softsign(const float *x, float *y, size_t n);")
ffi.set_source(
    "_acme_kernel",
    """
    #include <math.h>

    /* In double and rounded once, as refonnx promises for an elementary function. */
    static void softsign(const float *x, float *y, size_t n) {
        for (size_t i = 0; i < n; i++)
            y[i] = isinf(x[i]) ? copysignf(1, x[i]) : (float)(x[i] / (1.0 + fabs(x[i])));
    }
    """,
)
