// Attention(queries, window, span, offsets, scores) -> y
//
// The window holds keys and then values for each frame of the history and of this chunk. A stream's
// heads are taken one at a time, so that all of a head's numbers stay in the cache.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/transpose.h"
#include "node.h"

typedef struct {
    float *offsets;  // [2, heads, places, head_width]
    float *scores;   // [heads, chunk, stride]
    size_t heads, head_width, chunk;
    size_t places, stride;  // the memories and the window's frames; the same, padded
} Attention;

// One head's operands, in the panels that the float product reads.
typedef struct {
    float *block, *keys, *values, *weights, *mixed;
} Work;

static void load_attention(void *memory, Load *load) {
    Attention *layer = memory;
    const Tensor offsets = weights(load, 3, "offsets", SHAPE(2, ANY, ANY, ANY));
    layer->heads = offsets.shape.sizes[1];
    layer->places = offsets.shape.sizes[2];
    layer->head_width = offsets.shape.sizes[3];
    layer->stride = round_up(layer->places, FLOAT_PANEL);
    layer->offsets = copy_weights(load, offsets);
    const Tensor scores = weights(load, 4, "scores", SHAPE(layer->heads, ANY, layer->places));
    layer->chunk = scores.shape.sizes[1];
    if (load->outcome.status) return;

    const size_t rows = layer->heads * layer->chunk;
    const Stored stored = {.data = scores.data, .is_float16 = scores.type == TYPE_FLOAT16};
    layer->scores = calloc(rows * layer->stride, sizeof(float));
    if (!layer->scores) fail(&load->outcome, "out of memory");
    for (size_t row = 0; layer->scores && row < rows; row++) {
        widen(stored, row * layer->places, layer->places, layer->scores + row * layer->stride);
    }
}

// Packs the keys and values of one head. `frames` is its first key in the window, and the places
// from `first` to `end` hold valid frames.
static void pack_head(const Attention *layer, const FloatKernels *floats, size_t head,
                      const uint16_t *frames, size_t memories, size_t first, size_t end,
                      const Work *work) {
    const size_t size = layer->head_width, width = layer->heads * size, places = layer->places;
    const float *key_offsets = layer->offsets + head * places * size;
    const float *value_offsets = key_offsets + layer->heads * places * size;
    for (size_t place = 0; place < layer->stride; place++) {
        const bool heard = place >= first && place < end;
        const uint16_t *key = heard ? frames + (place - memories) * 2 * width : NULL;
        float *row = work->block + place % FLOAT_PANEL * size;
        if (heard) floats->add_float16(key, key_offsets + place * size, size, row);
        if (!heard) memcpy(row, key_offsets + smaller(place, places - 1) * size, size * sizeof *row);
        if (place % FLOAT_PANEL == FLOAT_PANEL - 1) {
            float *panel = work->keys + (place + 1 - FLOAT_PANEL) * size;
            transpose(work->block, FLOAT_PANEL, size, size, panel);
        }
        for (size_t column = 0; place < places && column < size; column += FLOAT_PANEL) {
            const size_t count = smaller(FLOAT_PANEL, size - column);
            const float *offsets = value_offsets + place * size + column;
            float *line = work->values + column * places + place * FLOAT_PANEL;
            if (heard) floats->add_float16(key + width + column, offsets, count, line);
            if (!heard) memcpy(line, offsets, count * sizeof *line);
        }
    }
}

static void run_attention(const void *memory, Call *call) {
    const Attention *layer = memory;
    const size_t size = layer->head_width, width = layer->heads * size, chunk = layer->chunk;
    const size_t places = layer->places, stride = layer->stride;
    const size_t padded = round_up(size, FLOAT_PANEL);
    const Tensor queries = input(call, 0, "queries", SHAPE(ANY, chunk, width));
    const size_t batch = queries.shape.sizes[0];
    const Tensor window = input(call, 1, "window", SHAPE(batch, ANY, 2 * width));
    const size_t frames = window.shape.sizes[1];
    const int32_t *spans = input(call, 2, "span", SHAPE(batch, 2)).data;
    if (window.type != TYPE_FLOAT16) fail(&call->outcome, "window must be float16");
    if (frames < chunk || frames >= places) {
        fail(&call->outcome, "window must have from %zu to %zu frames", chunk, places - 1);
    }
    float *y = output(call, 0, queries.shape);
    const Work work = {
        scratch(call, FLOAT_PANEL * size, sizeof(float)),
        scratch(call, stride * size, sizeof(float)),
        scratch(call, places * padded, sizeof(float)),
        scratch(call, chunk * stride, sizeof(float)),
        scratch(call, (chunk + 1) * padded, sizeof(float)),
    };
    if (call->outcome.status) return;
    float *zeros = memset(work.mixed + chunk * padded, 0, padded * sizeof(float));
    memset(work.values, 0, places * padded * sizeof(float));

    const size_t memories = places - frames;
    for (size_t stream = 0; stream < batch; stream++) {
        size_t bounds[2];
        for (size_t side = 0; side < 2; side++) {
            const int64_t place = (int64_t)(places - chunk) + spans[2 * stream + side];
            bounds[side] = place < (int64_t)memories ? memories : smaller(place, places);
        }
        const uint16_t *heard = (const uint16_t *)window.data + stream * frames * 2 * width;
        for (size_t head = 0; head < layer->heads; head++) {
            const size_t corner = stream * chunk * width + head * size;
            pack_head(layer, call->floats, head, heard + head * size, memories, bounds[0],
                      bounds[1], &work);
            call->floats->multiply_float32(&(Product){
                .weights = (const char *)work.keys, .depth = size, .columns = places,
                .rows = (const char *)((const float *)queries.data + corner),
                .row_count = chunk, .row_bytes = width * sizeof(float),
                .start = layer->scores + head * chunk * stride, .start_stride = stride,
                .out = work.weights, .out_stride = stride,
            });
            for (float *row = work.weights; row < work.weights + chunk * stride; row += stride) {
                for (size_t place = memories; place < bounds[0]; place++) row[place] = -INFINITY;
                for (size_t place = bounds[1]; place < places; place++) row[place] = -INFINITY;
                call->floats->softmax(row, places);
            }
            call->floats->multiply_float32(&(Product){
                .weights = (const char *)work.values, .depth = places, .columns = size,
                .rows = (const char *)work.weights,
                .row_count = chunk, .row_bytes = stride * sizeof(float),
                .start = zeros, .out = work.mixed, .out_stride = padded,
            });
            for (size_t frame = 0; frame < chunk; frame++) {
                memcpy(y + corner + frame * width, work.mixed + frame * padded, size * sizeof *y);
            }
        }
    }
}

static void release_attention(void *memory) {
    Attention *layer = memory;
    free(layer->offsets);
    free(layer->scores);
}

const Op attention_op = {
    "Attention", "fwiww", "f", sizeof(Attention), load_attention, run_attention, release_attention,
};
