#include "kernels/cpu/summary.h"

#include <math.h>

pl_logprob_query pl_logprob_query_of(int32_t token, float logit, int32_t logprobs) {
    return (pl_logprob_query){token, logit, (uint32_t)PL_MIN(PL_MAX(logprobs, 0), PL_MAX_LOGPROBS)};
}

pl_summary pl_summary_start(void) {
    return (pl_summary){.largest = -INFINITY};
}

static void add_mass(pl_summary *s, float largest, double total) {
    if (isnan(largest)) {
        s->largest = NAN;
    } else if (largest > s->largest) {
        s->total = s->total * exp((double)s->largest - largest) + total;
        s->largest = largest;
    } else if (largest > -INFINITY) {
        s->total += total * exp((double)largest - s->largest);
    }
}

/* The least logit with which a later token joins the likeliest. */
static float entry_logit(const pl_summary *s, const pl_logprob_query *q) {
    return s->top_count < q->alternatives ? -INFINITY : nextafterf(s->top_logits[s->top_count - 1], INFINITY);
}

static void enter(pl_summary *s, const pl_logprob_query *q, int32_t token, float logit) {
    s->top_count += s->top_count < q->alternatives;
    uint32_t at = s->top_count - 1;
    for (; at > 0 && s->top_logits[at - 1] < logit; at--) {
        s->top_tokens[at] = s->top_tokens[at - 1];
        s->top_logits[at] = s->top_logits[at - 1];
    }
    s->top_tokens[at] = token;
    s->top_logits[at] = logit;
}

void pl_summary_add(const pl_simd *simd, pl_summary *s, const pl_logprob_query *q, const float *logits,
                    uint32_t first_token, size_t count) {
    for (size_t first = 0; first < count; first += PL_SCORE_TILE) {
        const float *x = logits + first;
        size_t n = PL_MIN(PL_SCORE_TILE, count - first);
        float largest = simd->largest(x, n);
        add_mass(s, largest, simd->mass_above(x, -INFINITY, largest, n));
        s->likelier += (uint32_t)simd->count_above(x, q->logit, n);
        if (q->alternatives == 0 || largest < entry_logit(s, q)) continue;
        for (size_t i = 0; (i = simd->find_from(x, entry_logit(s, q), i, n)) < n; i++)
            enter(s, q, (int32_t)(first_token + first + i), x[i]);
    }
}

void pl_summary_merge(pl_summary *s, const pl_logprob_query *q, const pl_summary *later) {
    add_mass(s, later->largest, later->total);
    s->likelier += later->likelier;
    for (uint32_t i = 0; i < later->top_count && later->top_logits[i] >= entry_logit(s, q); i++)
        enter(s, q, later->top_tokens[i], later->top_logits[i]);
}

void pl_summary_report(const pl_summary *s, const pl_logprob_query *q, pl_score *score) {
    if (!isfinite(s->largest)) {
        score->token = PL_NO_TOKEN;
        return;
    }
    double log_total = log(s->total);
    score->token = q->token;
    score->logprob = (float)((double)q->logit - s->largest - log_total);
    score->rank = s->likelier + 1;
    for (uint32_t i = 0; i < s->top_count; i++) {
        score->top_tokens[i] = s->top_tokens[i];
        score->top_logprobs[i] = (float)((double)s->top_logits[i] - s->largest - log_total);
    }
}
