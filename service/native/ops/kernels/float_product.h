// The float product. The including file defines multiply_add, and with HAS_FLOAT16
// also load_float16. Each output adds its terms in order of depth, whatever the tile's shape.
#pragma once

// With 16 lanes come 32 registers, and two vectors are a whole panel.
enum { TALL_ROWS = LANES < 16 ? 6 : 8, TALL_VECTORS = 2, WIDE_VECTORS = LANES < 16 ? 4 : 2 };

INLINE Floats load_weights(const char *source, const size_t weight_bytes) {
#ifdef HAS_FLOAT16
    if (weight_bytes == 2) return load_float16(source);
#endif
    (void)weight_bytes;
    return (Floats)load_ints(source);
}

INLINE void float_tile(const Product *product, const char *weights, const size_t weight_bytes,
                       size_t first, const int rows, size_t column, const int vectors,
                       Prefetcher *ahead) {
    const size_t depth = product->depth, stride = product->row_bytes / sizeof(float);
    const size_t start_stride = product->start_stride, out_stride = product->out_stride;
    const float *inputs = (const float *)product->rows + first * stride;
    const float *start = product->start + first * start_stride + column;
    float *out = product->out + first * out_stride + column;
    Floats sums[TALL_ROWS][WIDE_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[row][v] = load(start + row * start_stride + v * LANES);
        }
    }

    for (size_t k = 0; k < depth; k++) {
        const char *line = weights + (k * FLOAT_PANEL + column % FLOAT_PANEL) * weight_bytes;
        prefetch(ahead);
        if (weight_bytes == 4 && vectors == WIDE_VECTORS) prefetch(ahead);
        UNROLLED for (int row = 0; row < rows; row++) {
            Floats x = splat(inputs[row * stride + k]);
            UNROLLED for (int v = 0; v < vectors; v++) {
                Floats weight = load_weights(line + v * LANES * weight_bytes, weight_bytes);
                sums[row][v] = multiply_add(x, weight, sums[row][v]);
            }
        }
    }

    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            store(out + row * out_stride + v * LANES, sums[row][v]);
        }
    }
}

INLINE void float_rows(const Product *product, const char *weights, const size_t weight_bytes,
                       size_t first, const int rows, size_t column, Prefetcher *ahead) {
    // Few rows need a wide tile to keep enough independent sums in flight.
    const int vectors = rows <= 2 ? WIDE_VECTORS : TALL_VECTORS;
    const size_t end = smaller(column + FLOAT_PANEL, product->columns);
    for (; column < end; column += vectors * LANES) {
        float_tile(product, weights, weight_bytes, first, rows, column, vectors, ahead);
    }
}

INLINE void float_panels(const Product *shared, const size_t weight_bytes) {
    const Product product = *shared;  // The compiler can see that no store changes a copy.
    const size_t count = product.row_count, passes = (count + TALL_ROWS - 1) / TALL_ROWS;
    const size_t vectors = count <= 2 ? WIDE_VECTORS : TALL_VECTORS;
    const size_t bytes = vectors * LANES * (vectors == WIDE_VECTORS ? 2 : weight_bytes);
    const size_t pace = (bytes + passes - 1) / passes, column_bytes = product.depth * weight_bytes;
    for (size_t turn = 0; turn * FLOAT_PANEL < product.columns; turn++) {
        const size_t column = panel_column(&product, FLOAT_PANEL, turn);
        const char *weights = product.weights + column * column_bytes;
        Prefetcher ahead = {next_panel(&product, weights, FLOAT_PANEL * column_bytes), pace};
        size_t row = 0;
#define ROWS(rows) float_rows(&product, weights, weight_bytes, row, rows, column, &ahead)
        for (; row + TALL_ROWS <= count; row += TALL_ROWS) ROWS(TALL_ROWS);
#define REST(rows) if (rows < TALL_ROWS && count - row == rows) ROWS(rows)
        REST(1); REST(2); REST(3); REST(4); REST(5); REST(6); REST(7);
#undef REST
#undef ROWS
    }
}

TARGET static void multiply_float32(const Product *product) { float_panels(product, 4); }

#ifdef HAS_FLOAT16
TARGET static void multiply_float16(const Product *product) { float_panels(product, 2); }
#endif
