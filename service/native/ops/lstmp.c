// Lstmp(x, h, c, span, input_weight, recurrent_weight, bias, projection?, peepholes?) -> y, h, c
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "node.h"

// A pass takes the input product for this many (frame, stream) pairs at once: enough to pay for
// reading the weights, and few enough that the gates stay in the cache.
enum { PASS_ROWS = 32 };

typedef struct {
    Matrix input, recurrent, projection;  // without a projection, its sizes are zero
    Cell cell;
    Activation projection_activation;
    float projection_clip;
    bool reverse;
} Lstmp;

typedef struct {
    const Lstmp *layer;
    const FloatKernels *floats;
    size_t frames;
    const float *x;
    const int32_t *spans;
    float *y, *h, *c;
    char *rows;
    float *gates, *cell_output, *projected;
} Step;

static void load_lstmp(void *memory, Load *load) {
    Lstmp *layer = memory;
    Cell *cell = &layer->cell;
    cell->gate = activation_setting(load, "gate_activation", SIGMOID);
    cell->candidate = activation_setting(load, "candidate_activation", TANH);
    cell->output = activation_setting(load, "cell_activation", TANH);
    cell->clip = float_setting(load, "cell_clip", 0);
    if (!(cell->clip > 0)) cell->clip = INFINITY;
    layer->projection_activation = activation_setting(load, "projection_activation", IDENTITY);
    layer->projection_clip = float_setting(load, "projection_clip", 0);
    layer->reverse = integer_setting(load, "reverse", 0, 0, 1);

    pack_weights(load, &layer->input, weights(load, 4, "input_weight", SHAPE(ANY, ANY)));
    const size_t gates = layer->input.outputs;
    if (gates % 4) fail(&load->outcome, "input_weight needs 4 x cells columns, not %zu", gates);
    size_t width = cell->size = gates / 4;
    if (has_input(load, 7)) {
        Tensor projection = weights(load, 7, "projection", SHAPE(cell->size, ANY));
        pack_weights(load, &layer->projection, projection);
        width = layer->projection.outputs;
    }
    const Tensor recurrent = weights(load, 5, "recurrent_weight", SHAPE(width, gates));
    pack_weights(load, &layer->recurrent, recurrent);
    if (has_input(load, 8)) {
        cell->peepholes = copy_weights(load, weights(load, 8, "peepholes", SHAPE(3, cell->size)));
    }
    set_bias(load, &layer->input, 6);
    if (load->outcome.status) return;
    const float forget_bias = float_setting(load, "forget_bias", 0);
    for (size_t i = 0; i < cell->size; i++) layer->input.bias[cell->size + i] += forget_bias;
}

static size_t frame_at(const Step *step, size_t turn) {
    return step->layer->reverse ? step->frames - 1 - turn : turn;
}

// Advances the streams that have this frame. `gates` holds their input products, in order.
// Gives how many they are.
static size_t run_frame(const Step *step, size_t first, size_t last, size_t turn, float *gates) {
    const Lstmp *layer = step->layer;
    const Matrix *recurrent = &layer->recurrent, *projection = &layer->projection;
    const size_t frame = frame_at(step, turn), width = recurrent->inputs;
    size_t streams[PASS_ROWS], count = 0;
    for (size_t stream = first; stream < last; stream++) {
        if (!in_span(step->spans, stream, frame)) continue;
        matrix_prepare(recurrent, step->h + stream * width, step->rows, count);
        streams[count++] = stream;
    }
    matrix_accumulate(recurrent, step->rows, count, gates, turn % 2);

    for (size_t row = 0; row < count; row++) {
        float *c = step->c + streams[row] * layer->cell.size;
        float *m = projection->outputs ? step->cell_output : step->h + streams[row] * width;
        step->floats->step_cell(&layer->cell, gates + row * recurrent->stride, c, m);
        if (projection->outputs) matrix_prepare(projection, m, step->rows, row);
    }
    if (projection->outputs) matrix_multiply(projection, step->rows, count, step->projected);

    for (size_t row = 0; row < count; row++) {
        float *h = step->h + streams[row] * width;
        if (projection->outputs) {
            const float *projected = step->projected + row * projection->stride;
            const float clip = layer->projection_clip;
            step->floats->activate(layer->projection_activation, projected, width, h);
            if (clip > 0) step->floats->activate((Activation){CLAMP, -clip, clip}, h, width, h);
        }
        memcpy(step->y + (streams[row] * step->frames + frame) * width, h, width * sizeof(float));
    }
    return count;
}

static void run_streams(const Step *step, size_t first, size_t last) {
    const Matrix *input = &step->layer->input;
    const size_t frames_per_pass = PASS_ROWS / (last - first);
    for (size_t begin = 0; begin < step->frames; begin += frames_per_pass) {
        const size_t end = smaller(begin + frames_per_pass, step->frames);
        size_t count = 0;
        for (size_t turn = begin; turn < end; turn++) {
            const size_t frame = frame_at(step, turn);
            for (size_t stream = first; stream < last; stream++) {
                if (!in_span(step->spans, stream, frame)) continue;
                const float *x = step->x + (stream * step->frames + frame) * input->inputs;
                matrix_prepare(input, x, step->rows, count++);
            }
        }
        matrix_multiply(input, step->rows, count, step->gates);
        float *gates = step->gates;
        for (size_t turn = begin; turn < end; turn++) {
            gates += run_frame(step, first, last, turn, gates) * input->stride;
        }
    }
}

static void run_lstmp(const void *memory, Call *call) {
    const Lstmp *layer = memory;
    const size_t width = layer->recurrent.inputs, cells = layer->cell.size;
    const Tensor x = input(call, 0, "x", SHAPE(ANY, ANY, layer->input.inputs));
    const size_t batch = x.shape.sizes[0], frames = x.shape.sizes[1];
    const Tensor h = input(call, 1, "h", SHAPE(batch, width));
    const Tensor c = input(call, 2, "c", SHAPE(batch, cells));
    const size_t rows = smaller(PASS_ROWS, batch * frames);
    const size_t row_bytes =
        larger(layer->input.row_bytes, larger(layer->recurrent.row_bytes, layer->projection.row_bytes));
    Step step = {.layer = layer, .floats = call->floats, .frames = frames, .x = x.data};
    step.spans = input(call, 3, "span", SHAPE(batch, 2)).data;
    step.y = output(call, 0, SHAPE(batch, frames, width));
    step.h = output(call, 1, h.shape);
    step.c = output(call, 2, c.shape);
    step.rows = scratch(call, rows, row_bytes);
    step.gates = scratch(call, rows, layer->input.stride * sizeof(float));
    step.cell_output = scratch(call, cells, sizeof(float));
    step.projected = scratch(call, rows, layer->projection.stride * sizeof(float));
    if (call->outcome.status || !batch) return;

    // A caller may bind a state's input and output to the same memory.
    memmove(step.h, h.data, h.count * sizeof(float));
    memmove(step.c, c.data, c.count * sizeof(float));
    if (frames) memset(step.y, 0, batch * frames * width * sizeof(float));
    for (size_t first = 0; first < batch; first += PASS_ROWS) {
        run_streams(&step, first, smaller(first + PASS_ROWS, batch));
    }
}

static void release_lstmp(void *memory) {
    Lstmp *layer = memory;
    matrix_free(&layer->input);
    matrix_free(&layer->recurrent);
    matrix_free(&layer->projection);
    free((float *)layer->cell.peepholes);
}

const Op lstmp_op = {
    "Lstmp", "fffiwwwWW", "fff", sizeof(Lstmp), load_lstmp, run_lstmp, release_lstmp,
};
