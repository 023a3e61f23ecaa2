/* Concurrent requests: bounds, stalled readers, cancellation, failure, and many threads at once. */
#include <pthread.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "tests/coordinator/engine/rig.h"

static void requests_are_refused_until_the_start_and_after_the_stop(void **state) {
    (void)state;
    rig_options options = rig_defaults();
    options.unstarted = true;
    rig_start(options);
    pl_prompt prompt = counting_prompt(0, 10);
    pl_request r = request_for(&prompt, 400);
    assert_false(pl_engine_is_ready(rig.engine, &(pl_status){0}));
    assert_null(pl_engine_plan(rig.engine));
    assert_refused(&r, PL_UNAVAILABLE, "still loading");

    pl_status st = {0};
    assert_succeeds(pl_engine_start(rig.engine, rig.ranks, &rig.text, &st), st);
    assert_true(pl_engine_is_ready(rig.engine, &(pl_status){0}));
    assert_int_equal(pl_engine_plan(rig.engine)->settings.page_counts[PL_MAIN_POOL], 64);
    client *open = client_submit(&r);
    assert_true(client_read(open));

    pl_engine_stop(rig.engine);
    client_finish(open);
    assert_int_equal(open->status.code, PL_UNAVAILABLE);
    assert_refused(&r, PL_UNAVAILABLE, "shutting down");
    assert_int_equal(rig.failures, 0);
}

static void without_restarts_a_lost_rank_fails_every_call_with_its_cause(void **state) {
    (void)state;
    rig_start(rig_defaults());
    toy_ranks_hold(rig.ranks, true);
    pl_prompt prompt = text_prompt("Hello");
    pl_request r = request_for(&prompt, 400);
    client *clients[8];
    for (size_t i = 0; i < PL_COUNT(clients); i++) clients[i] = client_submit(&r);
    toy_ranks_fail(rig.ranks);
    for (size_t i = 0; i < PL_COUNT(clients); i++) {
        client_finish(clients[i]);
        assert_int_equal(clients[i]->status.code, PL_UNAVAILABLE);
        assert_contains(clients[i]->status.text, "rank 1 was killed");
    }
    assert_false(pl_engine_is_ready(rig.engine, &(pl_status){0}));
    assert_refused(&r, PL_UNAVAILABLE, "rank 1 was killed");
    pl_engine_stop(rig.engine);
    assert_int_equal(rig.failures, 1);
}

static void a_full_queue_refuses_at_once_and_recovers(void **state) {
    (void)state;
    rig_options options = rig_defaults();
    options.config.max_queued_requests = 2;
    rig_start(options);
    toy_ranks_hold(rig.ranks, true);
    pl_prompt prompt = counting_prompt(0, 10);
    pl_request r = request_for(&prompt, 20);
    client *first = client_submit(&r);
    client *second = client_submit(&r);
    assert_null(client_submit(&r)->call);
    assert_refused(&r, PL_EXHAUSTED, "--max-queued-requests");
    assert_int_equal(rig_stats().queue_refusals, 2);

    client_release(first);
    toy_ranks_hold(rig.ranks, false);
    const client *third = client_run(&r);
    client_finish(second);
    assert_true(same_answer(second->choices, third->choices));
}

static void the_queue_is_bounded_in_bytes_too(void **state) {
    (void)state;
    rig_options options = rig_defaults();
    options.config.max_queued_bytes = 256 * PL_KIB;
    rig_start(options);
    pl_prompt prompt = counting_prompt(0, 10);
    pl_request r = request_for(&prompt, 500);
    r.sampling.has_logprobs = true;
    r.sampling.logprobs = PL_MAX_LOGPROBS;
    r.sampling.best_of = 4;
    assert_refused(&r, PL_INVALID, "the server keeps 256");

    r.sampling.best_of = 2;
    client *holder = client_submit(&r);
    assert_true(client_read(holder));
    assert_refused(&r, PL_EXHAUSTED, "the queue is full");
    client_release(holder);
    client_run(&r);
}

static void a_batch_larger_than_the_queue_completes_and_lets_others_in(void **state) {
    (void)state;
    rig_options options = rig_defaults();
    options.config.max_queued_requests = 2;
    options.config.max_queued_bytes = PL_MIB; /* far less than the batch's output */
    rig_start(options);
    static pl_prompt prompts[1000];
    for (size_t i = 0; i < PL_COUNT(prompts); i++) prompts[i] = counting_prompt((int32_t)i, 1 + i % 40);
    pl_request r = request_for(prompts, 8);
    r.prompt_count = PL_COUNT(prompts);
    r.sampling.n = 2;
    r.sampling.has_logprobs = true;
    r.sampling.logprobs = PL_MAX_LOGPROBS;
    client *batch = client_submit(&r);
    assert_true(client_read(batch));

    r.prompt_count = 1;
    client_run(&r);
    assert_true(rig_stats().generated_tokens < 200);

    client_finish(batch);
    assert_int_equal(batch->state, PL_CALL_DONE);
    for (size_t i = 0; i < 2 * PL_COUNT(prompts); i++)
        assert_true(token_count_of(batch, i) == 8 && is_greedy_answer(batch, i, &prompts[i / 2]));
}

static void stalled_readers_stall_only_themselves(void **state) {
    (void)state;
    rig_options options = rig_defaults();
    options.settings.page_counts[PL_MAIN_POOL] = 32;
    rig_start(options);
    pl_prompt prompts[6];
    client *stalled[PL_COUNT(prompts)]; /* more than there are seats or pages for */
    for (size_t i = 0; i < PL_COUNT(prompts); i++) {
        prompts[i] = counting_prompt((int32_t)i, 20);
        pl_request r = request_for(&prompts[i], 400);
        stalled[i] = client_submit(&r);
    }
    const uint64_t unread = PL_COUNT(prompts) * PL_UNREAD_TOKENS;
    WAIT_UNTIL(rig_stats().generated_tokens >= unread);

    pl_prompt prompt = counting_prompt(100, 12);
    pl_request every_page = request_for(&prompt, 500);
    assert_true(is_greedy_answer(client_run(&every_page), 0, &prompt));
    assert_int_equal(rig_stats().generated_tokens, unread + 500);

    for (size_t i = 0; i < PL_COUNT(prompts); i++) {
        client_finish(stalled[i]);
        assert_true(token_count_of(stalled[i], 0) == 400 && is_greedy_answer(stalled[i], 0, &prompts[i]));
    }
}

static void releasing_a_call_frees_its_pages_wherever_it_stands(void **state) {
    (void)state;
    rig_options options = rig_defaults();
    options.settings.page_counts[PL_MAIN_POOL] = 32;
    rig_start(options);
    toy_ranks_hold(rig.ranks, true);
    pl_prompt prompts[] = {counting_prompt(0, 300), counting_prompt(1, 300), counting_prompt(2, 300)};
    pl_request r = request_for(&prompts[0], 200);
    client *in_prefill = client_submit(&r);
    WAIT_UNTIL(rig_stats().steps == 2);
    r.prompts++;
    client *queued = client_submit(&r);
    WAIT_UNTIL(rig_stats().waiting_sequences == 1);
    client_release(queued);
    client_release(in_prefill);
    assert_int_equal(rig_stats().pages_held + rig_stats().waiting_sequences, 0);

    toy_ranks_hold(rig.ranks, false);
    client *in_decode = client_submit(&r);
    assert_true(client_read(in_decode));
    client_release(in_decode);
    pl_engine_stats after = rig_stats();
    assert_int_equal(after.pages_held + after.running_sequences + after.open_calls, 0);

    r.prompts++;
    assert_true(is_greedy_answer(client_run(&r), 0, &prompts[2]));
    assert_int_equal(rig_stats().generated_tokens, after.generated_tokens + 200);
}

enum { THREADS = 8, CALLS_PER_THREAD = 60, KINDS = 24 };

typedef struct {
    pl_prompt prompts[2];
    pl_request request;
    const client *alone;
} kind;

typedef struct {
    const kind *kinds;
    pl_random random;
    size_t finished, wrong;
} crowd_member;

static void invent(kind *k, pl_random *random) {
    static const pl_slice stop = {"e", 1};
    k->prompts[0] = counting_prompt((int32_t)pl_random_below(random, 3), 1 + pl_random_below(random, 200));
    k->prompts[1] = text_prompt(&"Some text, so that an intake has work to do."[pl_random_below(random, 20)]);
    pl_request r = request_for(k->prompts, pl_random_below(random, 200));
    r.prompt_count = 1 + pl_random_below(random, 2);
    r.sampling.temperature = 1;
    r.sampling.has_seed = true;
    r.sampling.n = 1 + pl_random_below(random, 2);
    r.sampling.best_of = r.sampling.n + (pl_random_below(random, 4) == 0);
    r.sampling.has_logprobs = pl_random_below(random, 2);
    r.sampling.has_prompt_logprobs = pl_random_below(random, 4) == 0;
    r.sampling.logprobs = r.sampling.prompt_logprobs = 2;
    r.sampling.stop.items = &stop;
    r.sampling.stop.count = pl_random_below(random, 2);
    k->request = r;
}

static void *be_a_client(void *argument) {
    crowd_member *m = argument;
    for (int i = 0; i < CALLS_PER_THREAD; i++) {
        const kind *k = &m->kinds[pl_random_below(&m->random, KINDS)];
        uint32_t replies = pl_random_below(&m->random, 3) == 0 ? pl_random_below(&m->random, 4) : UINT32_MAX;
        client c;
        client_open(&c, &k->request);
        while (replies > 0 && client_read(&c)) replies--;
        m->finished += c.state == PL_CALL_DONE;
        /* A thread that is held up may leave its call to meet two failures in a row. */
        m->wrong += c.state == PL_CALL_FAILED && !strstr(c.status.text, "shutting down") &&
                    !strstr(c.status.text, "two failures");
        for (size_t j = 0; c.state == PL_CALL_DONE && j < c.choice_count; j++)
            m->wrong += !same_answer(&c.choices[j], &k->alone->choices[j]);
        client_close(&c);
    }
    return NULL;
}

/* Returns how many calls finished. */
static size_t run_crowd(void (*meanwhile)(void)) {
    rig_options options = rig_defaults();
    options.settings.page_counts[PL_MAIN_POOL] = 32;
    options.config.outlives_ranks = true;
    rig_start(options);
    static kind kinds[KINDS];
    pl_random random = {.key = 1};
    for (kind *k = kinds; k < kinds + KINDS; k++) {
        invent(k, &random);
        k->alone = client_run(&k->request);
    }
    pthread_t threads[THREADS];
    crowd_member members[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        members[i] = (crowd_member){.kinds = kinds, .random.key = i};
        assert_int_equal(pthread_create(&threads[i], NULL, be_a_client, &members[i]), 0);
    }
    if (meanwhile) meanwhile();
    size_t finished = 0;
    size_t wrong = 0;
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        finished += members[i].finished;
        wrong += members[i].wrong;
    }
    assert_int_equal(wrong, 0);
    return finished;
}

static void a_crowd_gets_the_answers_that_each_would_get_alone(void **state) {
    (void)state;
    assert_true(run_crowd(NULL) > THREADS * CALLS_PER_THREAD / 2);
    assert_true(rig_stats().preemptions > 0 && rig_stats().cached_tokens > 0);
}

static void restart_often(void) {
    for (int failures = 1; failures <= 8; failures++) {
        toy_ranks_fail_after(rig.ranks, 500 + (uint64_t)failures);
        rig_pause(failures);
        rig_restart();
    }
}

static void a_crowd_gets_the_same_answers_while_its_ranks_keep_failing(void **state) {
    (void)state;
    assert_true(run_crowd(restart_often) > THREADS * CALLS_PER_THREAD / 2);
    assert_int_equal(rig_stats().restarts, 8);
}

static void stop_soon(void) {
    uint64_t steps = rig_stats().steps;
    WAIT_UNTIL(rig_stats().steps > steps + 100);
    toy_ranks_hold(rig.ranks, true);
    pl_engine_stop(rig.engine);
}

static void stopping_amid_a_crowd_leaves_nobody_waiting(void **state) {
    (void)state;
    run_crowd(stop_soon);
    assert_false(pl_engine_is_ready(rig.engine, &(pl_status){0}));
}

#define TEST(name) cmocka_unit_test_teardown(name, rig_stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(requests_are_refused_until_the_start_and_after_the_stop),
        TEST(without_restarts_a_lost_rank_fails_every_call_with_its_cause),
        TEST(a_full_queue_refuses_at_once_and_recovers),
        TEST(the_queue_is_bounded_in_bytes_too),
        TEST(a_batch_larger_than_the_queue_completes_and_lets_others_in),
        TEST(stalled_readers_stall_only_themselves),
        TEST(releasing_a_call_frees_its_pages_wherever_it_stands),
        TEST(a_crowd_gets_the_answers_that_each_would_get_alone),
        TEST(a_crowd_gets_the_same_answers_while_its_ranks_keep_failing),
        TEST(stopping_amid_a_crowd_leaves_nobody_waiting),
    };
    return cmocka_run_group_tests(tests, rig_load_text, rig_free_text);
}
