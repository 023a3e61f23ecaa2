/* head.c: the output head, over a vocabulary that is split between the ranks. */
#include <math.h>

#include "kernels/check/checks.h"

typedef struct {
    float *in;      /* [max_rows, hidden] */
    float *weights; /* [vocab, hidden] */
    float *bias;    /* [vocab], or NULL */
    void *device_in;
    pl_head_args args;
} head;

static void load_head(rig *r, head *h) {
    const pl_shape *s = &r->shape;
    h->device_in = rig_take_rows(r, s->hidden);
    h->args = (pl_head_args){h->device_in,
                             rig_linear(r, h->weights + (size_t)s->vocab_first * s->hidden,
                                        h->bias ? h->bias + s->vocab_first : NULL, s->vocab_count, s->hidden),
                             0};
}

/* Its numbers are so coarse that every sum is exact in fp32, and many tokens tie. The bias would let a
 * padding row's logit of zero win. */
static head coarse_head(rig *r, bool biased) {
    const pl_shape *s = &r->shape;
    head h = {.in = rig_grid(r, (size_t)s->max_rows * s->hidden, 2, 0.5F),
              .weights = rig_grid(r, (size_t)s->vocab * s->hidden, 2, s->hidden > 200 ? 0.125F : 0.5F),
              .bias = biased ? rig_grid(r, s->vocab, 4, 0.25F) : NULL};
    for (size_t i = 0; i < s->vocab && biased; i++) h.bias[i] -= 100;
    load_head(r, &h);
    return h;
}

static estimate logit_of(const rig *r, const head *h, size_t row, size_t token) {
    size_t hidden = r->shape.hidden;
    return ref_add(ref_dot(h->in + row * hidden, h->weights + token * hidden, hidden),
                   (estimate){h->bias ? h->bias[token] : 0, 0});
}

static float *exact_logits(rig *r, const head *h, size_t row) {
    float *logits = rig_host(r, r->shape.vocab, sizeof *logits);
    for (size_t i = 0; i < r->shape.vocab; i++) logits[i] = (float)logit_of(r, h, row, i).value;
    return logits;
}

static float *take_logits(rig *r) {
    return rig_take(r, (size_t)r->shape.ranks * r->shape.max_spans, r->shape.vocab_stride * sizeof(float));
}

static void expect_gathered(rig *r, const head *h, const float *device_logits) {
    const pl_shape *s = &r->shape;
    size_t samplers = r->host.header.count.samplers, stride = s->vocab_stride;
    const float *all = rig_read(r, device_logits, PL_F32, s->ranks * samplers * stride);
    float *got = rig_host(r, samplers * s->vocab, sizeof *got);
    estimate *wanted = rig_host(r, samplers * s->vocab, sizeof *wanted);
    for (size_t i = 0; i < samplers; i++) {
        for (size_t token = 0; token < s->vocab; token++) {
            got[i * s->vocab + token] = all[(token / stride * samplers + i) * stride + token % stride];
            wanted[i * s->vocab + token] = logit_of(r, h, r->host.samplers[i].row, token);
        }
    }
    rig_expect(r, "logits", got, wanted, samplers, s->vocab);
    rig_expect_on_all_ranks(r, "logits", got, samplers * s->vocab * sizeof *got);
}

void logits_are_gathered(rig *r) {
    const pl_shape *s = &r->shape;
    head h = {.in = rig_normal(r, (size_t)s->max_rows * s->hidden, 1, r->working),
              .weights = rig_normal(r, (size_t)s->vocab * s->hidden, 0.3, s->dtype),
              .bias = r->mlp.gated ? NULL : rig_normal(r, s->vocab, 1, PL_F32)};
    load_head(r, &h);
    float *logits = take_logits(r);
    for (uint32_t n = 0; n < 3; n++) {
        rig_new_step(r);
        for (uint32_t i = 0; i < (n == 2 ? s->max_spans : n == 1 ? 4 : 1); i++) {
            rig_add_span(r, 5, n == 1 ? 1 + 3 * i : 1, NULL);
            if (n != 1 || i != 2) rig_add_sampler(r, i)->logprobs = 0; /* a prompt's early chunk has none */
        }
        rig_set_rows(r, h.device_in, h.in, r->host.header.count.rows, s->hidden);
        op->logits(r->device, rig_send_step(r), &h.args, logits);
        expect_gathered(r, &h, logits);
    }
}

void logits_follow_each_samplers_row(rig *r) {
    head h = coarse_head(r, false);
    float *logits = take_logits(r);
    rig_new_step(r);
    rig_add_span(r, 5, 1, NULL);
    rig_add_span(r, 5, 6, NULL);
    rig_add_sampler(r, 0)->logprobs = 0;
    const uint32_t rows[] = {1, 2, 5};
    for (size_t i = 0; i < PL_COUNT(rows); i++) rig_add_sampler(r, 1)->row = rows[i];
    rig_set_rows(r, h.device_in, h.in, r->host.header.count.rows, r->shape.hidden);
    op->logits(r->device, rig_send_step(r), &h.args, logits);
    expect_gathered(r, &h, logits);
}

static void expect_logprob(rig *r, const char *what, float got, double logit, double log_total) {
    double wanted = logit - log_total, slack = 1e-5 + 0x1p-22 * (fabs(logit) + fabs(log_total));
    if (got != wanted && !(fabs(got - wanted) <= slack))
        rig_fail(r, "%s logprob is %.9g, not %.9g +- %.3g", what, got, wanted, slack);
}

/* Against logits that are exact, so that ranks and orders must be too. */
void expect_logprobs(rig *r, const pl_score *got, const float *logits, int32_t alternatives) {
    size_t vocab = r->shape.vocab, listed = PL_MIN((size_t)alternatives, vocab);
    rig_require(r, (size_t)got->token < vocab);
    double log_total = ref_log_sum_exp(logits, vocab);
    expect_logprob(r, "the token's", got->logprob, logits[got->token], log_total);
    uint32_t rank = 1;
    for (size_t i = 0; i < vocab; i++) rank += logits[i] > logits[got->token];
    rig_expect_equal(r, got->rank, rank);

    for (size_t n = 0, last = 0; n < listed; n++) {
        size_t next = vocab;
        for (size_t i = 0; i < vocab; i++) {
            bool unlisted = n == 0 || logits[i] < logits[last] || (logits[i] == logits[last] && i > last);
            if (unlisted && (next == vocab || logits[i] > logits[next])) next = i;
        }
        if ((size_t)got->top_tokens[n] != next)
            rig_fail(r, "alternative %zu is %d, not %zu", n, got->top_tokens[n], next);
        expect_logprob(r, "an alternative's", got->top_logprobs[n], logits[next], log_total);
        last = next;
    }
    pl_score set = {.token = got->token, .logprob = got->logprob, .rank = got->rank};
    memcpy(set.top_tokens, got->top_tokens, listed * sizeof *set.top_tokens);
    memcpy(set.top_logprobs, got->top_logprobs, listed * sizeof *set.top_logprobs);
    rig_expect_on_all_ranks(r, "logprobs", &set, sizeof set);
}

static void add_target(rig *r, uint32_t row, uint32_t token, int32_t alternatives) {
    r->host.targets[r->host.header.count.targets++] = (pl_target){row, (int32_t)token, alternatives};
}

void score_walks_the_vocabulary(rig *r) {
    const pl_shape *s = &r->shape;
    head h = coarse_head(r, !r->mlp.gated);
    rig_set_rows(r, h.device_in, h.in, s->max_rows, s->hidden);
    const uint32_t gaps[] = {s->max_rows, 5, 1}; /* between the rows that are scored */
    for (size_t n = 0; n < PL_COUNT(gaps); n++) {
        rig_new_step(r);
        rig_add_span(r, 0, s->max_rows, NULL);
        for (uint32_t row = gaps[n] - 1, i = 0; row < s->max_rows; row += gaps[n], i++)
            add_target(r, row,
                       i == 0   ? s->vocab - 1
                       : i == 1 ? 0
                                : rig_below(r, s->vocab),
                       i % 3 ? (int32_t)rig_below(r, 4) : PL_MAX_LOGPROBS);
        op->score(r->device, rig_send_step(r), &h.args);
        size_t count = r->host.header.count.targets;
        const pl_score *got = rig_download(r, r->batch.scored, count, sizeof *got);
        for (size_t i = 0; i < count; i++) {
            const pl_target *target = &r->host.targets[i];
            rig_expect_equal(r, got[i].token, target->token);
            expect_logprobs(r, &got[i], exact_logits(r, &h, target->row), target->logprobs);
        }
    }
}

/* From the last layer's sum to the answer. The spoilt row must not come out as token 0. */
void nan_spoils_its_own_row_alone(rig *r) {
    enum { ROWS = 3, SPOILT = 1 };
    size_t hidden = r->shape.hidden;
    head h = coarse_head(r, false);
    h.in[SPOILT * hidden + hidden / 2] = NAN;
    pl_reduce_norm_args norm = {.delta = rig_take_rows(r, hidden),
                                .residual = rig_take(r, r->shape.max_rows * hidden, sizeof(float)),
                                .first = true,
                                .epsilon = 1e-5F,
                                .norm.gain =
                                    rig_copy(r, rig_normal(r, hidden, 1, PL_F32), hidden, sizeof(float)),
                                .out = h.device_in};
    rig_set_rows(r, norm.delta, h.in, ROWS, hidden);
    float *logits = take_logits(r);
    const int32_t *page_tokens =
        rig_copy(r, (const int32_t[PL_PAGE_TOKENS]){0}, PL_PAGE_TOKENS, sizeof(int32_t));
    rig_new_step(r);
    for (uint32_t i = 0; i < ROWS; i++) {
        rig_add_span(r, 0, 1, (const uint32_t[]){0});
        rig_add_sampler(r, i);
        add_target(r, i, 2, 1);
    }
    const pl_batch *b = rig_send_step(r);
    op->reduce_norm(r->device, b, &norm);
    op->logits(r->device, b, &h.args, logits);
    op->sample(r->device, b, logits, page_tokens);
    op->score(r->device, b, &h.args);
    const pl_score *sampled = rig_download(r, b->sampled, ROWS, sizeof *sampled);
    const pl_score *scored = rig_download(r, b->scored, ROWS, sizeof *scored);
    for (size_t i = 0; i < ROWS; i++) {
        rig_expect_equal(r, sampled[i].token == PL_NO_TOKEN, i == SPOILT);
        rig_expect_equal(r, scored[i].token, i == SPOILT ? PL_NO_TOKEN : 2);
        rig_require(r, i == SPOILT || isfinite(scored[i].logprob));
    }
}
