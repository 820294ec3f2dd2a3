/* Moves streams' states between their slots and a batch's tensors. A slot holds one stream's
 * row of every tensor, end to end. */
#include <string.h>

#include "dsp.h"

struct tensor {
    uint8_t *input, *output;
    int64_t row_bytes;
};

static uint8_t *slot_at(const uint8_t *slots, int64_t row) {
    uint8_t *slot;
    memcpy(&slot, slots + (size_t)row * sizeof slot, sizeof slot);
    return slot;
}

EXPORT void stapes_gather(const struct tensor *tensors, int64_t tensor_count, const uint8_t *slots,
                          int64_t count) {
    for (int64_t row = 0; row < count; row++) {
        const uint8_t *slot = slot_at(slots, row);
        for (const struct tensor *t = tensors; t < tensors + tensor_count; slot += t++->row_bytes)
            memcpy(t->input + row * t->row_bytes, slot, (size_t)t->row_bytes);
    }
}

EXPORT void stapes_scatter(const struct tensor *tensors, int64_t tensor_count, const uint8_t *slots,
                           int64_t count) {
    for (int64_t row = 0; row < count; row++) {
        uint8_t *slot = slot_at(slots, row);
        for (const struct tensor *t = tensors; t < tensors + tensor_count; slot += t++->row_bytes)
            memcpy(slot, t->output + row * t->row_bytes, (size_t)t->row_bytes);
    }
}
