/* A large card under the load by which servers are compared: 3,000 requests of 1,000 tokens in and 1,000 out,
 * with a queue that is never empty. It is simulated without a model, to see that steps stay full and that
 * little work is done twice. */
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "coordinator/scheduler/scheduler.h"
#include "tests/check.h"
#include "tests/coordinator/scheduler/toy_model.h"

enum { REQUESTS = 3000, CLIENTS = 1000, PROMPT = 1000, OUTPUT = 1000, SEATS = 512, ROWS = 8192 };

typedef struct {
    pl_sched_call call;
    pl_sequence sequence;
    int32_t prompt[PROMPT], output[OUTPUT];
    uint32_t pages[(PROMPT + OUTPUT) / PL_PAGE_TOKENS];
} client;

typedef struct {
    uint64_t steps, rows, preemptions;
    uint64_t bubbles;     /* times that the card had no next step queued, while requests waited */
    uint64_t mixed_steps; /* with both decodes and a chunk of a prompt */
} totals;

static void send_request(pl_scheduler *s, client *c, pl_random *random) {
    for (size_t i = 0; i < PROMPT; i++) c->prompt[i] = (int32_t)pl_random_below(random, 128000);
    pl_sched_call_start(&c->call, 0, c);
    c->sequence = (pl_sequence){.prompt = c->prompt,
                                .prompt_tokens = PROMPT,
                                .max_tokens = OUTPUT,
                                .prompt_logprobs = -1,
                                .output = c->output,
                                .pages = {c->pages},
                                .call = &c->call,
                                .owner = c};
    pl_sched_add(s, &c->sequence, PROMPT + OUTPUT);
}

static totals saturate(uint32_t seats, uint32_t kv_tokens, uint32_t slots) {
    pl_scheduler *s = pl_sched_create(
        &(pl_sched_config){.max_rows = ROWS,
                           .max_spans = seats,
                           .max_model_len = PROMPT + OUTPUT,
                           .page_counts = {kv_tokens / PL_PAGE_TOKENS, [PL_STATE_POOL] = slots}});
    client *clients = calloc(CLIENTS, sizeof *clients);
    PL_ASSERT(s && clients);
    const pl_batch_size limit = pl_batch_limit(ROWS, seats, PROMPT + OUTPUT, 1);
    pl_batch batches[PL_STEPS_IN_FLIGHT];
    for (size_t i = 0; i < PL_COUNT(batches); i++) batches[i] = toy_batch_create(&limit);

    pl_random random = {0};
    totals t = {0};
    uint32_t sent = 0, ended = 0;
    while (sent < CLIENTS) send_request(s, &clients[sent++], &random);
    for (uint64_t retired = 0; ended < REQUESTS; retired++) {
        while (pl_sched_next(s, 0, &batches[t.steps % PL_STEPS_IN_FLIGHT])) t.steps++;
        assert_true(t.steps > retired);
        t.bubbles += t.steps - retired < PL_STEPS_IN_FLIGHT && pl_sched_statistics(s).waiting > 0;
        pl_batch *b = &batches[retired % PL_STEPS_IN_FLIGHT];
        t.rows += b->header.count.rows;
        t.mixed_steps += b->header.single_spans > 0 && b->header.longest_span > 1;
        for (uint32_t i = 0; i < b->header.count.samplers; i++) b->sampled[i] = (pl_score){.token = 1};
        for (pl_result result; pl_sched_take_result(s, b, &result);) {
            ended += result.last;
            if (!result.last || sent == REQUESTS) continue;
            send_request(s, result.sequence->owner, &random);
            sent++;
        }
    }
    t.preemptions = pl_sched_statistics(s).preemptions;
    print_message("%u seats, %u tokens of KV: %zu steps, %zu mixed, %zu preemptions, %.3f times the rows\n",
                  seats, kv_tokens, (size_t)t.steps, (size_t)t.mixed_steps, (size_t)t.preemptions,
                  (double)t.rows / REQUESTS / (PROMPT + OUTPUT - 1));

    for (size_t i = 0; i < PL_COUNT(batches); i++) toy_batch_free(&batches[i], &limit);
    free(clients);
    pl_sched_destroy(s);
    return t;
}

/* An H100 holds a little over a million tokens of 8-bit KV beside Llama-3.1-8B in fp8. */
static void a_card_with_room_for_its_seats_stays_full(void **state) {
    (void)state;
    totals t = saturate(SEATS, 1030000, 0);
    assert_int_equal(t.bubbles, 0);
    assert_int_equal(t.preemptions, 0);
    assert_int_equal(t.rows, REQUESTS * (PROMPT + OUTPUT - 1));
    /* Prompts ride in the steps of other requests' decodes, and so add few of their own. */
    assert_in_range(t.steps, 1, pl_ceil_div(REQUESTS, SEATS) * OUTPUT * 102 / 100);
    assert_true(t.mixed_steps >= REQUESTS * PROMPT / ROWS);
}

static void a_cache_that_is_a_little_short_costs_little(void **state) {
    (void)state;
    totals t = saturate(SEATS, 1000000, 0);
    assert_int_equal(t.bubbles, 0);
    assert_in_range(t.rows, 1, REQUESTS * (PROMPT + OUTPUT) * 101 / 100);
}

/* The planner leaves a third of the slots without a seat. */
static void saving_states_keeps_the_card_as_full(void **state) {
    (void)state;
    totals t = saturate(SEATS, 1030000, SEATS * 3 / 2);
    assert_int_equal(t.bubbles, 0);
    assert_int_equal(t.rows, REQUESTS * (PROMPT + OUTPUT - 1));
    assert_in_range(t.steps, 1, pl_ceil_div(REQUESTS, SEATS) * OUTPUT * 102 / 100);

    t = saturate(SEATS, 1000000, SEATS * 3 / 2);
    assert_int_equal(t.bubbles, 0);
    assert_in_range(t.rows, 1, REQUESTS * (PROMPT + OUTPUT) * 102 / 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_card_with_room_for_its_seats_stays_full),
                                       cmocka_unit_test(a_cache_that_is_a_little_short_costs_little),
                                       cmocka_unit_test(saving_states_keeps_the_card_as_full)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
