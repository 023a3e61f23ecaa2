/* Invented clients, a clock and a device, all driven by one seed. Clients share prefixes, read slowly, stall
 * and cancel, over pools that barely hold one sequence. Some have masks, which depend on all their tokens.
 * After every event each page and slot is accounted for, and every result must be the one that the sequence
 * would have had alone. */
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "coordinator/scheduler/scheduler.h"
#include "tests/check.h"
#include "tests/coordinator/scheduler/toy_model.h"

enum { SEEDS = 800, CLIENTS = 40, LONGEST = 160, MOST_PAGES = 48, THEMES = 3, VOCAB = 2 * PL_MAX_BIASES };
enum { MOST_SLOTS = 16, EVENT_LIMIT = 500000, FATAL_TOKEN = VOCAB - 1 };

typedef struct {
    pl_sequence seq;
    pl_sched_call call; /* unless it has joined that of the client before it */
    int32_t prompt[LONGEST], output[LONGEST];
    uint32_t pages[PL_MAX_POOLS][LONGEST / PL_PAGE_TOKENS];
    uint32_t position; /* of the result that is due */
    uint64_t context;  /* of the tokens before it */
    uint32_t horizon, window;
    bool stalls;  /* it never reads, and leaves only once all the others have ended */
    bool cancels; /* at some moment */
    bool open;
    uint32_t masks_end; /* no position from here on needs a mask */
} client;

typedef struct {
    uint64_t preemptions, cached_tokens, cached_windows, shared_pages, pending_rows, finished, failed, waits,
        changed_ropes, suspended, restarts, verdicts, cached_states, shared_slots, saves, masks, waived_masks,
        orphaned_masks;
} coverage;

typedef struct {
    uint64_t seed;
    pl_random random;
    pl_sched_config config;
    pl_scheduler *scheduler;
    toy_model model;
    pl_batch batches[PL_STEPS_IN_FLIGHT];
    uint64_t formed, retired;
    uint32_t masks_written; /* of the oldest step */
    int64_t now;
    int32_t themes[THEMES][LONGEST];
    pl_bias biases[PL_MAX_BIASES];
    client clients[CLIENTS];
    uint32_t arrived;
    coverage *seen;
} world;

#define EXPECT(w, condition)                                                                                 \
    do {                                                                                                     \
        if (!(condition)) fail_msg("seed %lu: %s", (unsigned long)(w)->seed, #condition);                    \
    } while (0)

static uint32_t between(world *w, uint32_t low, uint32_t high) {
    return low + pl_random_below(&w->random, high - low + 1);
}

static bool one_in(world *w, uint32_t n) {
    return pl_random_below(&w->random, n) == 0;
}

static void start_world(world *w, uint64_t seed, coverage *seen) {
    *w = (world){.seed = seed, .random.key = seed, .seen = seen};
    pl_sched_config *c = &w->config;
    c->max_spans = between(w, 1, 8);
    c->max_rows = one_in(w, 5) ? c->max_spans : between(w, c->max_spans, 96);
    bool has_state = seed / 2 % 2; /* no state is saved for a short sequence */
    c->max_model_len = between(w, has_state && !one_in(w, 8) ? LONGEST * 3 / 4 : 2, LONGEST);
    uint32_t fewest_pages = (uint32_t)pl_ceil_div(c->max_model_len, PL_PAGE_TOKENS);
    c->page_counts[PL_MAIN_POOL] =
        one_in(w, 3) ? fewest_pages : between(w, fewest_pages, PL_MIN(4 * fewest_pages, MOST_PAGES));
    c->read_timeout = between(w, 0, 40);
    c->hash_seed = seed;
    if (one_in(w, 3)) c->short_rope_tokens = between(w, 1, c->max_model_len);
    /* Half of the worlds have a window's pool, and half have recurrent state. */
    if (seed % 2) {
        c->pools[1] = (pl_cache_pool){.keeps = PL_KEEPS_WINDOW, .window = between(w, 1, 60)};
        c->page_counts[1] = pl_window_share(c->pools[1].window) + pl_window_slack(c->max_rows) +
                            (one_in(w, 3) ? 0 : between(w, 0, 16));
    }
    if (has_state) {
        c->pools[PL_STATE_POOL].keeps = PL_KEEPS_STATE;
        c->page_counts[PL_STATE_POOL] =
            one_in(w, 4) ? PL_SPARE_STATES + 1 : between(w, PL_SPARE_STATES + 1, MOST_SLOTS);
    }
    w->scheduler = pl_sched_create(c);
    assert_non_null(w->scheduler);
    w->model = toy_create(
        VOCAB, c->page_counts[PL_MAIN_POOL],
        pl_batch_limit(c->max_rows, c->max_spans, c->max_model_len, pl_pools_in_use(c->page_counts)));
    if (c->page_counts[1] > 0) toy_add_window(&w->model, 1, c->pools[1].window, c->page_counts[1]);
    if (c->page_counts[PL_STATE_POOL] > 0) toy_add_state(&w->model, c->page_counts[PL_STATE_POOL]);
    w->model.short_rope_tokens = c->short_rope_tokens;
    w->model.fatal_token = FATAL_TOKEN;
    for (size_t i = 0; i < PL_COUNT(w->batches); i++) {
        w->batches[i] = toy_batch_create(&w->model.limit);
        toy_batch_add_masks(&w->batches[i], &w->model);
    }
    /* Themes are made of few distinct pages, so that equal pages turn up under different parents. */
    for (int theme = 0; theme < THEMES; theme++)
        for (int i = 0; i < LONGEST; i++)
            w->themes[theme][i] = i % PL_PAGE_TOKENS == 0 ? (int32_t)between(w, 0, 1) : i % PL_PAGE_TOKENS;
    for (int32_t i = 0; i < PL_MAX_BIASES; i++) w->biases[i] = (pl_bias){i, i % 7 == 0 ? 0.1F : -1.0F};
}

static void end_world(world *w) {
    pl_sched_destroy(w->scheduler);
    for (size_t i = 0; i < PL_COUNT(w->batches); i++) toy_batch_free(&w->batches[i], &w->model.limit);
    toy_free(&w->model);
}

static pl_bias_list some_biases(world *w) {
    return (pl_bias_list){w->biases, one_in(w, 12) ? PL_MAX_BIASES : between(w, 0, 2)};
}

static void invent_request(world *w, client *c) {
    uint32_t longest = w->config.max_model_len;
    uint32_t prompt_tokens = between(w, 1, one_in(w, 2) ? longest - 1 : (longest + 3) / 4);
    bool scores = one_in(w, 4);
    memcpy(c->prompt, w->themes[between(w, 0, THEMES - 1)], sizeof c->prompt);
    if (one_in(w, 2)) c->prompt[between(w, 0, prompt_tokens - 1)] = one_in(w, 10) ? FATAL_TOKEN : 99;
    c->seq = (pl_sequence){
        .prompt_tokens = prompt_tokens,
        .max_tokens = between(w, scores && prompt_tokens > 1 ? 0 : 1, longest - prompt_tokens),
        .prompt_logprobs = scores ? 2 : -1,
        .sampler = {.key = pl_random_next(&w->random), .logprobs = 1},
    };
    if (one_in(w, 6)) c->seq.cache_scope.words[between(w, 0, 3)] = 1;
    c->seq.sampler.temperature = (float)one_in(w, 2);
    c->seq.biases = some_biases(w);
    c->seq.early_biases = some_biases(w);
    c->seq.min_tokens = between(w, 0, 3);
}

static void arrive(world *w) {
    client *c = &w->clients[w->arrived++];
    bool is_twin = w->arrived > 1 && one_in(w, 3), joins = w->arrived > 1 && one_in(w, 2);
    if (is_twin) { /* its output pages may be duplicates too */
        *c = c[-1];
        c->seq.progress = (pl_sequence_progress){0};
    } else {
        invent_request(w, c);
    }
    pl_sched_call_start(&c->call, one_in(w, 4) ? (int64_t)between(w, 0, 2) - 1 : 0, NULL);
    c->seq.call = joins ? c[-1].seq.call : &c->call;
    if (!is_twin || !joins) c->seq.prompt = c->prompt;
    c->seq.output = c->output;
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++) c->seq.pages[pool] = c->pages[pool];
    c->seq.owner = c;
    c->position = c->seq.prompt_logprobs >= 0 ? 1 : c->seq.prompt_tokens;
    c->context = toy_context(c->prompt, c->position);
    c->window = one_in(w, 2) ? LONGEST : between(w, 1, 24);
    c->horizon = one_in(w, 10) ? 0 : c->position + c->window;
    c->stalls = one_in(w, 10);
    c->cancels = one_in(w, 6);
    c->open = true;
    c->masks_end = one_in(w, 3) ? between(w, 0, LONGEST) : 0;
    c->seq.masked = c->masks_end > 0;
    pl_sched_add(w->scheduler, &c->seq, c->horizon);
}

static void leave(world *w, client *c) {
    pl_sched_remove(w->scheduler, &c->seq);
    c->open = false;
}

/* True if its horizon moved. */
static bool read_output(world *w, client *c) {
    if (!c->open || c->stalls || c->horizon == c->position + c->window) return false;
    c->horizon = c->position + c->window;
    pl_sched_allow(w->scheduler, &c->seq, c->horizon);
    return true;
}

/* A mask bans half of the tokens, by the context. False if the token after that context is free. */
static bool invent_mask(const client *c, uint32_t position, uint64_t context, uint32_t *words) {
    if (position >= c->masks_end || context % 5 == 0) return false;
    for (uint32_t i = 0; i < VOCAB / 32; i++) words[i] = (uint32_t)pl_random_at(context, i);
    return true;
}

static pl_score expected_score(const world *w, const client *c) {
    const pl_sequence *seq = &c->seq;
    uint32_t before = c->position - 1;
    if ((before < seq->prompt_tokens ? c->prompt[before] : c->output[before - seq->prompt_tokens]) ==
        FATAL_TOKEN)
        return (pl_score){.token = PL_NO_TOKEN};
    if (c->position < seq->prompt_tokens)
        return toy_score(&w->model, c->context, c->prompt[c->position], seq->prompt_logprobs);
    pl_bias_list biases =
        c->position < seq->prompt_tokens + seq->min_tokens ? seq->early_biases : seq->biases;
    pl_sampler sampler = seq->sampler;
    sampler.key = pl_random_at(sampler.key, c->position);
    sampler.bias_count = biases.count;
    uint32_t words[VOCAB / 32];
    const uint32_t *mask = invent_mask(c, c->position, c->context, words) ? words : NULL;
    return toy_masked_sample(&w->model, c->context, &sampler, biases.entries, mask);
}

static void take_result(world *w, const pl_result *result) {
    client *c = result->sequence->owner;
    EXPECT(w, c->open && result->position == c->position && c->position < c->horizon);
    pl_score expected = expected_score(w, c);
    bool failed = expected.token == PL_NO_TOKEN;
    EXPECT(w, toy_same_score(result->score, &expected, failed ? -1 : 1));
    c->context = toy_extend(c->context, expected.token);
    c->position++;
    c->seq.masked = c->position < c->masks_end;
    EXPECT(w, result->last == (failed || c->position == c->seq.prompt_tokens + c->seq.max_tokens));
    if (result->last) {
        c->open = false;
        w->seen->failed += failed;
        w->seen->finished += !failed;
        w->seen->changed_ropes += c->seq.progress.rope && c->seq.prompt_tokens <= w->config.short_rope_tokens;
        w->seen->cached_tokens += c->seq.progress.cached_tokens;
        w->seen->cached_states += w->model.slots && c->seq.progress.cached_tokens > 0;
        w->seen->cached_windows += w->config.pools[1].window > 0 &&
                                   c->seq.progress.cached_tokens > w->config.pools[1].window + PL_PAGE_TOKENS;
    } else if (c->cancels && one_in(w, 20)) {
        leave(w, c); /* as at a stop string */
    }
}

static bool form_step(world *w) {
    pl_batch *b = &w->batches[w->formed % PL_STEPS_IN_FLIGHT];
    if (!pl_sched_next(w->scheduler, w->now, b)) return false;
    EXPECT(w, ++w->formed - w->retired <= PL_STEPS_IN_FLIGHT);
    toy_spoil_masks(b);
    for (uint32_t i = 0; i < b->header.count.rows; i++)
        w->seen->pending_rows += b->rows[PL_MAIN_POOL][i].token < 0;
    return true;
}

/* Writes one more of the oldest step's masks, so that other events come between them. */
static bool write_a_mask(world *w) {
    pl_wanted_mask wanted;
    if (w->retired == w->formed ||
        !pl_sched_next_mask(w->scheduler, &w->batches[w->retired % PL_STEPS_IN_FLIGHT], &wanted))
        return false;
    const client *c = wanted.sequence->owner;
    /* The same step may yield the scores of the prompt's end. */
    bool is_first = wanted.position == c->seq.prompt_tokens;
    EXPECT(w, c->open && (is_first ? c->position <= wanted.position : c->position == wanted.position));
    EXPECT(w, wanted.word_count == VOCAB / 32 && *wanted.in_force == 1);
    uint64_t context = is_first ? toy_context(c->prompt, wanted.position) : c->context;
    *wanted.in_force = invent_mask(c, wanted.position, context, wanted.words);
    w->seen->masks += *wanted.in_force;
    w->seen->waived_masks += !*wanted.in_force;
    w->masks_written++;
    return true;
}

/* A step runs as late as it can, after its pages may have changed hands. */
static bool finish_step(world *w) {
    if (w->retired == w->formed) return false;
    while (write_a_mask(w)) continue;
    pl_batch *b = &w->batches[w->retired++ % PL_STEPS_IN_FLIGHT];
    w->seen->orphaned_masks += b->header.masks - w->masks_written;
    w->masks_written = 0;
    const char *broken = toy_run(&w->model, b);
    if (broken) fail_msg("seed %lu: a step broke the rule %s", (unsigned long)w->seed, broken);
    for (pl_result result; pl_sched_take_result(w->scheduler, b, &result);) take_result(w, &result);
    return true;
}

/* The device loses the steps in flight, and all of its KV. */
static void restart(world *w) {
    const pl_sched_call *at_fault = pl_sched_reset(w->scheduler);
    w->retired = w->formed;
    w->masks_written = 0;
    toy_wipe(&w->model);
    w->seen->restarts++;
    w->seen->verdicts += at_fault != NULL;
    for (client *c = w->clients; c < w->clients + w->arrived; c++)
        if (c->seq.call == at_fault) leave(w, c);
}

/* Several sequences may start from one saved state, but nobody else holds a sequence's own. */
static void account_for_slots(world *w) {
    uint32_t holders[MOST_SLOTS] = {0}, held = 0;
    for (const client *c = w->clients; c < w->clients + w->arrived; c++) {
        const pl_sequence_slots *h = &c->seq.progress.slots;
        bool has_own = w->model.slots && c->seq.progress.page_count > 0;
        EXPECT(w, has_own ? h->own != PL_NO_SLOT : (h->own & h->source & h->saved) == PL_NO_SLOT);
        const uint32_t slots[] = {h->own, h->source, h->saved};
        for (size_t i = 0; i < PL_COUNT(slots); i++) {
            if (slots[i] == PL_NO_SLOT) continue;
            EXPECT(w, slots[i] < w->model.slot_count);
            held += holders[slots[i]]++ == 0;
            w->seen->shared_slots += holders[slots[i]] > 1;
        }
    }
    for (const client *c = w->clients; c < w->clients + w->arrived; c++)
        EXPECT(w, c->seq.progress.slots.own == PL_NO_SLOT || holders[c->seq.progress.slots.own] == 1);
    EXPECT(w, pl_sched_statistics(w->scheduler).slots_held == held);
}

static void account_for_pages(world *w) {
    account_for_slots(w);
    const client *holders[MOST_PAGES] = {0};
    pl_sched_stats counted = {0};
    for (const client *c = w->clients; c < w->clients + w->arrived; c++) {
        const pl_sequence_progress *p = &c->seq.progress;
        EXPECT(w, c->open == (p->state != PL_SEQUENCE_OUT));
        EXPECT(w, p->state == PL_SEQUENCE_RUNNING || p->state == PL_SEQUENCE_SUSPENDED || p->page_count == 0);
        EXPECT(w, p->page_count <= pl_sequence_page_limit(c->seq.prompt_tokens, c->seq.max_tokens));
        counted.running += p->state == PL_SEQUENCE_RUNNING;
        counted.waiting += p->state == PL_SEQUENCE_WAITING || p->state == PL_SEQUENCE_SUSPENDED;
        w->seen->suspended += p->state == PL_SEQUENCE_SUSPENDED;
        for (uint32_t i = 0; i < p->page_count; i++) {
            EXPECT(w, c->pages[PL_MAIN_POOL][i] < w->config.page_counts[PL_MAIN_POOL]);
            const client *other = holders[c->pages[PL_MAIN_POOL][i]];
            holders[c->pages[PL_MAIN_POOL][i]] = c;
            counted.pages_held += !other;
            if (!other) continue;
            EXPECT(w, other != c && other->pages[PL_MAIN_POOL][i] == c->pages[PL_MAIN_POOL][i]);
            EXPECT(w, i < p->shared_pages && i < other->seq.progress.shared_pages);
            EXPECT(w, memcmp(&other->seq.cache_scope, &c->seq.cache_scope, sizeof c->seq.cache_scope) == 0);
            EXPECT(w, other->seq.progress.rope == p->rope);
            w->seen->shared_pages++;
        }
    }
    pl_sched_stats stats = pl_sched_statistics(w->scheduler);
    EXPECT(w, stats.pages_held == counted.pages_held);
    EXPECT(w, stats.running == counted.running && stats.running <= w->config.max_spans);
    EXPECT(w, stats.waiting == counted.waiting);
}

static void random_event(world *w) {
    client *c = &w->clients[between(w, 0, CLIENTS - 1)];
    uint32_t kind = between(w, 0, 15);
    if (kind < 4) {
        form_step(w);
    } else if (kind < 7) {
        finish_step(w);
    } else if (kind == 7) {
        w->now += between(w, 0, 10);
    } else if (kind == 8 && w->arrived < CLIENTS && one_in(w, 4)) {
        arrive(w);
    } else if (kind == 9 && c->open && c->cancels) {
        leave(w, c);
    } else if (kind == 10 && w->seed % 3 == 0 && one_in(w, 20)) {
        restart(w);
    } else if (kind == 11) {
        write_a_mask(w);
    } else {
        read_output(w, c);
    }
}

/* Does what an engine and attentive readers would do next. Time passes only when the scheduler asks. */
static bool dutiful_event(world *w) {
    if (form_step(w) || finish_step(w)) return true;
    bool moved = false;
    for (client *c = w->clients; c < w->clients + CLIENTS; c++) moved |= read_output(w, c);
    int64_t retry_at = pl_sched_retry_at(w->scheduler);
    if (moved || retry_at == PL_NEVER) return moved;
    EXPECT(w, retry_at > w->now);
    w->now = retry_at;
    w->seen->waits++;
    return true;
}

static void simulate(world *w) {
    while (w->arrived < CLIENTS) {
        random_event(w);
        account_for_pages(w);
    }
    for (int events = 0; dutiful_event(w); events++) {
        EXPECT(w, events < EVENT_LIMIT);
        account_for_pages(w);
    }
    for (client *c = w->clients; c < w->clients + CLIENTS; c++) {
        EXPECT(w, !c->open || (c->stalls && c->position >= c->horizon));
        leave(w, c);
    }
    account_for_pages(w);
    pl_sched_stats stats = pl_sched_statistics(w->scheduler);
    EXPECT(w, stats.pages_held == 0 && stats.slots_held == 0 && stats.steps == w->retired);
    w->seen->saves += w->model.saves;
    w->seen->preemptions += stats.preemptions;
}

static void every_sequence_gets_its_own_results_and_every_page_comes_back(void **state) {
    (void)state;
    static world w;
    coverage seen = {0};
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        start_world(&w, seed, &seen);
        simulate(&w);
        end_world(&w);
    }
    /* The worlds did reach the paths that they are here for. */
    assert_true(seen.finished > SEEDS * CLIENTS / 2);
    assert_true(seen.preemptions > SEEDS && seen.cached_tokens > SEEDS && seen.shared_pages > SEEDS);
    assert_true(seen.cached_windows > SEEDS / 10 && seen.changed_ropes > SEEDS / 10);
    assert_true(seen.pending_rows > SEEDS && seen.failed > SEEDS / 10 && seen.waits > SEEDS / 10);
    assert_true(seen.saves > SEEDS && seen.cached_states > SEEDS / 2 && seen.shared_slots > SEEDS / 20);
    assert_true(seen.suspended > SEEDS && seen.restarts > SEEDS && seen.verdicts > SEEDS / 10);
    assert_true(seen.masks > SEEDS && seen.waived_masks > SEEDS && seen.orphaned_masks > SEEDS / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_sequence_gets_its_own_results_and_every_page_comes_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
