/* A stream's life: made, read, committed, saved and restored. */
#include <stdlib.h>
#include <string.h>

#include "search.h"

#define LONG_AGO UINT32_MAX /* as the frame of the last unit: just before the first frame */

static void seed(const Model *model, Stream *stream, Hypothesis from, const Context *context,
                 float score) {
    float on_unit = model->separator == NONE ? from.unit / total(&from) : 0;
    stream->hypotheses[stream->progress.count++] = (Hypothesis){
        .blank = score * (1 - on_unit),
        .unit = score * on_unit,
        .node = ROOT,
        .token = model->separator == NONE ? from.token : model->separator,
        .link = NONE,
        .context = *context,
        .evidence.last = from.evidence.last,
    };
}

/* `variants` is a power of two. `phrases` is copied, but not its arrays. */
EXPORT Stream *search_new(const Model *model, const Phrases *phrases, uint32_t variants) {
    uint32_t capacity = model->max_hypotheses * (variants > 1 ? 4 : 1);
    if (capacity > MAX_HYPOTHESES) capacity = MAX_HYPOTHESES;
    Stream *stream = malloc(sizeof *stream + capacity * sizeof(Hypothesis));
    if (!stream) return NULL;
    *stream = (Stream){
        .progress.beam = model->beam,
        .phrases = *phrases,
        .variants = variants,
        .capacity = capacity,
    };
    Context start;
    ngram_start(model->ngrams, &start);
    Hypothesis silence = {.blank = 1, .token = model->blank, .evidence.last = LONG_AGO};
    seed(model, stream, silence, &start, 1);
    return stream;
}

EXPORT void search_free(Stream *stream) {
    if (stream) free(stream->links);
    free(stream);
}

void search_status(const Stream *stream, uint32_t status[3]) {
    status[0] = stream->progress.frames;
    status[1] = stream->progress.frames - stream->hypotheses->evidence.last - 1;
    status[2] = stream->hypotheses->text;
}

EXPORT void search_skip(Stream *stream, uint32_t frames) { stream->progress.frames += frames; }

/* A link always comes after the one it follows, so one pass can close the gaps. */
static bool collect_links(Stream *stream) {
    Progress *progress = &stream->progress;
    uint32_t *moved = calloc(progress->link_count + 1, sizeof *moved), kept = 0;
    if (!moved) return false;
    Hypothesis *end = stream->hypotheses + progress->count;
    for (const Hypothesis *h = stream->hypotheses; h < end; h++)
        for (uint32_t i = h->link; i != NONE && !moved[i]; i = stream->links[i].previous)
            moved[i] = 1;
    for (uint32_t i = 0; i < progress->link_count; i++) {
        if (!moved[i]) continue;
        Link link = stream->links[i];
        if (link.previous != NONE) link.previous = moved[link.previous];
        stream->links[moved[i] = kept++] = link;
    }
    for (Hypothesis *h = stream->hypotheses; h < end; h++)
        if (h->link != NONE) h->link = moved[h->link];
    progress->link_count = kept;
    free(moved);
    return true;
}

static bool resize_links(Stream *stream, uint32_t capacity) {
    Link *links = realloc(stream->links, capacity * sizeof *links);
    if (!links) return false;
    stream->links = links;
    stream->link_capacity = capacity;
    return true;
}

bool reserve_links(Stream *stream, uint32_t room) {
    if (stream->progress.link_count + room <= stream->link_capacity) return true;
    if (!collect_links(stream)) return false;
    uint32_t wanted = 2 * (stream->progress.link_count + room);
    return wanted <= stream->link_capacity || resize_links(stream, wanted);
}

/* Writes a hypothesis's words in order, if `capacity` allows. Returns how many it has. */
EXPORT uint32_t search_words(const Stream *stream, uint32_t hypothesis, Link *words,
                             uint32_t capacity) {
    uint32_t last = stream->hypotheses[hypothesis].link, count = 0;
    for (uint32_t i = last; i != NONE; i = stream->links[i].previous) count++;
    if (count > capacity) return count;
    Link *word = words + count;
    for (uint32_t i = last; i != NONE; i = stream->links[i].previous) {
        *--word = stream->links[i];
        if (word->evidence.first < stream->progress.not_before)
            word->evidence.first = stream->progress.not_before;
    }
    return count;
}

/* The factor for the sentence ending after a hypothesis; 1 if it already has. */
static float sentence_end(const Model *model, const Hypothesis *hypothesis) {
    Context start;
    float score = ngram_score(model->ngrams, &hypothesis->context, BOUNDARY_WORD, &start);
    if (context_key(&hypothesis->context) == context_key(&start)) return 1;
    return language_factor(model, score, 0);
}

static float ending_score(const Model *model, const Hypothesis *h) {
    if (h->node != ROOT) return total(h) * model->unfinished_word_factor;
    return total(h) * (sentence_end(model, h) + model->unfinished_sentence_factor);
}

/* The whole beam's support for a hypothesis's last words, now or if the utterance ends. */
EXPORT void search_support(const Model *model, const Stream *stream, uint32_t hypothesis,
                           bool ending, Support *support) {
    Recent own = recent_words(stream, stream->hypotheses[hypothesis].link, NONE);
    float sum = 1e-30f;
    *support = (Support){{0}};
    for (uint32_t index = 0; index < stream->progress.count; index++) {
        const Hypothesis *h = stream->hypotheses + index;
        Recent other = recent_words(stream, h->link, NONE);
        Support from = support_from(&own, &other, &h->support);
        float weight = ending ? ending_score(model, h) : total(h);
        for (int i = 0; i < RECENT; i++) support->of[i] += weight * from.of[i];
        sum += weight;
    }
    for (int i = 0; i < RECENT; i++) support->of[i] /= sum;
}

/* Scores each hypothesis as the utterance's last, and hashes its words. Returns how many. */
EXPORT uint32_t search_endings(const Model *model, const Stream *stream, float *scores,
                               uint32_t *texts) {
    for (uint32_t i = 0; i < stream->progress.count; i++) {
        scores[i] = ending_score(model, stream->hypotheses + i);
        texts[i] = stream->hypotheses[i].text;
    }
    return stream->progress.count;
}

/* Commits a hypothesis. What follows may start a sentence, or go on with the one it was in. */
EXPORT void search_restart(const Model *model, Stream *stream, uint32_t hypothesis) {
    Progress *progress = &stream->progress;
    Hypothesis chosen = stream->hypotheses[hypothesis], unfinished = {0};
    Context start;
    ngram_start(model->ngrams, &start);
    for (const Hypothesis *h = stream->hypotheses; h < stream->hypotheses + progress->count; h++)
        if (h->text == chosen.text && context_key(&h->context) != context_key(&start) &&
            total(h) > total(&unfinished))
            unfinished = *h;
    *progress = (Progress){progress->frames, progress->frames, 0, 0, model->beam};
    seed(model, stream, chosen, &start, 1);
    if (total(&unfinished) > 0) {
        float odds = model->unfinished_sentence_factor / sentence_end(model, &unfinished);
        if (odds > model->beam) seed(model, stream, chosen, &unfinished.context, smaller(odds, 1));
    }
}

/* Commits the best hypothesis's words up to the link with this `text`, and drops the hypotheses
 * that disagree with them. No later word starts before the frame `not_before`. */
EXPORT void search_cut(Stream *stream, uint32_t text, uint32_t not_before) {
    Progress *progress = &stream->progress;
    Link *links = stream->links;
    uint32_t kept = 0;
    for (uint32_t index = 0; index < progress->count; index++) {
        Hypothesis h = stream->hypotheses[index];
        uint32_t i = h.link;
        while (i != NONE && links[i].text != text) i = links[i].previous;
        if (i == NONE && index) continue;
        if (i == h.link) h.link = NONE;
        stream->hypotheses[kept++] = h;
    }
    for (uint32_t i = 0; i < progress->link_count; i++)
        if (links[i].previous != NONE && links[links[i].previous].text == text)
            links[i].previous = NONE;
    progress->count = kept;
    progress->not_before = not_before;
}

static size_t saved_size(const Progress *progress) {
    return sizeof *progress + progress->count * sizeof(Hypothesis) +
           (size_t)progress->link_count * sizeof(Link);
}

/* Writes the stream if `capacity` allows. Returns its size, or 0 if memory ran out. */
EXPORT size_t search_save(Stream *stream, uint8_t *saved, size_t capacity) {
    const Progress *progress = &stream->progress;
    if (!collect_links(stream)) return 0;
    if (saved_size(progress) <= capacity) {
        size_t hypotheses = progress->count * sizeof(Hypothesis);
        memcpy(saved, progress, sizeof *progress);
        memcpy(saved + sizeof *progress, stream->hypotheses, hypotheses);
        if (progress->link_count)
            memcpy(saved + sizeof *progress + hypotheses, stream->links,
                   progress->link_count * sizeof(Link));
    }
    return saved_size(progress);
}

static bool within(float value, float low, float high) { return value >= low && value <= high; }

static bool valid_number(uint32_t number, uint32_t shared_count, uint32_t own_count) {
    return (number & ~OWN) < (number & OWN ? own_count : shared_count);
}

static bool valid_evidence(const Evidence *evidence) {
    return within(evidence->fit, 0, 1) && within(evidence->weakest, 0, 1) &&
           within(evidence->shares, 0, 1e10f);
}

static bool valid_support(const Support *support) {
    for (int i = 0; i < RECENT; i++)
        if (!within(support->of[i], -1, 2)) return false;
    return true;
}

static bool valid(const Model *model, const Stream *stream) {
    const Progress *progress = &stream->progress;
    for (const Hypothesis *h = stream->hypotheses; h < stream->hypotheses + progress->count; h++)
        if (!valid_number(h->node, model->node_count, stream->phrases.node_count) ||
            h->token >= model->token_count ||
            (h->link != NONE && h->link >= progress->link_count) ||
            !within(h->blank, 0, 2) || !within(h->unit, 0, 2) || total(h) <= 0 ||
            !valid_evidence(&h->evidence) || !valid_support(&h->support))
            return false;
    for (uint32_t i = 0; i < progress->link_count; i++) {
        const Link *link = stream->links + i;
        if (!valid_number(link->word, model->word_count, stream->phrases.word_count) ||
            (link->previous != NONE && link->previous >= i) || !valid_evidence(&link->evidence) ||
            !within(link->language, -1e6f, 1e6f) || !within(link->share, 0, 1) ||
            !within(link->earlier_support, -1, 2))
            return false;
    }
    return within(progress->beam, 0, 1);
}

/* False if the data is damaged, after which the stream may only be freed. */
EXPORT bool search_load(const Model *model, Stream *stream, const uint8_t *saved, size_t size) {
    Progress *progress = &stream->progress;
    if (size < sizeof *progress || size > INT32_MAX) return false;
    memcpy(progress, saved, sizeof *progress);
    if (!progress->count || progress->count > stream->capacity || size != saved_size(progress) ||
        !resize_links(stream, progress->link_count + 1))
        return false;
    size_t hypotheses = progress->count * sizeof(Hypothesis);
    memcpy(stream->hypotheses, saved + sizeof *progress, hypotheses);
    memcpy(stream->links, saved + sizeof *progress + hypotheses,
           progress->link_count * sizeof(Link));
    return valid(model, stream);
}
