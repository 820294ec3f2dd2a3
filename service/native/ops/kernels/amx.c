// The int8 product on AMX tiles. 64 rows of depth of a packed panel are a tile as they lie, and the
// sums are exact, so this gives the bits of every other int8 product.
#ifdef __x86_64__
#include <immintrin.h>

#define LANES 16
#define TARGET __attribute__((target("avx512f,amx-tile,amx-int8")))
#include "vectors.h"
#include "x86.h"

enum { TILE_ROWS = 16, TILE_DEPTH = 64, COLUMNS = 2 * INT8_PANEL };
enum { FEWEST_ROWS = 3 };  // With fewer, setting the tiles up costs more than they save.

// Tiles 0 to 3 hold sums, 4 and 5 rows, and 6 and 7 weights.
typedef struct {
    uint8_t palette, unused[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} Layout;

typedef int32_t Sums[2 * TILE_ROWS][COLUMNS];

// Two panels times the tile of rows at `upper`, and that at `lower` unless it is null.
INLINE void multiply_tiles(const Product *product, const char *weights, const char *upper,
                           const char *lower, Sums sums) {
    const size_t depth = product->depth, row_bytes = product->row_bytes;
    _tile_zero(0);
    _tile_zero(1);
    if (lower) _tile_zero(2);
    if (lower) _tile_zero(3);
    for (size_t k = 0; k < depth; k += TILE_DEPTH) {
        _tile_loadd(4, upper + k, row_bytes);
        _tile_loadd(6, weights + k * INT8_PANEL, CACHE_LINE);
        _tile_dpbusd(0, 4, 6);
        _tile_loadd(7, weights + (depth + k) * INT8_PANEL, CACHE_LINE);
        _tile_dpbusd(1, 4, 7);
        if (!lower) continue;
        _tile_loadd(5, lower + k, row_bytes);
        _tile_dpbusd(2, 5, 6);
        _tile_dpbusd(3, 5, 7);
    }
    _tile_stored(0, sums[0], sizeof sums[0]);
    _tile_stored(1, sums[0] + INT8_PANEL, sizeof sums[0]);
    if (lower) _tile_stored(2, sums[TILE_ROWS], sizeof sums[0]);
    if (lower) _tile_stored(3, sums[TILE_ROWS] + INT8_PANEL, sizeof sums[0]);
    __asm__ volatile("" : : "r"(sums) : "memory");  // GCC does not know that they store.
}

// Writes the results of the rows from `row` to `end`, and reads ahead `lines` for each.
INLINE void finish_rows(const Product *product, size_t column, size_t row, size_t end,
                        const int32_t *sums, uintptr_t *ahead, size_t lines) {
    Floats scales[2], totals[2];
    UNROLLED for (int v = 0; v < 2; v++) {
        scales[v] = load(product->scales + column + v * LANES);
        totals[v] = __builtin_convertvector(load_ints(product->sums + column + v * LANES), Floats);
    }
    for (; row < end; row++, sums += COLUMNS) {
#pragma GCC unroll 1
        for (size_t line = 0; line < lines; line++, *ahead += CACHE_LINE) {
            __builtin_prefetch((const void *)*ahead, 0, 2);
        }
        RowScale x;
        memcpy(&x, product->rows + row * product->row_bytes + product->depth, sizeof x);
        const float *start = product->start + row * product->start_stride + column;
        float *out = product->out + row * product->out_stride + column;
        UNROLLED for (int v = 0; v < 2; v++) {
            Floats sum = dequantize(load_ints(sums + v * LANES), x, totals[v], scales[v]);
            store(out + v * LANES, sum + load(start + v * LANES));
        }
    }
}

TARGET static void multiply_int8(const Product *shared) {
    if (shared->row_count < FEWEST_ROWS) {
        avx512_vnni.multiply_int8(shared);
        return;
    }
    const Product product = *shared;  // The compiler can see that no store changes a copy.
    const size_t count = product.row_count, height = smaller(count, TILE_ROWS);
    Layout layout = {.palette = 1};
    for (int tile = 0; tile < 8; tile++) {
        layout.row_bytes[tile] = CACHE_LINE;
        layout.rows[tile] = (uint8_t)(tile < 6 ? height : TILE_DEPTH / 4);
    }
    __asm__ volatile("" : : "r"(&layout) : "memory");  // GCC 12 thinks that only 8 bytes are read.
    _tile_loadconfig(&layout);

    _Alignas(CACHE_LINE) Sums sums;
    const size_t bytes = COLUMNS * product.depth, lines = (bytes / CACHE_LINE + count - 1) / count;
    for (size_t turn = 0; turn * COLUMNS < product.columns; turn++) {
        const size_t column = panel_column(&product, COLUMNS, turn);
        const char *weights = product.weights + column * product.depth;
        uintptr_t ahead = next_panel(&product, weights, bytes);
        for (size_t row = 0; row < count; row += 2 * TILE_ROWS) {
            // A last tile that would pass the end is moved back, and repeats some rows.
            const size_t middle = smaller(row + TILE_ROWS, count), upper = middle - height;
            const size_t end = smaller(middle + TILE_ROWS, count), lower = end - height;
            const char *rows = product.rows + upper * product.row_bytes;
            if (end > middle) {
                const char *more = product.rows + lower * product.row_bytes;
                multiply_tiles(&product, weights, rows, more, sums);
            } else {
                multiply_tiles(&product, weights, rows, NULL, sums);
            }
            finish_rows(&product, column, row, middle, sums[row - upper], &ahead, lines);
            if (end == middle) break;
            finish_rows(&product, column, middle, end, sums[TILE_ROWS + middle - lower], &ahead,
                        lines);
        }
    }
    _tile_release();  // or every switch of threads would save 8 KB of tiles
}

const InstructionSet amx = {"amx", has_amx, &avx512_floats, multiply_int8, TILE_DEPTH};
#endif
