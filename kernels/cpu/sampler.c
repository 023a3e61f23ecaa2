/* sampler.c: chooses each sampler's token, exactly and without sorting.
 * top-k: bisects the floats for the k-th largest logit, among the few that a first pass could not rule out.
 * top-p: draws from all that are left, and looks at the mass above the winner. If that already fills the
 *        nucleus, the winner and all below it leave, and the draw is held again with the same noise. Whoever
 *        wins in the end would have won among the nucleus alone, and at top_p 0.9 it is usually the first.
 * Draws: a cheap bound on each token's noise leaves only a handful whose logarithms must be taken. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "common/step/masks.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/summary.h"

#define LARGEST_NOISE 17.0F /* that pl_random_unit can give, rounded up */

typedef struct {
    const pl_device *d;
    const pl_batch *b;
    const float *logits; /* [ranks, samplers, vocab_stride] */
    const int32_t *page_tokens;
    uint32_t slots;
} sample_job;

/* The tokens that the filters have kept so far, lowest id first. */
typedef struct {
    const pl_simd *simd;
    float *logits;
    uint32_t *tokens;
    size_t count;
} candidates;

static bool has_penalties(const pl_sampler *s) {
    return s->repetition_penalty != 1 || s->presence_penalty != 0 || s->frequency_penalty != 0;
}

static float penalised(float logit, const pl_sampler *s, uint32_t in_output) {
    logit = logit > 0 ? logit / s->repetition_penalty : logit * s->repetition_penalty;
    if (in_output > 0) logit -= s->presence_penalty + s->frequency_penalty * (float)in_output;
    return fminf(logit, FLT_MAX);
}

static uint32_t token_at(const sample_job *j, const pl_span *span, uint32_t position) {
    size_t page = j->b->pages[PL_MAIN_POOL][span->first_page + position / PL_PAGE_TOKENS];
    return (uint32_t)j->page_tokens[page * PL_PAGE_TOKENS + position % PL_PAGE_TOKENS];
}

static void penalise(const sample_job *j, const pl_sampler *s, candidates *c) {
    const pl_span *span = &j->b->spans[s->span];
    uint32_t first = s->repetition_penalty == 1 ? s->prompt_tokens : 0;
    uint32_t end = j->b->rows[PL_MAIN_POOL][s->row].position + 1;
    uint32_t *tally = c->tokens; /* for each token seen: 1, plus its count in the output */
    memset(tally, 0, c->count * sizeof *tally);
    for (uint32_t position = first; position < end; position++) {
        uint32_t token = token_at(j, span, position);
        if (token < c->count) tally[token] = PL_MAX(tally[token], 1) + (position >= s->prompt_tokens);
    }
    for (uint32_t position = first; position < end; position++) {
        uint32_t token = token_at(j, span, position);
        if (token >= c->count || tally[token] == 0) continue;
        c->logits[token] = penalised(c->logits[token], s, tally[token] - 1);
        tally[token] = 0;
    }
}

/* Most words of a mask ban all of their tokens or none. */
static void ban(const uint32_t *mask, candidates *c) {
    for (size_t first = 0; first < c->count; first += 32) {
        float *logits = c->logits + first;
        uint32_t allowed = mask[first / 32], count = (uint32_t)PL_MIN(32, c->count - first);
        if (allowed == 0) {
            for (uint32_t i = 0; i < count; i++) logits[i] = -INFINITY;
            continue;
        }
        for (uint32_t banned = ~allowed & UINT32_MAX >> (32 - count); banned != 0; banned &= banned - 1)
            logits[__builtin_ctz(banned)] = -INFINITY;
    }
}

static void add_biases(const sample_job *j, const pl_sampler *s, candidates *c) {
    for (uint32_t i = 0; i < s->bias_count; i++) {
        pl_bias bias = j->b->biases[s->first_bias + i];
        if ((size_t)bias.token < c->count)
            c->logits[bias.token] = fminf(c->logits[bias.token] + bias.value, FLT_MAX);
    }
}

static void keep_from(candidates *c, float least) {
    size_t kept = 0;
    for (size_t i = 0; (i = c->simd->find_from(c->logits, least, i, c->count)) < c->count;) {
        for (size_t end = PL_MIN(i + PL_SIMD_UNIT, c->count); i < end; i++) {
            c->logits[kept] = c->logits[i];
            c->tokens[kept] = c->tokens[i];
            kept += c->logits[kept] >= least;
        }
    }
    c->count = kept;
}

/* The largest logit has been subtracted, so none is above 0, and their order is that of their magnitudes'
 * bits. */
static void keep_likeliest(candidates *c, size_t k) {
    size_t stretch = c->count / k;
    if (stretch >= PL_SIMD_UNIT) { /* each of k stretches holds a token at least this likely */
        float least = 0;
        for (size_t i = 0; i < k; i++)
            least = fminf(least, c->simd->largest(c->logits + i * stretch, stretch));
        keep_from(c, least);
    }
    uint32_t magnitude = 0; /* ends as the largest that has fewer than k logits above it */
    for (uint32_t bit = 1U << 30; bit > 0; bit >>= 1) {
        float bar = -pl_f32_from_bits(magnitude | bit);
        if (!isnan(bar) && c->simd->count_above(c->logits, bar, c->count) < k) magnitude |= bit;
    }
    keep_from(c, -pl_f32_from_bits(magnitude));
}

/* Returns the winner's index. The likeliest has a logit of 0, so the winning draw is above -3. */
static size_t draw(const candidates *c, uint64_t key) {
    enum { BLOCK = 256 };
    _Alignas(64) float bounds[BLOCK];
    size_t winner = 0;
    float best = -3;
    for (size_t first = 0;
         (first = c->simd->find_from(c->logits, best - LARGEST_NOISE, first, c->count)) < c->count;) {
        size_t count = PL_MIN(BLOCK, c->count - first);
        c->simd->bound_draws(bounds, c->logits + first, c->tokens + first, key, count);
        for (size_t i = 0; (i = c->simd->find_from(bounds, best, i, count)) < count; i++) {
            float unit = pl_random_unit(pl_random_at(key, c->tokens[first + i]));
            float drawn = c->logits[first + i] - logf(-logf(unit));
            if (drawn > best) {
                best = drawn;
                winner = first + i;
            }
        }
        first += count;
    }
    return winner;
}

static size_t draw_from_nucleus(candidates *c, uint64_t key, float top_p) {
    double nucleus = top_p * c->simd->mass_above(c->logits, -INFINITY, 0, c->count);
    for (;;) {
        size_t winner = draw(c, key);
        float logit = c->logits[winner];
        if (logit == 0 || c->simd->mass_above(c->logits, logit, 0, c->count) < nucleus) return winner;
        keep_from(c, nextafterf(logit, 0));
    }
}

static int32_t choose(candidates *c, const pl_sampler *s, float largest) {
    if (!isfinite(largest)) return PL_NO_TOKEN;
    if (s->temperature == 0) return (int32_t)c->simd->find_from(c->logits, largest, 0, c->count);
    c->simd->temper(c->logits, largest, s->temperature, c->count);
    for (size_t i = 0; i < c->count; i++) c->tokens[i] = (uint32_t)i;
    if (s->min_p > 0) keep_from(c, fminf(logf(s->min_p), 0));
    if (s->top_k > 0 && s->top_k < c->count) keep_likeliest(c, s->top_k);
    return (int32_t)c->tokens[s->top_p < 1 ? draw_from_nucleus(c, s->key, s->top_p) : draw(c, s->key)];
}

/* The part of a sampler's logits that starts at `first_token`, a multiple of vocab_stride. */
static const float *shard_at(const sample_job *j, uint32_t sampler, size_t first_token, size_t *count) {
    const pl_shape *s = &j->d->shape;
    *count = PL_MIN(s->vocab_stride, s->vocab - first_token);
    return j->logits + first_token * j->b->header.count.samplers + (size_t)sampler * s->vocab_stride;
}

static void report_logprobs(const sample_job *j, uint32_t sampler, pl_score *score) {
    const pl_shape *s = &j->d->shape;
    size_t count = 0;
    size_t local = (size_t)score->token % s->vocab_stride;
    float logit = shard_at(j, sampler, (size_t)score->token - local, &count)[local];
    pl_logprob_query q = pl_logprob_query_of(score->token, logit, j->b->samplers[sampler].logprobs);
    pl_summary all = pl_summary_start();
    for (size_t first = 0; first < s->vocab; first += s->vocab_stride) {
        const float *shard = shard_at(j, sampler, first, &count);
        pl_summary part = pl_summary_start();
        pl_summary_add(j->d->simd, &part, &q, shard, (uint32_t)first, count);
        pl_summary_merge(&all, &q, &part);
    }
    pl_summary_report(&all, &q, score);
}

static void sample_one(const sample_job *j, uint32_t sampler, size_t slot) {
    const pl_device *d = j->d;
    const pl_sampler *s = &j->b->samplers[sampler];
    size_t vocab = d->shape.vocab;
    candidates c = {.simd = d->simd,
                    .logits = d->scratch.candidate_logits + slot * vocab,
                    .tokens = d->scratch.candidate_tokens + slot * vocab,
                    .count = vocab};
    for (size_t first = 0, count = 0; first < vocab; first += count) {
        const float *shard = shard_at(j, sampler, first, &count);
        memcpy(c.logits + first, shard, count * sizeof *shard);
    }
    float largest = d->simd->largest(c.logits, vocab);
    const uint32_t *mask = pl_mask_of(j->b, s);
    if (largest < INFINITY && (mask || has_penalties(s) || s->bias_count > 0)) {
        if (mask) ban(mask, &c);
        add_biases(j, s, &c);
        if (has_penalties(s)) penalise(j, s, &c);
        largest = d->simd->largest(c.logits, vocab);
    }
    pl_score *score = &j->b->sampled[sampler];
    score->token = choose(&c, s, largest);
    if (score->token != PL_NO_TOKEN && s->logprobs >= 0) report_logprobs(j, sampler, score);
}

static void sample_in_slot(const void *job, uint32_t slot, uint32_t thread) {
    (void)thread;
    const sample_job *j = job;
    for (uint32_t i = slot; i < j->b->header.count.samplers; i += j->slots) sample_one(j, i, slot);
}

void pl_cpu_sample(pl_device *d, const pl_batch *b, const float *logits, const int32_t *page_tokens) {
    sample_job job = {.d = d,
                      .b = b,
                      .logits = logits,
                      .page_tokens = page_tokens,
                      .slots = PL_MIN(b->header.count.samplers, d->scratch.sampler_slots)};
    pl_thread_pool_run(d->pool, job.slots, sample_in_slot, &job);
}
