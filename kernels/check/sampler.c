/* sampler.c: the sampler, on logits of the check's choosing. Logits, penalties and biases lie on a grid,
 * so adjusting them is exact in fp32 and a tie is a tie. */
#include <math.h>

#include "common/base/size.h"
#include "common/step/masks.h"
#include "kernels/check/checks.h"

#define HISTORY_PAGES 3
#define HISTORY_TOKENS ((size_t)HISTORY_PAGES * PL_PAGE_TOKENS)
#define LEEWAY 1e-5 /* fp32 may put a token this near a filter's edge on either side */

typedef struct {
    float *logits;    /* [max_spans, vocab] */
    int32_t *history; /* [max_spans, HISTORY_TOKENS] */
    uint32_t *pages;  /* [max_spans, HISTORY_PAGES] */
    float *allowed;   /* [vocab]: one sampler's logits, with -infinity for what its mask bans */
    ref_candidate *sorted;
    float *gathered, *device_logits;
    int32_t *paged, *page_tokens;
} table;

static table make_table(rig *r) {
    const pl_shape *s = &r->shape;
    size_t spans = s->max_spans, gathered = s->ranks * spans * s->vocab_stride;
    table t = {.logits = rig_host(r, spans * s->vocab, sizeof(float)),
               .history = rig_host(r, spans * HISTORY_TOKENS, sizeof(int32_t)),
               .pages = rig_host(r, spans * HISTORY_PAGES, sizeof(uint32_t)),
               .allowed = rig_host(r, s->vocab, sizeof(float)),
               .sorted = rig_host(r, s->vocab, sizeof(ref_candidate)),
               .gathered = rig_host(r, gathered, sizeof(float)),
               .device_logits = rig_take(r, gathered, sizeof(float)),
               .paged = rig_host(r, spans * HISTORY_TOKENS, sizeof(int32_t)),
               .page_tokens = rig_take(r, spans * HISTORY_TOKENS, sizeof(int32_t))};
    for (size_t i = 0; i < spans * HISTORY_PAGES; i++) t.pages[i] = (uint32_t)(spans * HISTORY_PAGES - 1 - i);
    return t;
}

/* Gives the rig's batches room for masks. */
static table make_masked_table(rig *r) {
    uint32_t count = r->shape.max_spans, words = pl_mask_words(r->shape.vocab);
    r->host.masks = (pl_masks){.in_force = rig_host(r, count, sizeof(uint32_t)),
                               .words = rig_host(r, count, words * sizeof(uint32_t)),
                               .mask_words = words};
    r->batch.masks = (pl_masks){.in_force = rig_take(r, count, sizeof(uint32_t)),
                                .words = rig_take(r, count, words * sizeof(uint32_t)),
                                .mask_words = words};
    return make_table(r);
}

static pl_sampler *add_sequence(rig *r, const table *t, uint32_t tokens) {
    uint32_t span = r->host.header.count.spans;
    rig_add_span(r, tokens - 1, 1, t->pages + (size_t)span * HISTORY_PAGES);
    return rig_add_sampler(r, span);
}

static void add_bias(rig *r, pl_sampler *sampler, int32_t token, float value) {
    uint32_t *count = &r->host.header.count.biases;
    if (sampler->bias_count++ == 0) sampler->first_bias = *count;
    r->host.biases[(*count)++] = (pl_bias){token, value};
}

/* The mask starts by banning every token. */
static uint32_t *add_mask(rig *r, pl_sampler *sampler, bool in_force) {
    uint32_t index = r->host.header.masks++, *mask = pl_mask_at(&r->host.masks, index);
    sampler->mask = index + 1;
    r->host.masks.in_force[index] = in_force;
    memset(mask, 0, pl_mask_bytes(&r->host.masks));
    return mask;
}

static void allow(uint32_t *mask, size_t token) {
    mask[token / 32] |= 1U << token % 32;
}

/* As in a worker, they go by the second queue if there is one, and nothing but a fence orders them. */
static void send_masks(rig *r) {
    const pl_masks *from = &r->host.masks, *to = &r->batch.masks;
    uint32_t count = r->host.header.masks;
    if (count == 0) return;
    if (op->use_copy_queue) op->use_copy_queue(r->device, true);
    op->upload(r->device, to->in_force, from->in_force, count * sizeof *from->in_force);
    op->upload(r->device, to->words, from->words, count * pl_mask_bytes(from));
    if (!op->use_copy_queue) return;
    op->mark(r->device, 0);
    op->use_copy_queue(r->device, false);
    op->await(r->device, 0);
}

/* Row i of the table's logits is sampler i's. NaN and logits that would win lie past the vocabulary, and in
 * the parts that a GPU would not have gathered. */
static void send_step(rig *r, const table *t) {
    const pl_shape *s = &r->shape;
    size_t samplers = r->host.header.count.samplers, stride = s->vocab_stride;
    const pl_batch *b = rig_send_step(r);
    bool whole = s->device == PL_CPU || b->header.sampling == PL_SAMPLES_WHOLE_ROWS;
    for (size_t i = 0; i < samplers; i++)
        for (size_t token = 0; token < s->ranks * stride; token++)
            t->gathered[(token / stride * samplers + i) * stride + token % stride] =
                token < s->vocab && (whole || token / stride == r->rank) ? t->logits[i * s->vocab + token]
                : token % 2                                              ? NAN
                                                                         : 1e9F;
    for (size_t i = 0; i < (size_t)s->max_spans * HISTORY_PAGES; i++)
        memcpy(t->paged + (size_t)t->pages[i] * PL_PAGE_TOKENS, t->history + i * PL_PAGE_TOKENS,
               PL_PAGE_TOKENS * sizeof *t->paged);
    rig_upload(r, t->device_logits, t->gathered, s->ranks * samplers * stride * sizeof(float));
    rig_upload(r, t->page_tokens, t->paged, s->max_spans * HISTORY_TOKENS * sizeof(int32_t));
}

static const pl_score *sample_with_masks(rig *r, const table *t) {
    send_masks(r);
    op->sample(r->device, &r->batch, t->device_logits, t->page_tokens);
    return rig_download(r, r->batch.sampled, r->host.header.count.samplers, sizeof(pl_score));
}

static const pl_score *run_samplers(rig *r, const table *t) {
    send_step(r, t);
    return sample_with_masks(r, t);
}

#define ONE_OF(r, ...)                                                                                       \
    (((const float[]){__VA_ARGS__})[rig_below(r, PL_COUNT(((const float[]){__VA_ARGS__})))])

/* A few favourites stand out and fill the history, so that penalties and biases decide who wins. */
static void invent_sampler(rig *r, const table *t) {
    enum { FAVOURITES = 6 };
    PL_ASSERT(r->shape.vocab >= FAVOURITES);
    uint32_t vocab = r->shape.vocab, span = r->host.header.count.spans,
             tokens = 1 + rig_below(r, HISTORY_TOKENS);
    float *logits = t->logits + (size_t)r->host.header.count.samplers * vocab;
    float step = ONE_OF(r, 0.5F, 0x1p-10F), centre = ONE_OF(r, 0, 0, -12, 96);
    for (size_t i = 0; i < vocab; i++)
        logits[i] = centre + (float)rig_below(r, (uint32_t)(8 / step)) * step - 4;
    int32_t favourites[FAVOURITES];
    for (uint32_t i = 0, first = rig_below(r, 2) ? vocab - 1 : rig_below(r, vocab); i < FAVOURITES; i++) {
        favourites[i] = (int32_t)((first + i * (vocab / FAVOURITES)) % vocab);
        logits[favourites[i]] = centre + 4 + (float)rig_below(r, 8) / 2;
    }
    for (size_t i = 0; i < HISTORY_TOKENS; i++) {
        bool favoured = i >= tokens || rig_below(r, tokens) < FAVOURITES;
        t->history[span * HISTORY_TOKENS + i] =
            favoured ? favourites[rig_below(r, FAVOURITES)] : (int32_t)rig_below(r, vocab);
    }

    pl_sampler *s = add_sequence(r, t, tokens);
    s->key = pl_random_next(&r->random);
    s->prompt_tokens = 1 + rig_below(r, tokens);
    s->temperature = ONE_OF(r, 0, 0, 0.01F, 0.7F, 1, 1, 2.5F, 30);
    s->top_k = (uint32_t)ONE_OF(r, 0, 0, 0, 1, 2, 5, 40, 1e6F);
    s->top_p = ONE_OF(r, 1, 1, 1, 1e-6F, 0.1F, 0.45F, 0.9F);
    s->min_p = ONE_OF(r, 0, 0, 0, 0.05F, 0.6F, 1);
    s->repetition_penalty = ONE_OF(r, 1, 1, 2, 0.5F);
    s->presence_penalty = ONE_OF(r, 0, 0, 1.5F, -2);
    s->frequency_penalty = ONE_OF(r, 0, 0, 0.75F, -1);
    s->logprobs = (int16_t)ONE_OF(r, -1, -1, 0, 3, PL_MAX_LOGPROBS);
    for (uint32_t i = 0, count = rig_below(r, 2) * FAVOURITES / 2; i < count; i++)
        add_bias(r, s, favourites[i], ONE_OF(r, -INFINITY, -2.5F, 3));
}

static void expect_choice(rig *r, const table *t, size_t index, const pl_score *got) {
    const pl_sampler *s = &r->host.samplers[index];
    size_t vocab = r->shape.vocab;
    const float *logits = t->logits + index * vocab;
    const uint32_t *mask = pl_mask_of(&r->host, s);
    for (uint32_t i = 0; i < vocab; i++)
        t->allowed[i] = !mask || pl_mask_allows(mask, i) ? logits[i] : -INFINITY;
    ref_adjust(t->sorted, t->allowed, vocab, s, r->host.biases, t->history + s->span * HISTORY_TOKENS,
               r->host.spans[s->span].first_position + 1);
    size_t surely = ref_kept(t->sorted, vocab, s, -LEEWAY), possibly = ref_kept(t->sorted, vocab, s, LEEWAY);
    size_t chosen = 0, best = 0;
    while (chosen < vocab && t->sorted[chosen].token != got->token) chosen++;
    for (size_t i = 1; i < surely; i++)
        if (ref_gumbel_score(&t->sorted[i], s) > ref_gumbel_score(&t->sorted[best], s)) best = i;
    bool right = chosen == best;
    if (!right && chosen < possibly) {
        double winning = ref_gumbel_score(&t->sorted[best], s);
        right = ref_gumbel_score(&t->sorted[chosen], s) >= winning - 1e-4 - 0x1p-22 * fabs(winning);
    }
    if (!right)
        rig_fail(
            r,
            "sampler %zu chose %d (place %zu) and not %d (place %zu of %zu kept): temperature %g, top_k %u, "
            "top_p %g, min_p %g, penalties %g %g %g, %u biases, %s mask",
            index, got->token, chosen, t->sorted[best].token, best, surely, s->temperature, s->top_k,
            s->top_p, s->min_p, s->repetition_penalty, s->presence_penalty, s->frequency_penalty,
            s->bias_count, mask ? "a" : "no");
    rig_expect_on_all_ranks(r, "token", &got->token, sizeof got->token);
    if (s->logprobs >= 0) expect_logprobs(r, got, logits, s->logprobs);
}

void sample_follows_its_definition(rig *r) {
    table t = make_table(r);
    size_t wanted = r->setting->thorough ? PL_MIN(400, 16 + 100000 / r->shape.vocab)
                                         : PL_MIN(60, 8 + 8000 / r->shape.vocab);
    for (size_t done = 0, round = 0; done < wanted; round++) {
        rig_new_step(r);
        if (round == 1) rig_add_span(r, 0, 1, t.pages); /* so that samplers and spans are numbered apart */
        while (r->host.header.count.spans < (round == 0 ? 1 : r->shape.max_spans)) invent_sampler(r, &t);
        const pl_score *got = run_samplers(r, &t);
        for (size_t i = 0; i < r->host.header.count.samplers; i++, done++) expect_choice(r, &t, i, &got[i]);
    }
}

/* Takes from a sampler whatever needs more than that. The first of a step makes sure that it is needed. */
static void limit_need(pl_sampler *s, pl_sampling_need need, bool is_first) {
    if (need == PL_SAMPLES_WHOLE_ROWS) {
        if (is_first) s->logprobs = 3;
        return;
    }
    s->logprobs = -1;
    s->temperature = need == PL_SAMPLES_GREEDILY ? 0 : is_first ? 1 : s->temperature;
    if (s->temperature == 0) return;
    s->top_k = 0;
    s->top_p = 1;
}

/* The same samplers run alone, where each rank's best will do, and beside one that wants logprobs. */
void shards_choose_what_whole_rows_do(rig *r) {
    table t = make_table(r);
    for (uint32_t round = 0; round < (r->setting->thorough ? 24 : 4); round++) {
        uint32_t samplers = round % 4 == 3 ? 2 : r->shape.max_spans;
        pl_sampling_need need = round % 4 != 0 ? PL_SAMPLES_DRAWS : PL_SAMPLES_GREEDILY;
        rig_new_step(r);
        for (uint32_t i = 0; i < samplers; i++) {
            invent_sampler(r, &t);
            limit_need(&r->host.samplers[i], need, i == 0);
        }
        const pl_score *alone = run_samplers(r, &t);
        rig_expect_equal(r, r->host.header.sampling, need);
        for (uint32_t i = 0; i < samplers; i++) expect_choice(r, &t, i, &alone[i]);
        r->host.samplers[samplers - 1].logprobs = 0;
        const pl_score *in_company = run_samplers(r, &t);
        rig_expect_equal(r, r->host.header.sampling, PL_SAMPLES_WHOLE_ROWS);
        for (uint32_t i = 0; i < samplers; i++) rig_expect_equal(r, in_company[i].token, alone[i].token);
    }
}

static bool is_banned_by_bias(const rig *r, const pl_sampler *s, uint32_t token) {
    for (uint32_t i = s->first_bias; i < s->first_bias + s->bias_count; i++)
        if (r->host.biases[i].token == (int32_t)token && r->host.biases[i].value == -INFINITY) return true;
    return false;
}

typedef enum {
    HALF_ALLOWED,
    ONE_ALLOWED,
    NO_MASK,
    RUN_ALLOWED, /* which leaves most ranks with nothing, and top_k with too little */
    NOT_IN_FORCE,
    BEST_BANNED, /* with every token that has a bias */
    MASK_KINDS
} mask_kind;

/* Gives the step's last sampler a mask that leaves it at least one token, which is often the last. */
static void invent_mask(rig *r, const table *t, mask_kind kind) {
    if (kind == NO_MASK) return;
    uint32_t vocab = r->shape.vocab, index = r->host.header.count.samplers - 1;
    pl_sampler *s = &r->host.samplers[index];
    uint32_t *mask = add_mask(r, s, kind != NOT_IN_FORCE);
    uint32_t kept = rig_below(r, 3) == 0 ? vocab - 1 : rig_below(r, vocab);
    while (is_banned_by_bias(r, s, kept)) kept = (kept + 1) % vocab;
    allow(mask, kept);
    const float *logits = t->logits + (size_t)index * vocab;
    float least = INFINITY;
    for (uint32_t token = 0; token < vocab; token++) least = fminf(least, logits[token]);
    for (uint32_t token = 0; token < vocab; token++)
        if ((kind == HALF_ALLOWED && rig_below(r, 2)) || (kind == RUN_ALLOWED && token - kept < 35) ||
            (kind == BEST_BANNED && logits[token] < least + 7))
            allow(mask, token);
}

/* Each way of sampling across ranks meets each kind of mask. */
void masks_ban_tokens_before_the_filters(rig *r) {
    static const pl_sampling_need needs[] = {PL_SAMPLES_WHOLE_ROWS, PL_SAMPLES_GREEDILY, PL_SAMPLES_DRAWS};
    table t = make_masked_table(r);
    uint32_t each = (r->setting->thorough && r->shape.vocab < 10000 ? 8 : 1) * MASK_KINDS;
    for (size_t way = 0; way < PL_COUNT(needs); way++) {
        for (uint32_t done = 0; done < (way == 0 ? 2 : 1) * each;) {
            rig_new_step(r);
            for (uint32_t i = 0; i < PL_MIN(r->shape.max_spans, 2 * each); i++) {
                invent_sampler(r, &t);
                limit_need(&r->host.samplers[i], needs[way], i == 0);
                invent_mask(r, &t, done++ % MASK_KINDS);
            }
            const pl_score *got = run_samplers(r, &t);
            rig_expect_equal(r, r->host.header.sampling, needs[way]);
            for (size_t i = 0; i < r->host.header.count.samplers; i++) expect_choice(r, &t, i, &got[i]);
        }
    }
}

/* A mask hides no broken logit, and a bias neither lifts its ban nor is lifted by it. */
void masks_can_leave_no_token(rig *r) {
    enum { NOT_A_NUMBER, INFINITE, EMPTY, BIASED_OUT, ROWS };
    size_t vocab = r->shape.vocab, last = vocab - 1;
    table t = make_masked_table(r);
    t.logits[NOT_A_NUMBER * vocab + last] = NAN;
    t.logits[INFINITE * vocab + last] = INFINITY;
    for (int n = 0; n < 3; n++) {
        rig_new_step(r);
        for (int i = 0; i < ROWS; i++) {
            pl_sampler *s = add_sequence(r, &t, 1);
            s->temperature = n == 0 ? 0 : 0.8F;
            s->top_p = n == 2 ? 0.5F : 1;
            uint32_t *mask = add_mask(r, s, true);
            if (i != EMPTY) allow(mask, 1);
            if (i == EMPTY || i == BIASED_OUT) add_bias(r, s, (int32_t)last, 100);
            if (i == BIASED_OUT) add_bias(r, s, 1, -INFINITY);
        }
        const pl_score *got = run_samplers(r, &t);
        for (int i = 0; i < ROWS; i++) rig_expect_equal(r, got[i].token, PL_NO_TOKEN);
    }
}

typedef struct {
    rig *rig;
    const table *table;
} recording;

static void ask_for_samples(void *context) {
    const recording *step = context;
    op->sample(step->rig->device, &step->rig->batch, step->table->device_logits, step->table->page_tokens);
}

/* The recording must not sample with the masks of the step before, which are still on the device. */
void masks_follow_a_recorded_step(rig *r) {
    enum { UNSAMPLED_BYTE = 0x7F, UNSAMPLED = 0x7F7F7F7F };
    uint32_t samplers = r->shape.max_spans;
    table t = make_masked_table(r);
    pl_status st = {0};
    rig_must(r, op->record(r->device, &r->batch, HISTORY_TOKENS, ask_for_samples, &(recording){r, &t}, &st),
             &st);
    /* Recording belongs to the start, and these graphs are not the size of their stand-ins. */
    rig_must(r, op->free_bytes(r->device, &r->free_bytes_at_start, &st), &st);
    for (uint32_t round = 0; round < 2; round++) {
        rig_new_step(r);
        for (uint32_t i = 0; i < samplers; i++) {
            invent_sampler(r, &t);
            invent_mask(r, &t, (i + round) % MASK_KINDS);
        }
        send_step(r, &t);
        op->fill(r->device, r->batch.sampled, UNSAMPLED_BYTE, samplers * sizeof(pl_score));
        rig_require(r, op->replay(r->device, &r->batch));
        /* Only the first round looks, so that in the second the masks are copied beside the recording. */
        const pl_score *early =
            round == 0 ? rig_download(r, r->batch.sampled, samplers, sizeof *early) : NULL;
        for (uint32_t i = 0; early && i < samplers; i++)
            rig_expect_equal(r, early[i].token == UNSAMPLED, r->host.samplers[i].mask != 0);
        const pl_score *got = sample_with_masks(r, &t);
        for (uint32_t i = 0; i < samplers; i++) expect_choice(r, &t, i, &got[i]);
    }
}

/* Logits fall with the token's id, and the span's row i holds token i. So a sampler that penalises the
 * tokens up to its own row, and no later one, chooses the token after its row's. The span crosses a page. */
void a_span_has_several_samplers(rig *r) {
    enum { FIRST_POSITION = PL_PAGE_TOKENS - 2, ROWS = 5 };
    static const uint32_t sampled_rows[] = {0, 1, 3, 4};
    size_t vocab = r->shape.vocab;
    table t = make_table(r);
    for (size_t i = 0; i < r->shape.max_spans * vocab; i++) t.logits[i] = -(float)(i % vocab) / 4;
    int32_t *history = t.history + HISTORY_TOKENS;
    for (size_t i = FIRST_POSITION; i < HISTORY_TOKENS; i++)
        history[i] = (int32_t)((i - FIRST_POSITION) % vocab);

    rig_new_step(r);
    add_sequence(r, &t, 1);
    rig_add_span(r, FIRST_POSITION, ROWS, t.pages + HISTORY_PAGES);
    for (size_t i = 0; i < PL_COUNT(sampled_rows); i++) {
        pl_sampler *s = rig_add_sampler(r, 1);
        s->row = r->host.spans[1].first_row + sampled_rows[i];
        s->prompt_tokens = FIRST_POSITION;
        s->presence_penalty = 2;
        s->logprobs = 2;
    }
    const pl_score *got = run_samplers(r, &t);
    rig_expect_equal(r, got[0].token, 0);
    for (size_t i = 0; i < PL_COUNT(sampled_rows); i++) {
        rig_expect_equal(r, got[1 + i].token, sampled_rows[i] + 1);
        expect_logprobs(r, &got[1 + i], t.logits + (1 + i) * vocab, 2);
    }
}

void sample_reports_impossible_rows(rig *r) {
    enum { NOT_A_NUMBER, INFINITE, ALL_BANNED, ONE_LEFT, ROWS };
    size_t vocab = r->shape.vocab, last = vocab - 1, banned = PL_MIN(last, PL_MAX_BIASES - 1);
    table t = make_table(r);
    t.logits[NOT_A_NUMBER * vocab + last] = NAN;
    t.logits[INFINITE * vocab + vocab / 2] = INFINITY;
    for (size_t i = 0; i < vocab; i++) t.logits[ALL_BANNED * vocab + i] = i == 1 ? 0 : -INFINITY;
    for (size_t i = banned; i < last; i++) t.logits[ONE_LEFT * vocab + i] = -INFINITY;
    t.logits[ONE_LEFT * vocab + last] = -50;
    for (int n = 0; n < 3; n++) {
        rig_new_step(r);
        for (int i = 0; i < ROWS; i++) {
            pl_sampler *s = add_sequence(r, &t, 1);
            s->temperature = n == 0 ? 0 : 0.8F;
            s->top_k = n == 2 ? 3 : 0;
            s->top_p = n == 2 ? 0.5F : 1;
            s->logprobs = (int16_t)(n - 1);
            if (i == ALL_BANNED) add_bias(r, s, 1, -INFINITY);
            for (size_t token = 0; token < banned && i == ONE_LEFT; token++)
                add_bias(r, s, (int32_t)token, -INFINITY);
        }
        const pl_score *got = run_samplers(r, &t);
        for (int i = 0; i < ONE_LEFT; i++) rig_expect_equal(r, got[i].token, PL_NO_TOKEN);
        rig_expect_equal(r, got[ONE_LEFT].token, last);
    }
}

/* The probabilities here are worked by hand, so this also checks the definition and its random numbers.
 * At temperature 2 the odds are 8 : 4 : 4 : 2 : 1 : 1/2, and top_p needs the first four. */
void draws_have_the_right_distribution(rig *r) {
    static const double odds[] = {8, 4, 4, 2, 1, 0.5}, kept_odds = 18;
    enum { KEPT = 4 };
    size_t vocab = r->shape.vocab, spacing = vocab / PL_COUNT(odds), draws = 0, counts[KEPT] = {0};
    table t = make_table(r);
    for (size_t i = 0; i < r->shape.max_spans * vocab; i++) {
        size_t token = i % vocab, place = token / spacing;
        t.logits[i] = token % spacing == 0 && place < PL_COUNT(odds) ? (float)(2 * log(odds[place])) : -60;
    }
    while (draws < (r->setting->thorough ? 20000 : 300)) {
        rig_new_step(r);
        for (size_t i = 0; i < r->shape.max_spans; i++) {
            pl_sampler *s = add_sequence(r, &t, 1);
            s->key = draws++;
            s->temperature = 2;
            s->top_p = 0.9F;
        }
        const pl_score *got = run_samplers(r, &t);
        for (size_t i = 0; i < r->shape.max_spans; i++) {
            rig_expect_equal(r, got[i].token % spacing, 0);
            rig_require(r, got[i].token / spacing < KEPT);
            counts[got[i].token / spacing % KEPT]++;
        }
    }
    double chi_square = 0;
    for (size_t i = 0; i < KEPT; i++) {
        double expected = (double)draws * odds[i] / kept_odds;
        chi_square += pow((double)counts[i] - expected, 2) / expected;
    }
    if (chi_square > 21.1) /* one in 10,000, with three degrees of freedom */
        rig_fail(r, "%zu draws fell %zu, %zu, %zu, %zu", draws, counts[0], counts[1], counts[2], counts[3]);
}
