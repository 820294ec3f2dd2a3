/* Letter-to-sound: the likeliest paths through an n-gram model of letter-and-sound pairs. */
#include <string.h>

#include "ngram.h"

enum { LONGEST_WORD = 48, PATHS = 8 };
#define BEAM 3.5f

typedef struct {
    float score;
    Context context;
    uint16_t pairs[LONGEST_WORD];
} Path;

/* Makes room for a path among the best, which are kept in order. NULL if it is not one. */
static Path *place(Path *paths, uint32_t *count, float score) {
    if (*count && score < paths[0].score - BEAM) return NULL;
    uint32_t rank = *count;
    while (rank && paths[rank - 1].score < score) rank--;
    if (rank == PATHS) return NULL;
    if (*count < PATHS) ++*count;
    memmove(paths + rank + 1, paths + rank, (*count - rank - 1) * sizeof *paths);
    return paths + rank;
}

/* Letter i may be any pair from ranges[2i] up to ranges[2i + 1]. Writes at most PATHS rows of
 * `length` pairs and their scores, best first, and returns how many. */
EXPORT uint32_t spell(const Ngrams *model, const uint16_t *ranges, uint32_t length,
                      uint16_t *pairs, float *scores) {
    if (length > LONGEST_WORD) return 0;
    Path buffers[2][PATHS], *paths = buffers[0];
    uint32_t count = 1;
    memset(paths, 0, sizeof *paths);
    ngram_start(model, &paths->context);
    for (uint32_t letter = 0; letter <= length; letter++) {
        Path *longer = buffers[~letter & 1];
        uint32_t longer_count = 0, ended = letter == length;
        uint32_t first = ended ? BOUNDARY_WORD : ranges[2 * letter];
        uint32_t end = ended ? BOUNDARY_WORD + 1 : ranges[2 * letter + 1];
        for (const Path *path = paths; path < paths + count; path++) {
            if (path->score < paths->score - BEAM) break;
            /* No pair adds to a score, so this path and the rest have lost already. */
            if (longer_count == PATHS && path->score <= longer[PATHS - 1].score) break;
            if (longer_count && path->score < longer->score - BEAM) break;
            for (uint32_t pair = first; pair < end; pair++) {
                Context next;
                float score = path->score + ngram_score(model, &path->context, pair, &next);
                Path *slot = place(longer, &longer_count, score);
                if (!slot) continue;
                *slot = *path;
                slot->score = score;
                slot->context = next;
                if (!ended) slot->pairs[letter] = (uint16_t)pair;
            }
        }
        paths = longer;
        count = longer_count;
    }
    for (uint32_t rank = 0; rank < count; rank++) {
        memcpy(pairs + rank * length, paths[rank].pairs, length * sizeof *pairs);
        scores[rank] = paths[rank].score;
    }
    return count;
}
