// The int8 product of one panel. The including file defines:
//   TILE_ROWS      how many rows' sums fit in registers, 4 or 8
//   Inputs         eight bytes of a row, as load_inputs gives them
//   INPUT_OFFSET   what load_inputs subtracts from each byte
//   add_dots       adds each column's eight products to its lane
// The sums are exact, so every instruction set gives the same bits.
#pragma once

enum { PANEL_VECTORS = INT8_PANEL / LANES, QUAD_BYTES = 4 * INT8_PANEL };

INLINE void int8_tile(const Panel *panel, size_t first, const int rows, Prefetcher *ahead) {
    const size_t depth = panel->depth, row_bytes = panel->row_bytes;
    const char *inputs = panel->rows + first * row_bytes;
    const char *weights = panel->weights;
    Ints sums[TILE_ROWS][PANEL_VECTORS];
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
            sums[row][v] = load_ints(panel->sums + v * LANES) * INPUT_OFFSET;
        }
    }

    for (size_t k = 0; k < depth; k += INT8_DEPTH, weights += 2 * QUAD_BYTES) {
        prefetch(ahead);
        prefetch(ahead);
        UNROLLED for (int row = 0; row < rows; row++) {
            Inputs x = load_inputs(inputs + row * row_bytes + k);
            UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
                const char *low = weights + v * sizeof(Ints);
                sums[row][v] =
                    add_dots(sums[row][v], x, load_ints(low), load_ints(low + QUAD_BYTES));
            }
        }
    }

    const float *scales = panel->scales, *start = panel->start + first * panel->start_stride;
    const int32_t *column_sums = panel->sums;
    const size_t start_stride = panel->start_stride, out_stride = panel->out_stride;
    float *out = panel->out + first * out_stride;
    UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
        Floats column_scale = load(scales + v * LANES);
        Floats column_sum = __builtin_convertvector(load_ints(column_sums + v * LANES), Floats);
        UNROLLED for (int row = 0; row < rows; row++) {
            RowScale x;
            memcpy(&x, inputs + row * row_bytes + depth, sizeof x);
            Floats sum = __builtin_convertvector(sums[row][v], Floats);
            sum = (sum * x.scale + column_sum * x.offset) * column_scale;
            store(out + row * out_stride + v * LANES,
                  sum + load(start + row * start_stride + v * LANES));
        }
    }
}

TARGET static void multiply_int8(const Panel *panel) {
    const size_t count = panel->row_count;
    const unsigned tiles = (unsigned)((count + TILE_ROWS - 1) / TILE_ROWS);
    Prefetcher ahead = {(uintptr_t)panel->next_weights, (QUAD_BYTES + tiles - 1) / tiles};
    size_t row = 0;
    for (; row + TILE_ROWS <= count; row += TILE_ROWS) int8_tile(panel, row, TILE_ROWS, &ahead);
    if (TILE_ROWS > 4 && row + 4 <= count) {
        int8_tile(panel, row, 4, &ahead);
        row += 4;
    }
    if (count - row == 3) int8_tile(panel, row, 3, &ahead);
    if (count - row == 2) int8_tile(panel, row, 2, &ahead);
    if (count - row == 1) int8_tile(panel, row, 1, &ahead);
}
