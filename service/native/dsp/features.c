/* One call turns the waiting input of a whole batch of streams into normalised frames. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "fft.h"

/* In the order of the tuples in stapes.features.config. */
enum kind { FBANK, SPECTROGRAM, SAMPLES, EXTERNAL, MFCC };
enum edges { SNIP, MIRROR, CENTER_ZEROS, CENTER_REFLECT, CONTEXT, UNCENTERED };
enum normalization { NONE, FIXED, RUNNING_MEAN, RUNNING_SCALAR };

enum { READY_MADE = -1 }; /* in place of an encoding: the data are float32 frames */

/* Both are mirrored by stapes.features.extractor. */
struct plan {
    int64_t kind, edges, normalization;
    int64_t bins, window_length, shift, left_padding, fft_size, remove_dc;
    int64_t prior_frames, memory_frames, mel_bins, power;
    float sample_scale, preemphasis, signal_preemphasis;
    float log_floor, log_offset, log_factor; /* a factor of zero means no logarithm */
    const float *window, *twiddles;
    const int32_t *mel_ranges; /* [mel_bins, 2]: first FFT bin and count */
    const float *mel_weights;  /* the ranges' weights, one after another */
    const float *cosines;      /* [bins, mel_bins] */
    const float *mean, *inverse_std;
};

struct job {
    int64_t first_frame, frames;
    int64_t sample_first, sample_end; /* what those frames read, at the model's rate */
    int64_t input_first, input_count, input_bytes; /* what the job's share of the data holds */
    int64_t encoding, channels, channel;
    const struct resampler *resampler; /* null at the model's rate */
    float *statistics;
};

/* The model-rate samples from `first` to `end`, with the recording's edges filled in. */
static int gather_samples(const struct plan *plan, const struct job *job, const uint8_t *data,
                          int64_t first, int64_t end, float *samples) {
    const struct resampler *resampler = job->resampler;
    const int64_t low = job->sample_first, high = job->sample_end;
    float *real = samples + (low - first);
    if (resampler) {
        int64_t from = low * resampler->down / resampler->up - resampler->taps / 2 + 1;
        int64_t to = (high - 1) * resampler->down / resampler->up + resampler->taps / 2 + 1;
        from = smaller(from, job->input_first);
        to = larger(to, job->input_first + job->input_count);
        float *input = calloc((size_t)(to - from), sizeof *input);
        if (!input) return -1;
        stapes_decode(data, job->input_count, job->encoding, job->channels, job->channel,
                      input + (job->input_first - from));
        stapes_resample(resampler, input, from, low, high - low, real);
        free(input);
    } else {
        stapes_decode(data, smaller(job->input_count, high - low), job->encoding, job->channels,
                      job->channel, real);
    }
    /* The sample at `low` has no predecessor. Frames read it only where the recording starts. */
    if (plan->signal_preemphasis != 0)
        for (int64_t i = high - low - 1; i > 0; i--)
            real[i] -= plan->signal_preemphasis * real[i - 1];
    if (plan->edges != MIRROR && plan->edges != CENTER_REFLECT) return 0;
    /* Only a recording's own ends lie outside [low, high). Kaldi repeats the end sample. */
    const int64_t count = high - low, repeat = plan->edges == MIRROR;
    const int64_t period = larger(1, 2 * (count - 1 + repeat));
    for (int64_t i = first - low; i < end - low; i++) {
        if (i == 0) i = count;
        if (i == end - low) break;
        int64_t place = (i % period + period) % period;
        real[i] = real[place < count ? place : period - place - repeat];
    }
    return 0;
}

INLINE void window_frames(const struct plan *plan, const float *samples, int64_t count,
                          lanes *restrict signal) {
    const int64_t length = plan->window_length;
    const float *rows[LANES];
    for (int lane = 0; lane < LANES; lane++)
        rows[lane] = samples + smaller(lane, count - 1) * plan->shift;
    lanes sum = {0}, previous_sum = {0};
    for (int64_t i = 0; i < length; i++) {
        signal[i] = plan->sample_scale * (lanes){rows[0][i], rows[1][i], rows[2][i], rows[3][i],
                                                 rows[4][i], rows[5][i], rows[6][i], rows[7][i]};
        lanes next = previous_sum + signal[i]; /* two chains, to hide the adder's latency */
        previous_sum = sum;
        sum = next;
    }
    const lanes offset = plan->remove_dc ? (sum + previous_sum) / (float)length : (lanes){0};
    const float preemphasis = plan->preemphasis, *window = plan->window;
    lanes previous = signal[0] - offset;
    for (int64_t i = 0; i < length; i++) {
        lanes current = signal[i] - offset;
        signal[i] = (current - previous * preemphasis) * window[i];
        previous = current;
    }
    memset(signal + length, 0, (size_t)(plan->fft_size - length) * sizeof *signal);
}

INLINE void filter_bands(const struct plan *plan, const lanes *spectrum, lanes *bands) {
    const float *weights = plan->mel_weights;
    for (int64_t bin = 0; bin < plan->mel_bins; bin++) {
        const lanes *band = spectrum + plan->mel_ranges[2 * bin];
        lanes energy = {0};
        for (int32_t i = 0; i < plan->mel_ranges[2 * bin + 1]; i++) energy += band[i] * *weights++;
        bands[bin] = energy;
    }
}

INLINE void take_logarithms(const struct plan *plan, int64_t size, int64_t count, lanes *values) {
    const float floor = plan->log_floor, offset = plan->log_offset, factor = plan->log_factor;
    for (int64_t i = 0; i < size; i++) {
        for (int64_t lane = 0; lane < count; lane++) {
            const float value = values[i][lane] + offset;
            values[i][lane] = logf(value > floor ? value : floor) * factor;
        }
    }
}

INLINE void take_cepstra(const struct plan *plan, const lanes *bands, lanes *cepstra) {
    const float *cosines = plan->cosines;
    for (int64_t term = 0; term < plan->bins; term++) {
        lanes sum = {0};
        for (int64_t bin = 0; bin < plan->mel_bins; bin++) sum += bands[bin] * *cosines++;
        cepstra[term] = sum;
    }
}

static int64_t scratch_size(const struct plan *plan) {
    return 3 * plan->fft_size + 2 + plan->mel_bins + plan->bins;
}

/* From windowed samples at the start of `scratch` to the frames' values, somewhere in it. */
INLINE const lanes *transform(const struct plan *plan, int64_t count, lanes *scratch) {
    lanes *spare = scratch + plan->fft_size, *values = spare + plan->fft_size;
    lanes *bands = values + plan->fft_size + 2, *cepstra = bands + plan->mel_bins;
    power_spectrum(plan->fft_size, plan->twiddles, scratch, spare, values);
    if (plan->power == 1)
        for (int64_t i = 0; i <= plan->fft_size / 2; i++)
            for (int lane = 0; lane < LANES; lane++) values[i][lane] = sqrtf(values[i][lane]);
    if (plan->kind != SPECTROGRAM) {
        filter_bands(plan, values, bands);
        values = bands;
    }
    if (plan->log_factor != 0) take_logarithms(plan, plan->mel_bins, count, values);
    if (plan->kind != MFCC) return values;
    take_cepstra(plan, bands, cepstra);
    return cepstra;
}

INLINE void cut_frames(const struct plan *plan, const float *samples, int64_t total,
                       lanes *scratch, float *frames) {
    for (int64_t done = 0; done < total; done += LANES) {
        const int64_t count = smaller(LANES, total - done);
        float *rows = frames + done * plan->bins;
        window_frames(plan, samples + done * plan->shift, count, scratch);
        const lanes *values = plan->kind == SAMPLES ? scratch : transform(plan, count, scratch);
        for (int64_t lane = 0; lane < count; lane++)
            for (int64_t i = 0; i < plan->bins; i++) rows[lane * plan->bins + i] = values[i][lane];
    }
}

#ifdef __x86_64__
__attribute__((target("avx")))
#endif
static void cut_frames_avx(const struct plan *plan, const float *samples, int64_t total,
                           lanes *scratch, float *frames) {
    cut_frames(plan, samples, total, scratch, frames);
}

/* In minutes of digital silence a mean would decay into subnormal numbers, which are slow. */
static inline float toward(float mean, float value, float memory) {
    mean += (value - mean) / memory;
    return fabsf(mean) < 1e-15f ? 0 : mean;
}

static void normalize(const struct plan *plan, int64_t index, float *restrict statistics,
                      float *restrict frame) {
    const int64_t bins = plan->bins;
    const float memory = (float)smaller(index + 1 + plan->prior_frames, plan->memory_frames);
    if (plan->normalization == FIXED) {
        for (int64_t i = 0; i < bins; i++)
            frame[i] = (frame[i] - plan->mean[i]) * plan->inverse_std[i];
    } else if (plan->normalization == RUNNING_MEAN) {
        for (int64_t i = 0; i < bins; i++) {
            statistics[i] = toward(statistics[i], frame[i], memory);
            frame[i] = (frame[i] - statistics[i]) * plan->inverse_std[i];
        }
    } else if (plan->normalization == RUNNING_SCALAR) {
        double sum = 0, squares = 0;
        for (int64_t i = 0; i < bins; i++) {
            sum += frame[i];
            squares += (double)frame[i] * frame[i];
        }
        const float mean = toward(statistics[0], (float)(sum / (double)bins), memory);
        statistics[0] = mean;
        statistics[1] = toward(statistics[1], (float)(squares / (double)bins), memory);
        const float scale = 1 / sqrtf(fmaxf(statistics[1] - mean * mean, 1e-10f));
        for (int64_t i = 0; i < bins; i++) frame[i] = (frame[i] - mean) * scale;
    }
}

static int make_frames(const struct plan *plan, const struct job *job, const uint8_t *data,
                       lanes *scratch, float *frames) {
    if (job->encoding == READY_MADE) {
        const int64_t count = job->frames * plan->bins;
        memcpy(frames, data, (size_t)smaller(count * 4, job->input_bytes));
        for (int64_t i = 0; i < count; i++) frames[i] = bounded(frames[i], 1e9);
        return 0;
    }
    const int64_t start = job->first_frame * plan->shift - plan->left_padding;
    const int64_t first = smaller(start, job->sample_first);
    const int64_t end =
        larger(start + (job->frames - 1) * plan->shift + plan->window_length, job->sample_end);
    float *samples = calloc((size_t)(end - first), sizeof *samples);
    int status = samples ? gather_samples(plan, job, data, first, end, samples) : -1;
    if (status == 0 && stapes_has_avx)
        cut_frames_avx(plan, samples + (start - first), job->frames, scratch, frames);
    else if (status == 0)
        cut_frames(plan, samples + (start - first), job->frames, scratch, frames);
    free(samples);
    return status;
}

/* Fills features [count, chunk, bins], zero after each job's frames, and lengths [count]. The
 * jobs' input lies end to end in `data`. Returns nonzero when memory runs out. */
EXPORT int stapes_features(const struct plan *plan, const uint8_t *jobs, int64_t count,
                           const uint8_t *data, int64_t chunk, float *features, int32_t *lengths) {
    char *memory = malloc((size_t)(scratch_size(plan) + 1) * sizeof(lanes));
    if (!memory) return -1;
    lanes *scratch = (lanes *)(memory + -(uintptr_t)memory % sizeof(lanes));
    int status = 0;
    for (int64_t row = 0; row < count && status == 0; row++) {
        struct job job;
        memcpy(&job, jobs + (size_t)row * sizeof job, sizeof job);
        float *frames = features + row * chunk * plan->bins;
        memset(frames, 0, (size_t)(chunk * plan->bins) * sizeof *frames);
        if (job.frames > 0) status = make_frames(plan, &job, data, scratch, frames);
        for (int64_t i = 0; i < job.frames && status == 0; i++)
            normalize(plan, job.first_frame + i, job.statistics, frames + i * plan->bins);
        lengths[row] = (int32_t)job.frames;
        data += job.input_bytes;
    }
    free(memory);
    return status;
}
