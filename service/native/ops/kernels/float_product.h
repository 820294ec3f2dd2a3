// The float product of one panel. The including file defines multiply_add, and with HAS_FLOAT16
// also load_float16. Each output adds its terms in order of depth, whatever the tile's shape.
#pragma once

enum { TALL_ROWS = 6, TALL_VECTORS = 2, WIDE_VECTORS = 4 };

INLINE Floats load_weights(const char *source, const size_t weight_bytes) {
#ifdef HAS_FLOAT16
    if (weight_bytes == 2) return load_float16(source);
#endif
    (void)weight_bytes;
    return (Floats)load_ints(source);
}

INLINE void float_tile(const Panel *panel, const size_t weight_bytes, size_t first, const int rows,
                       size_t column, const int vectors, Prefetcher *ahead) {
    const size_t depth = panel->depth, stride = panel->row_bytes / sizeof(float);
    const size_t start_stride = panel->start_stride, out_stride = panel->out_stride;
    const float *inputs = (const float *)panel->rows + first * stride;
    const float *start = panel->start + first * start_stride + column;
    float *out = panel->out + first * out_stride + column;
    Floats sums[TALL_ROWS][WIDE_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[row][v] = load(start + row * start_stride + v * LANES);
        }
    }

    for (size_t k = 0; k < depth; k++) {
        const char *weights = panel->weights + (k * FLOAT_PANEL + column) * weight_bytes;
        prefetch(ahead);
        if (weight_bytes == 4 && vectors == WIDE_VECTORS) prefetch(ahead);
        UNROLLED for (int row = 0; row < rows; row++) {
            Floats x = splat(inputs[row * stride + k]);
            UNROLLED for (int v = 0; v < vectors; v++) {
                Floats weight = load_weights(weights + v * LANES * weight_bytes, weight_bytes);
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

INLINE void float_rows(const Panel *panel, const size_t weight_bytes, size_t first, const int rows,
                       Prefetcher *ahead) {
    // Few rows need a wide tile to keep enough independent sums in flight.
    const int vectors = rows <= 2 ? WIDE_VECTORS : TALL_VECTORS;
    for (size_t column = 0; column < panel->columns; column += vectors * LANES) {
        float_tile(panel, weight_bytes, first, rows, column, vectors, ahead);
    }
}

INLINE void float_panel(const Panel *panel, const size_t weight_bytes) {
    const size_t count = panel->row_count;
    const unsigned tiles = (unsigned)((count + TALL_ROWS - 1) / TALL_ROWS);
    const unsigned bytes = count <= 2 ? 8 * LANES : TALL_VECTORS * LANES * weight_bytes;
    Prefetcher ahead = {(uintptr_t)panel->next_weights, (bytes + tiles - 1) / tiles};
    size_t row = 0;
    for (; row + TALL_ROWS <= count; row += TALL_ROWS) {
        float_rows(panel, weight_bytes, row, TALL_ROWS, &ahead);
    }
    if (count - row == 5) float_rows(panel, weight_bytes, row, 5, &ahead);
    if (count - row == 4) float_rows(panel, weight_bytes, row, 4, &ahead);
    if (count - row == 3) float_rows(panel, weight_bytes, row, 3, &ahead);
    if (count - row == 2) float_rows(panel, weight_bytes, row, 2, &ahead);
    if (count - row == 1) float_rows(panel, weight_bytes, row, 1, &ahead);
}

TARGET static void multiply_float32(const Panel *panel) { float_panel(panel, 4); }

#ifdef HAS_FLOAT16
TARGET static void multiply_float16(const Panel *panel) { float_panel(panel, 2); }
#endif
