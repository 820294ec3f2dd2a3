#include "ngram.h"

#include <string.h>

#define IMPOSSIBLE (-99.0f)

static inline uint32_t entry(const Ngrams *model, const Level *level, uint32_t index) {
    uint32_t value;
    memcpy(&value, level->entries + (size_t)index * model->entry_bytes, sizeof value);
    return model->entry_bytes == 3 ? value & 0xFFFFFF : value;
}

static inline float probability(const Ngrams *model, const Level *level, uint32_t index) {
    return level->probability_table[entry(model, level, index) & ((1 << CODE_BITS) - 1)];
}

static inline uint32_t as_context(const Level *level, uint32_t index) {
    if (!level->context_count) return NONE;
    const uint32_t *mark = level->marks + index / 32 * 2, bit = 1u << index % 32;
    return mark[1] & bit ? mark[0] + (uint32_t)__builtin_popcount(mark[1] & (bit - 1)) : NONE;
}

static inline uint32_t find(const Ngrams *model, const Level *level, const uint32_t *range,
                            uint32_t word) {
    uint32_t first = range[0], count = range[1] - first;
    if (first >= range[1] || range[1] > level->count) return NONE;
    while (count > 1) {
        uint32_t half = count / 2;
        first += entry(model, level, first + half) >> CODE_BITS <= word ? half : 0;
        count -= half;
    }
    return entry(model, level, first) >> CODE_BITS == word ? first : NONE;
}

void ngram_start(const Ngrams *model, Context *start) {
    Context empty;
    memset(&empty, 0xFF, sizeof empty);
    ngram_score(model, &empty, BOUNDARY_WORD, start);
}

float ngram_score(const Ngrams *model, const Context *context, uint32_t word, Context *next) {
    memset(next, 0xFF, sizeof *next);
    if (word >= model->levels[0].count) return IMPOSSIBLE;
    float score = probability(model, model->levels, word);
    next->index[0] = as_context(model->levels, word);

    /* An n-gram's suffix is always listed, so the first miss ends the looking. */
    uint32_t found = word;
    for (uint32_t depth = 0; depth + 1 < model->order; depth++) {
        const Level *level = model->levels + depth;
        uint32_t index = context->index[depth];
        if (index >= level->context_count) break;
        if (found != NONE) found = find(model, level + 1, level->children + index, word);
        if (found == NONE) {
            score += level->backoff_table[level->backoffs[index]];
            continue;
        }
        score = probability(model, level + 1, found);
        if (depth + 2 < model->order) next->index[depth + 1] = as_context(level + 1, found);
    }
    return score;
}
