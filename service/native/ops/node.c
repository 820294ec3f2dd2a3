#include "node.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHAPE_TEXT = 24 * MOST_AXES };

static const char *const activation_names[ACTIVATION_KINDS] = {
    [IDENTITY] = "identity",
    [TANH] = "tanh",
    [RELU] = "relu",
    [SIGMOID] = "sigmoid",
    [AFFINE] = "affine",
    [LEAKY_RELU] = "leaky_relu",
    [THRESHOLDED_RELU] = "thresholded_relu",
    [SCALED_TANH] = "scaled_tanh",
    [HARD_SIGMOID] = "hard_sigmoid",
    [ELU] = "elu",
    [SOFTSIGN] = "softsign",
    [SOFTPLUS] = "softplus",
    [SWISH] = "swish",
    [SWOOSH] = "swoosh",
    [GELU] = "gelu",
    [GELU_TANH] = "gelu_tanh",
    [CLAMP] = "clamp",
};

void fail(Outcome *outcome, const char *format, ...) {
    if (outcome->status) return;
    char message[512];
    int length = snprintf(message, sizeof message, "%s: ", outcome->op);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + length, sizeof message - length, format, arguments);
    va_end(arguments);
    outcome->status = ort.CreateStatus(STATUS_INVALID_ARGUMENT, message);
}

// Makes an API call unless something has failed, and says whether all is still well.
#define TRY(outcome, call) (!(outcome)->status && !((outcome)->status = (call)))

static bool found(OrtStatus *status) {
    if (status) ort.ReleaseStatus(status);
    return !status;
}

float float_setting(Load *load, const char *name, float missing) {
    float value;
    return found(ort.KernelInfoGetAttribute_float(load->info, name, &value)) ? value : missing;
}

int64_t integer_setting(Load *load, const char *name, int64_t missing, int64_t least,
                        int64_t most) {
    int64_t value;
    if (!found(ort.KernelInfoGetAttribute_int64(load->info, name, &value))) return missing;
    if (value >= least && value <= most) return value;
    fail(&load->outcome, "%s must be from %" PRId64 " to %" PRId64 ", not %" PRId64, name, least,
         most, value);
    return missing;
}

Activation activation_setting(Load *load, const char *name, ActivationKind missing) {
    char text[64];
    snprintf(text, sizeof text, "%s_alpha", name);
    const float alpha = float_setting(load, text, 0);
    snprintf(text, sizeof text, "%s_beta", name);
    const float beta = float_setting(load, text, 0);

    size_t size = 0;
    if (found(ort.KernelInfoGetAttribute_string(load->info, name, NULL, &size))) {
        size = sizeof text;
        if (TRY(&load->outcome, ort.KernelInfoGetAttribute_string(load->info, name, text, &size))) {
            for (ActivationKind kind = 0; kind < ACTIVATION_KINDS; kind++) {
                if (!strcmp(text, activation_names[kind])) return (Activation){kind, alpha, beta};
            }
            fail(&load->outcome, "unsupported %s '%s'", name, text);
        }
    }
    return (Activation){missing, alpha, beta};
}

static const char *shape_text(Shape shape, char text[SHAPE_TEXT]) {
    int length = 0;
    text[0] = 0;
    for (size_t axis = 0; axis < shape.rank; axis++) {
        const int64_t size = shape.sizes[axis];
        const char *format = size == ANY ? "%sany" : "%s%" PRId64;
        length += snprintf(text + length, SHAPE_TEXT - length, format, axis ? ", " : "", size);
    }
    return text;
}

static void expect_shape(Outcome *outcome, const char *name, Shape actual, Shape expected) {
    bool matches = actual.rank == expected.rank;
    for (size_t axis = 0; matches && axis < actual.rank; axis++) {
        matches = expected.sizes[axis] == ANY || expected.sizes[axis] == actual.sizes[axis];
    }
    if (!matches) {
        char wanted[SHAPE_TEXT], given[SHAPE_TEXT];
        fail(outcome, "%s must be [%s], not [%s]", name, shape_text(expected, wanted),
             shape_text(actual, given));
    }
}

static Tensor view(Outcome *outcome, const OrtValue *value, const char *name, Shape expected) {
    Tensor tensor = {.count = 1};
    Shape *shape = &tensor.shape;
    OrtTensorTypeAndShapeInfo *info;
    if (!value) fail(outcome, "%s is missing", name);
    if (!TRY(outcome, ort.GetTensorTypeAndShape(value, &info))) return (Tensor){0};
    if (TRY(outcome, ort.GetDimensionsCount(info, &shape->rank)) && shape->rank > MOST_AXES) {
        fail(outcome, "%s has more than %d axes", name, MOST_AXES);
    }
    if (TRY(outcome, ort.GetDimensions(info, shape->sizes, shape->rank)) &&
        TRY(outcome, ort.GetTensorElementType(info, &tensor.type)) &&
        TRY(outcome, ort.GetTensorMutableData((OrtValue *)value, &tensor.data))) {
        for (size_t axis = 0; axis < shape->rank; axis++) tensor.count *= shape->sizes[axis];
        if (expected.rank) expect_shape(outcome, name, *shape, expected);
    }
    ort.ReleaseTensorTypeAndShapeInfo(info);
    return outcome->status ? (Tensor){0} : tensor;
}

bool has_input(Load *load, size_t index) {
    size_t count, name_bytes = 0;
    return TRY(&load->outcome, ort.KernelInfo_GetInputCount(load->info, &count)) && index < count &&
           TRY(&load->outcome, ort.KernelInfo_GetInputName(load->info, index, NULL, &name_bytes)) &&
           name_bytes > 1;
}

Tensor weights(Load *load, size_t index, const char *name, Shape expected) {
    Outcome *outcome = &load->outcome;
    const OrtValue *value = NULL;
    int constant;
    if (has_input(load, index) &&
        TRY(outcome, ort.KernelInfoGetConstantInput_tensor(load->info, index, &constant, &value)) &&
        !constant) {
        fail(outcome, "%s must be a constant", name);
    }
    Tensor tensor = view(outcome, value, name, expected);
    if (tensor.type != TYPE_FLOAT32 && tensor.type != TYPE_FLOAT16) {
        fail(outcome, "%s must be float16 or float32", name);
    }
    if (!tensor.count) fail(outcome, "%s is empty", name);
    return outcome->status ? (Tensor){0} : tensor;
}

static Stored stored(Tensor tensor) {
    return (Stored){.data = tensor.data, .is_float16 = tensor.type == TYPE_FLOAT16};
}

float *copy_weights(Load *load, Tensor tensor) {
    if (load->outcome.status) return NULL;
    float *copy = malloc(tensor.count * sizeof(float));
    if (copy) widen(stored(tensor), 0, tensor.count, copy);
    if (!copy) fail(&load->outcome, "out of memory");
    return copy;
}

void pack_weights(Load *load, Matrix *matrix, Tensor tensor) {
    const int64_t *sizes = tensor.shape.sizes;
    if (!load->outcome.status &&
        !matrix_pack(matrix, load->instructions, load->int8, stored(tensor), sizes[0], sizes[1])) {
        fail(&load->outcome, "out of memory");
    }
}

void set_bias(Load *load, Matrix *matrix, size_t index) {
    Tensor bias = weights(load, index, "bias", SHAPE(matrix->outputs));
    if (!load->outcome.status) widen(stored(bias), 0, bias.count, matrix->bias);
}

Tensor input(Call *call, size_t index, const char *name, Shape expected) {
    const OrtValue *value;
    if (!TRY(&call->outcome, ort.KernelContext_GetInput(call->context, index, &value))) {
        return (Tensor){0};
    }
    return view(&call->outcome, value, name, expected);
}

Tensor input_rows(Call *call, size_t index, const char *name, int64_t width) {
    Tensor tensor = input(call, index, name, (Shape){0});
    Shape expected = tensor.shape;
    if (!expected.rank) expected.rank = 1;
    expected.sizes[expected.rank - 1] = width;
    expect_shape(&call->outcome, name, tensor.shape, expected);
    return tensor;
}

float *output(Call *call, size_t index, Shape shape) {
    Outcome *outcome = &call->outcome;
    OrtValue *value = NULL;
    void *data;
    if (TRY(outcome,
            ort.KernelContext_GetOutput(call->context, index, shape.sizes, shape.rank, &value)) &&
        !value) {
        fail(outcome, "output %zu is missing", index);
    }
    return TRY(outcome, ort.GetTensorMutableData(value, &data)) ? data : NULL;
}

void *scratch(Call *call, size_t count, size_t item_bytes) {
    if (call->outcome.status) return NULL;
    size_t bytes;
    bool fits = call->scratch_count < MOST_SCRATCH &&
                !__builtin_mul_overflow(count, item_bytes, &bytes) && bytes < SIZE_MAX / 2;
    void *memory = fits ? malloc(bytes + CACHE_LINE) : NULL;
    if (!memory) {
        fail(&call->outcome, "out of memory");
        return NULL;
    }
    call->scratch[call->scratch_count++] = memory;
    return align(memory, CACHE_LINE);
}
