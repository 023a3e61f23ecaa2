/* Requests and the failure of their ranks: which carry on, which is at fault, and what the probes see. */
#include "coordinator/engine/state.h"
#include "tests/coordinator/engine/rig.h"

enum { POISON = VOCAB - 1 };

static void start(void) {
    rig_options options = rig_defaults();
    options.settings.max_spans = 8;
    options.config.outlives_ranks = true;
    rig_start(options);
}

static void assert_same_answers(const client *a, const client *b) {
    assert_succeeds(a->state == PL_CALL_DONE, a->status);
    for (size_t i = 0; i < a->choice_count; i++) assert_true(same_answer(&a->choices[i], &b->choices[i]));
}

static void await_sequences(uint32_t count) {
    WAIT_UNTIL(rig_stats().waiting_sequences + rig_stats().running_sequences == count);
}

static void a_failure_in_any_step_changes_no_answer(void **state) {
    (void)state;
    start();
    pl_prompt prompts[] = {counting_prompt(0, 130), counting_prompt(7, 20)};
    pl_request r = request_for(prompts, 12);
    r.prompt_count = 2;
    r.sampling.temperature = 1;
    r.sampling.has_seed = r.sampling.has_logprobs = r.sampling.has_prompt_logprobs = r.echo = true;
    r.sampling.logprobs = r.sampling.prompt_logprobs = 2;
    r.sampling.n = 2;
    int failures = 0;
    for (r.sampling.best_of = 2; r.sampling.best_of <= 3; r.sampling.best_of++) {
        const client *undisturbed = client_run(&r);
        for (uint64_t step = 0; step < 12; step++) {
            toy_ranks_fail_after(rig.ranks, step);
            client *c = client_submit(&r);
            rig_pause(++failures);
            rig_restart();
            client_finish(c);
            assert_same_answers(c, undisturbed);
            client_release(c);
        }
    }
    assert_int_equal(rig_stats().restarts, failures);
    assert_int_equal(rig_stats().prompt_tokens, (2 + failures) * 150);
}

static void a_paused_engine_is_not_ready_but_takes_requests_and_gives_what_it_has(void **state) {
    (void)state;
    start();
    pl_prompt prompt = counting_prompt(0, 10);
    pl_request r = request_for(&prompt, 40);
    toy_ranks_fail_after(rig.ranks, 5);
    client *running = client_submit(&r);
    rig_pause(1);
    pl_status st = {0};
    assert_false(pl_engine_is_ready(rig.engine, &st));
    assert_contains(st.text, "rank 1 was killed");
    assert_false(pl_engine_is_stuck(rig.engine, &(pl_status){0}));
    assert_true(client_read(running));
    assert_int_equal(token_count_of(running, 0), 5);

    client *late = client_submit(&r), *cancelled = client_submit(&r);
    await_sequences(3);
    client_release(cancelled);
    rig_restart();
    assert_true(pl_engine_is_ready(rig.engine, &(pl_status){0}));
    client_finish(running);
    client_finish(late);
    assert_true(token_count_of(running, 0) == 40 && is_greedy_answer(running, 0, &prompt));
    assert_same_answers(late, running);
}

static void every_call_fails_at_once_if_the_ranks_cannot_come_back(void **state) {
    (void)state;
    start();
    pl_prompt prompt = text_prompt("Hello");
    pl_request r = request_for(&prompt, 400);
    toy_ranks_fail_after(rig.ranks, 3);
    client *clients[12];
    for (size_t i = 0; i < PL_COUNT(clients); i++) clients[i] = client_submit(&r);
    rig_pause(1);
    pl_engine_fail(rig.engine, &(pl_status){PL_IO, "the weights are gone"});
    for (size_t i = 0; i < PL_COUNT(clients); i++) {
        client_finish(clients[i]);
        assert_int_equal(clients[i]->status.code, PL_UNAVAILABLE);
        assert_contains(clients[i]->status.text, "the weights are gone");
    }
    assert_refused(&r, PL_UNAVAILABLE, "the weights are gone");
    assert_false(pl_engine_restart(rig.engine, rig.ranks, &(pl_status){0}));
}

static void a_request_that_kills_the_ranks_is_failed_by_name_and_the_others_finish(void **state) {
    (void)state;
    start();
    toy_ranks_poison(rig.ranks, POISON);
    toy_ranks_hold(rig.ranks, true);
    int32_t tokens[100] = {[70] = POISON};
    pl_prompt prompts[6];
    client *clients[PL_COUNT(prompts)];
    const size_t guilty = 3;
    for (size_t i = 0; i < PL_COUNT(prompts); i++) {
        prompts[i] = counting_prompt((int32_t)i, 5);
        if (i == guilty) prompts[i] = (pl_prompt){.kind = PL_PROMPT_TOKENS, .tokens = tokens, .count = 100};
        pl_request r = request_for(&prompts[i], 30);
        clients[i] = client_submit(&r);
    }
    await_sequences(PL_COUNT(prompts));
    toy_ranks_hold(rig.ranks, false);
    for (int failures = 1; failures <= 2; failures++) {
        rig_pause(failures);
        rig_restart();
    }
    for (size_t i = 0; i < PL_COUNT(prompts); i++) {
        client_finish(clients[i]);
        if (i != guilty)
            assert_true(token_count_of(clients[i], 0) == 30 && is_greedy_answer(clients[i], 0, &prompts[i]));
    }
    assert_int_equal(clients[guilty]->status.code, PL_INTERNAL);
    assert_contains(clients[guilty]->status.text, "request 4 was in the step at two failures");
    assert_contains(clients[guilty]->status.text, "rank 1 was killed");
    assert_int_equal(rig.failures, 2);
}

static const client *fail_twice(uint64_t steps_between) {
    start();
    static pl_prompt prompt;
    prompt = counting_prompt(0, 10);
    pl_request r = request_for(&prompt, 120);
    toy_ranks_fail_after(rig.ranks, 10);
    client *c = client_submit(&r);
    rig_pause(1);
    toy_ranks_fail_after(rig.ranks, steps_between);
    rig_restart();
    rig_pause(2);
    rig_restart();
    client_finish(c);
    assert_true(is_greedy_answer(c, 0, &prompt));
    return c;
}

static void a_request_alone_in_two_failures_in_a_row_is_failed(void **state) {
    (void)state;
    assert_contains(fail_twice(10)->status.text, "request 1 was in the step at two failures");
}

static void two_failures_far_apart_are_not_held_against_a_long_request(void **state) {
    (void)state;
    assert_int_equal(token_count_of(fail_twice(80), 0), 120);
}

/* The second failure comes after each has run a step alone, but while both are still suspected. */
static void requests_that_share_two_failures_are_not_blamed(void **state) {
    (void)state;
    start();
    toy_ranks_hold(rig.ranks, true);
    pl_prompt prompts[] = {counting_prompt(0, 10), counting_prompt(1, 10)};
    client *clients[PL_COUNT(prompts)];
    for (size_t i = 0; i < PL_COUNT(prompts); i++) {
        pl_request r = request_for(&prompts[i], 100);
        clients[i] = client_submit(&r);
    }
    await_sequences(PL_COUNT(prompts));
    toy_ranks_fail_after(rig.ranks, 10);
    toy_ranks_hold(rig.ranks, false);
    rig_pause(1);
    toy_ranks_fail_after(rig.ranks, 30);
    rig_restart();
    rig_pause(2);
    rig_restart();
    for (size_t i = 0; i < PL_COUNT(prompts); i++) {
        client_finish(clients[i]);
        assert_true(token_count_of(clients[i], 0) == 100 && is_greedy_answer(clients[i], 0, &prompts[i]));
    }
}

static void an_overdue_step_shows_until_it_ends(void **state) {
    (void)state;
    start();
    pl_status st = {0};
    assert_false(pl_engine_is_stuck(rig.engine, &st));
    toy_ranks_run_late(rig.ranks, true);
    WAIT_UNTIL(pl_engine_is_stuck(rig.engine, &st));
    assert_contains(st.text, "overdue");
    toy_ranks_run_late(rig.ranks, false);
    WAIT_UNTIL(!pl_engine_is_stuck(rig.engine, &(pl_status){0}));
}

/* The test backdates the heartbeat, so that it need not wait for it to grow old. */
static void a_missing_heartbeat_shows_after_a_grace_period(void **state) {
    (void)state;
    start();
    pl_engine *e = rig.engine;
    toy_ranks_fail(rig.ranks);
    rig_pause(1);
    pthread_mutex_lock(&e->lock);
    e->heartbeat_ns = pl_now_ns() - RIG_TIMEOUT_NS;
    e->heartbeat_missed_ns = INT64_MIN;
    pl_status st = {0};
    assert_false(pl_engine_is_stuck(e, &st));
    e->heartbeat_missed_ns -= RIG_TIMEOUT_NS / 2;
    assert_true(pl_engine_is_stuck(e, &st));
    pthread_mutex_unlock(&e->lock);
    assert_contains(st.text, "stopped turning");
}

#define TEST(name) cmocka_unit_test_teardown(name, rig_stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_failure_in_any_step_changes_no_answer),
        TEST(a_paused_engine_is_not_ready_but_takes_requests_and_gives_what_it_has),
        TEST(every_call_fails_at_once_if_the_ranks_cannot_come_back),
        TEST(a_request_that_kills_the_ranks_is_failed_by_name_and_the_others_finish),
        TEST(a_request_alone_in_two_failures_in_a_row_is_failed),
        TEST(two_failures_far_apart_are_not_held_against_a_long_request),
        TEST(requests_that_share_two_failures_are_not_blamed),
        TEST(an_overdue_step_shows_until_it_ends),
        TEST(a_missing_heartbeat_shows_after_a_grace_period),
    };
    return cmocka_run_group_tests(tests, rig_load_text, rig_free_text);
}
