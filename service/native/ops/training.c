// The int8 products on plain arrays, for training. Arrays are dense and row-major, and the width
// of every result is a multiple of FLOAT_PANEL. Each function fails only when memory runs out.
#include <stdlib.h>

#include "kernels/matrix.h"
#include "kernels/transpose.h"

// Rows that are quantised together and stay in the cache while the weights pass.
enum { ROW_BLOCK = 64 };
// Frames that share their scales in a weight gradient. Gradients differ widely between frames.
// An odd multiple of 8 keeps the panels on different sets of the cache.
enum { FRAME_BLOCK = 328 };

static const InstructionSet *fastest(void) {
    const InstructionSet *const *set = instruction_sets;
    while (!(*set)->runs_here()) set++;
    return *set;
}

void stapes_matrix_free(Matrix *matrix) {
    if (matrix) matrix_free(matrix);
    free(matrix);
}

Matrix *stapes_matrix_new(const float *weights, size_t inputs, size_t outputs) {
    Matrix *matrix = calloc(1, sizeof *matrix);
    const Stored stored = {.data = weights, .is_brief = true};
    if (matrix && matrix_pack(matrix, fastest(), true, stored, inputs, outputs)) return matrix;
    stapes_matrix_free(matrix);
    return NULL;
}

// out = bias + x matrix, or with `accumulate` out += x matrix. The bias may be null.
bool stapes_matrix_apply(Matrix *matrix, const float *x, size_t count, const float *bias,
                         bool accumulate, float *out) {
    char *rows = calloc(ROW_BLOCK, matrix->row_bytes);
    if (!rows) return false;
    for (size_t i = 0; i < matrix->outputs; i++) matrix->bias[i] = bias ? bias[i] : 0;
    for (size_t first = 0; first < count; first += ROW_BLOCK) {
        const size_t block = smaller(ROW_BLOCK, count - first);
        for (size_t row = 0; row < block; row++) {
            matrix_prepare(matrix, x + (first + row) * matrix->inputs, rows, row);
        }
        if (accumulate) {
            matrix_accumulate(matrix, rows, block, out + first * matrix->stride, false);
        } else {
            matrix_multiply(matrix, rows, block, out + first * matrix->stride);
        }
    }
    free(rows);
    return true;
}

// out [inputs, outputs] += transpose(x) d_y. The gradient takes the weights' place, where zero is
// exact: the many small values of a gradient would otherwise all be rounded the same way.
bool stapes_weight_gradient(const float *x, const float *d_y, size_t frames, size_t inputs,
                            size_t outputs, float *out) {
    float *columns = malloc(inputs * FRAME_BLOCK * sizeof(float));
    bool ok = columns;
    for (size_t first = 0; ok && first < frames; first += FRAME_BLOCK) {
        const size_t block = smaller(FRAME_BLOCK, frames - first);
        Matrix *matrix = stapes_matrix_new(d_y + first * outputs, block, outputs);
        transpose(x + first * inputs, block, inputs, inputs, columns);
        ok = matrix && stapes_matrix_apply(matrix, columns, inputs, NULL, true, out);
        stapes_matrix_free(matrix);
    }
    free(columns);
    return ok;
}
