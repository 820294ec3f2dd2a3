/* Moves streams on, one frame at a time. */
#include <stdlib.h>
#include <string.h>

#include "search.h"

enum { CANDIDATES_PER_HYPOTHESIS = 8, BINS = 512, BIN_SHIFT = 20 };
#define LEAST_LOG_PROBABILITY (-25.0f) /* so that no frame can empty the beam */
#define NEGLIGIBLE_SHARE 1e-3f
#define BEAM_RELAXATION 0.25f
#define STALL_FACTOR 0.3f /* for each frame of a long pause inside a word */

/* A hypothesis of the next frame, as a change to its parent. Most do not survive. */
typedef struct {
    float blank, unit;
    float lead; /* the largest contribution, whose past it takes */
    uint32_t node, token, context_key, text;
    uint32_t parent;
    Support support;
    enum { STAYS, SEPARATES, ENTERS_UNIT, ENDS_WORD, ENDS_SENTENCE } move;
    uint32_t word; /* these three are set when a word or a sentence ends */
    float language;
    Context context;
} Candidate;

typedef struct {
    const Model *model;
    Stream *stream;
    Context sentence_start;
    float *probabilities, *scores; /* of each token: the network's, and with the model's factors */
    float best_unit;
    float best, threshold;
    Hypothesis *parents;
    Candidate *candidates;
    uint32_t count, capacity;
    uint16_t *slots; /* a hash table of candidates' numbers, from 1 */
    uint32_t slot_mask;
} Frame;

static void read_outputs(Frame *frame, const float *outputs) {
    const Model *model = frame->model;
    float highest = -INFINITY, sum = 0, *probabilities = frame->probabilities;
    for (uint32_t token = 0; token < model->token_count; token++)
        if (outputs[token] > highest) highest = outputs[token];
    for (uint32_t token = 0; token < model->token_count; token++) {
        float score = isfinite(highest) ? outputs[token] - highest
                                        : (token == model->blank ? 0 : -INFINITY);
        sum += probabilities[token] = expf(larger(score, LEAST_LOG_PROBABILITY));
    }
    for (uint32_t token = 0; token < model->token_count; token++) probabilities[token] /= sum;
    frame->best_unit = 0;
    for (uint32_t token = 0; token < model->token_count; token++) {
        float score = probabilities[token];
        if (model->twins[token] != NONE)
            score += model->twin_share * probabilities[model->twins[token]];
        frame->scores[token] = score *= model->token_factors[token];
        if (token != model->blank) frame->best_unit = larger(score, frame->best_unit);
    }
}

static inline uint32_t mix(uint32_t a, uint32_t b) {
    uint32_t hash = (a ^ b * 0x85EBCA6Bu) * 0x9E3779B1u + 1;
    return hash ^ hash >> 15;
}

static Recent recent_of(const Frame *frame, const Candidate *candidate) {
    return recent_words(frame->stream, frame->parents[candidate->parent].link,
                        candidate->move == ENDS_WORD ? candidate->word : NONE);
}

static Support merged_support(const Frame *frame, const Candidate *winner, const Candidate *loser) {
    float lost = loser->blank + loser->unit, share = lost / (lost + winner->blank + winner->unit);
    Support merged = winner->support, rival = loser->support;
    if (share < NEGLIGIBLE_SHARE) return merged;
    if (winner->text != loser->text) {
        Recent own = recent_of(frame, winner), other = recent_of(frame, loser);
        rival = support_from(&own, &other, &loser->support);
    }
    for (int i = 0; i < RECENT; i++) merged.of[i] += share * (rival.of[i] - merged.of[i]);
    return merged;
}

/* Paths with the same words add up. Of those that only share their future, the best goes on. */
static void merge(const Frame *frame, Candidate *known, const Candidate *offer) {
    bool same_words = known->text == offer->text, wins = offer->lead > known->lead;
    float blank = same_words ? known->blank + offer->blank : larger(known->blank, offer->blank);
    float unit = same_words ? known->unit + offer->unit : larger(known->unit, offer->unit);
    Support support = merged_support(frame, wins ? offer : known, wins ? known : offer);
    if (wins) *known = *offer;
    known->blank = blank;
    known->unit = unit;
    known->support = support;
}

static inline void propose(Frame *frame, Candidate *offer) {
    offer->lead = offer->blank + offer->unit;
    if (!(offer->lead > frame->threshold)) return;
    if (offer->lead > frame->best) {
        frame->best = offer->lead;
        frame->threshold = frame->best * frame->stream->progress.beam;
    }
    uint32_t variant_mask = frame->stream->variants - 1, variant = offer->text & variant_mask;
    uint32_t slot = mix(offer->node + (offer->token << 20), offer->context_key + (variant << 27));
    for (;; slot++) {
        uint16_t *number = frame->slots + (slot & frame->slot_mask);
        if (!*number) {
            if (frame->count == frame->capacity) return;
            frame->candidates[frame->count] = *offer;
            *number = (uint16_t)++frame->count;
            return;
        }
        Candidate *known = frame->candidates + *number - 1;
        if (known->node == offer->node && known->context_key == offer->context_key &&
            known->token == offer->token && (known->text & variant_mask) == variant) {
            merge(frame, known, offer);
            return;
        }
    }
}

/* Scores the word that `offer` has just reached, and takes it to the start of the next. */
static void end_word(Frame *frame, const Hypothesis *parent, Candidate offer, uint32_t word) {
    const Model *model = frame->model;
    const Phrases *phrases = &frame->stream->phrases;
    offer.node = ROOT;
    if (word & OWN) {
        const PhraseWord *own = phrases->words + (word & ~OWN);
        float score = ngram_score(model->ngrams, &parent->context, own->word, &offer.context);
        offer.language = smaller(larger(score + own->bonus, own->floor), 0);
        if (own->next != ROOT) {
            offer.node = own->next | OWN;
            offer.unit *= model->lookahead[node_cost(phrases->nodes[own->next])];
        }
    } else {
        if (word >= model->word_count) return;
        offer.language = ngram_score(model->ngrams, &parent->context, word, &offer.context);
    }
    offer.unit *= language_factor(model, offer.language, model->word_score);
    offer.move = ENDS_WORD;
    offer.word = word;
    offer.support = (Support){{1, parent->support.of[0], parent->support.of[1]}};
    offer.text = mix(parent->text, word);
    offer.context_key = context_key(&offer.context);
    propose(frame, &offer);
}

/* Tries each child of a node. `factor` replaces the lookahead that the parent's score holds. */
static void descend(Frame *frame, Candidate offer, uint32_t from, float factor) {
    const Model *model = frame->model;
    const Hypothesis *parent = frame->parents + offer.parent;
    uint32_t own = from & OWN;
    const Node *nodes = own ? frame->stream->phrases.nodes : model->nodes;
    uint32_t node_count = own ? frame->stream->phrases.node_count : model->node_count;
    Node node = nodes[from & ~OWN];
    uint32_t first = node_target(node), end = first + node_child_count(node);
    if (end > node_count) return;
    if (from & ~OWN) factor /= model->lookahead[node_cost(node)];

    float from_any = total(parent) * factor, from_blank = parent->blank * factor;
    float best_case = from_any * frame->best_unit;
    offer.blank = 0;
    offer.move = ENTERS_UNIT;
    for (uint32_t child = first; child < end; child++) {
        float lookahead = model->lookahead[node_cost(nodes[child])];
        if (best_case * lookahead <= frame->threshold) break;
        uint32_t token = node_token(nodes[child]);
        if (token >= model->token_count) continue;
        float score = (token == parent->token ? from_blank : from_any) * frame->scores[token];
        if (score * lookahead <= frame->threshold) continue;
        offer.token = token;
        if (node_child_count(nodes[child])) {
            offer.node = child | own;
            offer.unit = score * lookahead;
            propose(frame, &offer);
        } else {
            offer.unit = score;
            end_word(frame, parent, offer, node_target(nodes[child]) | own);
        }
    }
}

static void end_sentence(Frame *frame, const Hypothesis *parent, Candidate offer) {
    if (offer.context_key == context_key(&frame->sentence_start)) return;
    const Model *model = frame->model;
    float score = ngram_score(model->ngrams, &parent->context, BOUNDARY_WORD, &offer.context);
    offer.blank *= language_factor(model, score, 0);
    offer.unit = 0;
    offer.move = ENDS_SENTENCE;
    offer.context_key = context_key(&offer.context);
    propose(frame, &offer);
}

static void expand(Frame *frame, uint32_t index) {
    const Model *model = frame->model;
    const Stream *stream = frame->stream;
    const Hypothesis *parent = frame->parents + index;
    Candidate offer = {
        .blank = total(parent) * frame->scores[model->blank],
        .unit = parent->unit * frame->scores[parent->token],
        .node = parent->node,
        .token = parent->token,
        .context_key = context_key(&parent->context),
        .text = parent->text,
        .parent = index,
        .support = parent->support,
        .move = STAYS,
    };
    uint32_t idle = stream->progress.frames - parent->evidence.last;
    if (parent->evidence.units && idle > model->pause_frames) offer.blank *= STALL_FACTOR;
    propose(frame, &offer);

    float factor = 1;
    if (!parent->evidence.units && model->separator != NONE && parent->token != model->separator) {
        Candidate separated = offer;
        separated.blank = 0;
        separated.unit = total(parent) * frame->scores[model->separator];
        separated.token = model->separator;
        separated.move = SEPARATES;
        propose(frame, &separated);
        factor = model->no_separator_factor;
    }
    if (parent->node != ROOT) {
        descend(frame, offer, parent->node, factor);
        return;
    }
    if (idle == model->pause_frames) end_sentence(frame, parent, offer);
    descend(frame, offer, ROOT, factor * stream->phrases.lexicon_factor);
    if (stream->phrases.node_count) descend(frame, offer, ROOT | OWN, factor);
}

static inline uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* The score that leaves no more candidates than fit. A float's high bits are its logarithm. */
static float cutoff(const Frame *frame, float best) {
    float least = best * frame->stream->progress.beam;
    if (frame->count <= frame->stream->capacity) return least;
    uint16_t bins[BINS] = {0};
    uint32_t top = float_bits(best) >> BIN_SHIFT;
    for (const Candidate *c = frame->candidates; c < frame->candidates + frame->count; c++) {
        uint32_t bin = top - (float_bits(c->blank + c->unit) >> BIN_SHIFT);
        bins[bin < BINS ? bin : BINS - 1]++;
    }
    uint32_t bin = 0, kept = bins[0];
    while (bin + 1 < BINS && bin < top && (kept += bins[bin + 1]) <= frame->stream->capacity) bin++;
    uint32_t bits = (top - bin) << BIN_SHIFT;
    float edge;
    memcpy(&edge, &bits, sizeof edge);
    return larger(edge, least);
}

static void adopt(const Frame *frame, const Candidate *candidate, float best, float sum) {
    Stream *stream = frame->stream;
    Progress *progress = &stream->progress;
    Hypothesis *child = stream->hypotheses + progress->count++;
    *child = frame->parents[candidate->parent];
    child->blank = candidate->blank / best;
    child->unit = candidate->unit / best;
    if (child->unit < 1e-15f) child->unit = 0; /* or it would decay through the slow denormals */
    child->node = candidate->node;
    child->token = candidate->token;
    child->text = candidate->text;
    float retired_support = child->support.of[RECENT - 1];
    child->support = candidate->support;

    Evidence *evidence = &child->evidence;
    float share = (candidate->blank + candidate->unit) / sum;
    bool on_unit = candidate->unit > candidate->blank;
    float probability = frame->probabilities[on_unit ? child->token : frame->model->blank];
    if (candidate->move == ENTERS_UNIT || candidate->move == ENDS_WORD) {
        if (!evidence->units) *evidence = (Evidence){progress->frames, 0, 0, 1, 1, 0};
        evidence->units++;
        evidence->last = progress->frames;
        evidence->weakest = smaller(evidence->weakest, probability);
    }
    if (evidence->units) {
        evidence->fit = larger(evidence->fit * probability, 1e-20f);
        evidence->shares += share;
    }
    if (candidate->move >= ENDS_WORD) child->context = candidate->context;
    if (candidate->move == ENDS_WORD) {
        stream->links[progress->link_count] = (Link){
            child->link,         candidate->word, child->text,     *evidence,
            candidate->language, share,           retired_support,
        };
        child->link = progress->link_count++;
        evidence->units = 0;
    }
}

static void keep_best(Frame *frame) {
    Progress *progress = &frame->stream->progress;
    const Candidate *winner = frame->candidates, *end = frame->candidates + frame->count;
    float best = 0, sum = 0;
    for (const Candidate *c = frame->candidates; c < end; c++) {
        sum += c->blank + c->unit;
        if (c->blank + c->unit > best) best = c->blank + c->unit, winner = c;
    }
    if (!(best > 1e-30f && sum < INFINITY)) return; /* only a damaged model gets here */
    float least = cutoff(frame, best);
    progress->count = 0;
    adopt(frame, winner, best, sum);
    for (const Candidate *c = frame->candidates; c < end; c++)
        if (c != winner && c->blank + c->unit >= least && progress->count < frame->stream->capacity)
            adopt(frame, c, best, sum);
    progress->beam = larger(frame->model->beam, least / best * BEAM_RELAXATION);
}

static bool step(Frame *frame, const float *outputs) {
    Stream *stream = frame->stream;
    if (!reserve_links(stream, stream->capacity)) return false;
    read_outputs(frame, outputs);
    memcpy(frame->parents, stream->hypotheses, stream->progress.count * sizeof(Hypothesis));
    memset(frame->slots, 0, (frame->slot_mask + 1) * sizeof *frame->slots);
    frame->count = 0;
    frame->best = frame->threshold = 0;
    for (uint32_t index = 0; index < stream->progress.count; index++) expand(frame, index);
    keep_best(frame);
    stream->progress.frames++;
    return true;
}

/* Gives each stream its span of a [count, length, tokens] array, and reads its status.
 * False if memory ran out. */
EXPORT bool search_advance(const Model *model, Stream *const *streams, uint32_t count,
                           const float *outputs, uint32_t length, const int32_t *spans,
                           uint32_t *status) {
    size_t most = 1;
    for (uint32_t row = 0; row < count; row++)
        if (streams[row]->capacity > most) most = streams[row]->capacity;
    Frame frame = {
        .model = model,
        .probabilities = malloc(model->token_count * sizeof(float)),
        .scores = malloc(model->token_count * sizeof(float)),
        .parents = malloc(most * sizeof(Hypothesis)),
        .candidates = malloc(most * CANDIDATES_PER_HYPOTHESIS * sizeof(Candidate)),
        .slots = malloc(most * CANDIDATES_PER_HYPOTHESIS * 4 * sizeof(uint16_t)),
    };
    ngram_start(model->ngrams, &frame.sentence_start);
    bool ok =
        frame.probabilities && frame.scores && frame.parents && frame.candidates && frame.slots;
    for (uint32_t row = 0; ok && row < count; row++) {
        Stream *stream = frame.stream = streams[row];
        frame.capacity = stream->capacity * CANDIDATES_PER_HYPOTHESIS;
        frame.slot_mask = UINT32_MAX >> __builtin_clz(2 * frame.capacity - 1);
        int32_t first = spans[2 * row], end = spans[2 * row + 1];
        for (int32_t t = first > 0 ? first : 0; ok && t < end && (uint32_t)t < length; t++)
            ok = step(&frame, outputs + ((size_t)row * length + (size_t)t) * model->token_count);
        search_status(stream, status + 3 * row);
    }
    free(frame.probabilities);
    free(frame.scores);
    free(frame.parents);
    free(frame.candidates);
    free(frame.slots);
    return ok;
}
