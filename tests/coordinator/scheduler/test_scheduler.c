/* The policy, case by case: who runs when, and how much is computed. The simulation checks the results. */
#include "coordinator/scheduler/scheduler.h"
#include "tests/check.h"
#include "tests/coordinator/scheduler/toy_model.h"

enum { LONGEST = 256, MOST_SEQUENCES = 400, VOCAB = 2048, PATIENCE = 100 };
#define NO_HORIZON UINT32_MAX

typedef struct {
    pl_sequence seq;
    pl_sched_call call;
    int32_t prompt[LONGEST], output[LONGEST];
    uint32_t pages[LONGEST / PL_PAGE_TOKENS];
} slot;

static struct {
    pl_scheduler *scheduler;
    toy_model model;
    pl_batch batches[PL_STEPS_IN_FLIGHT];
    uint32_t formed, retired;
    int64_t now;
    slot slots[MOST_SEQUENCES];
    uint32_t slot_count;
} rig;

static void start(uint32_t max_rows, uint32_t max_spans, uint32_t page_count) {
    memset(&rig, 0, sizeof rig);
    uint32_t context = PL_MIN(LONGEST, page_count * PL_PAGE_TOKENS);
    rig.scheduler = pl_sched_create(&(pl_sched_config){.max_rows = max_rows,
                                                       .max_spans = max_spans,
                                                       .max_model_len = context,
                                                       .page_counts = {page_count},
                                                       .read_timeout = PATIENCE,
                                                       .hash_seed = 1});
    assert_non_null(rig.scheduler);
    rig.model = toy_create(VOCAB, page_count, pl_batch_limit(max_rows, max_spans, context, 1));
    for (size_t i = 0; i < PL_COUNT(rig.batches); i++) rig.batches[i] = toy_batch_create(&rig.model.limit);
}

static int stop(void **state) {
    (void)state;
    pl_sched_destroy(rig.scheduler);
    for (size_t i = 0; i < PL_COUNT(rig.batches); i++) toy_batch_free(&rig.batches[i], &rig.model.limit);
    toy_free(&rig.model);
    return 0;
}

/* Prompts of one theme are prefixes of each other. */
static pl_sequence *draft(int32_t theme, uint32_t prompt_tokens, uint32_t max_tokens) {
    assert_true(rig.slot_count < MOST_SEQUENCES);
    slot *s = &rig.slots[rig.slot_count++];
    for (int32_t i = 0; i < LONGEST; i++) s->prompt[i] = theme + i;
    pl_sched_call_start(&s->call, 0, NULL);
    s->seq = (pl_sequence){.call = &s->call,
                           .prompt = s->prompt,
                           .prompt_tokens = prompt_tokens,
                           .max_tokens = max_tokens,
                           .prompt_logprobs = -1,
                           .output = s->output,
                           .pages = {s->pages},
                           .sampler = {.key = rig.slot_count, .temperature = 1, .logprobs = -1}};
    return &s->seq;
}

static pl_sequence *add(int32_t theme, uint32_t prompt_tokens, uint32_t max_tokens) {
    pl_sequence *seq = draft(theme, prompt_tokens, max_tokens);
    pl_sched_add(rig.scheduler, seq, NO_HORIZON);
    return seq;
}

/* The choices of one call, which follow the one that is returned in the rig's slots. */
static pl_sequence *add_choices(int32_t theme, uint32_t prompt_tokens, uint32_t max_tokens, uint32_t count) {
    pl_sequence *first = add(theme, prompt_tokens, max_tokens);
    for (uint32_t i = 1; i < count; i++) {
        pl_sequence *seq = draft(theme, prompt_tokens, max_tokens);
        seq->prompt = first->prompt;
        seq->call = first->call;
        pl_sched_add(rig.scheduler, seq, NO_HORIZON);
    }
    return first;
}

static const pl_batch *form(void) {
    pl_batch *b = &rig.batches[rig.formed % PL_STEPS_IN_FLIGHT];
    if (!pl_sched_next(rig.scheduler, rig.now, b)) return NULL;
    rig.formed++;
    return b;
}

/* Keeps all the steps in flight that may be, and finishes the oldest. False if there was none. */
static bool step(void) {
    while (form()) {
    }
    if (rig.retired == rig.formed) return false;
    pl_batch *b = &rig.batches[rig.retired++ % PL_STEPS_IN_FLIGHT];
    const char *broken = toy_run(&rig.model, b);
    if (broken) fail_msg("a step broke the rule %s", broken);
    for (pl_result result; pl_sched_take_result(rig.scheduler, b, &result);) {
    }
    return true;
}

static void run_dry(void) {
    while (step()) {
    }
}

static bool is_complete(const pl_sequence *seq) {
    return seq->progress.received == seq->prompt_tokens + seq->max_tokens;
}

static pl_sched_stats stats(void) {
    return pl_sched_statistics(rig.scheduler);
}

static void the_second_step_is_formed_before_the_first_has_run(void **state) {
    (void)state;
    start(32, 4, 16);
    add(0, 5, 10);
    assert_int_equal(form()->header.count.rows, 5);
    const pl_batch *second = form();
    assert_int_equal(second->header.count.rows, 1);
    assert_int_equal(second->rows[PL_MAIN_POOL][0].token, PL_PENDING_TOKEN(0));
    assert_null(form());
    run_dry();
    assert_int_equal(rig.model.rows, 5 + 10 - 1);
    assert_int_equal(stats().steps, 10);
}

static void a_long_prompt_is_chunked_around_decodes(void **state) {
    (void)state;
    start(16, 4, 64);
    pl_sequence *talker = add(0, 1, 100);
    step();
    pl_sequence *reader = add(500, 150, 1);
    while (!is_complete(reader)) {
        uint32_t before = talker->progress.received;
        assert_true(step());
        assert_int_equal(talker->progress.received, before + 1);
    }
    assert_int_equal(rig.retired, 2 + 150 / 15);
}

static void a_seat_is_refilled_without_an_idle_step(void **state) {
    (void)state;
    start(8, 2, 16);
    for (int32_t i = 0; i < 10; i++) add(100 * i, 1, 6);
    run_dry();
    assert_int_equal(stats().steps, 10 * 6 / 2);
}

static void a_cached_prefix_is_not_computed_again(void **state) {
    (void)state;
    start(64, 4, 32);
    add(0, 70, 1);
    run_dry();
    pl_sequence *longer = add(0, 100, 1);
    run_dry();
    assert_int_equal(longer->progress.cached_tokens, 64);
    assert_int_equal(rig.model.rows, 70 + 36);

    /* The last token has to run, for its logits. */
    pl_sequence *whole_pages = add(0, 64, 1);
    pl_sequence *other_scope = draft(0, 100, 1);
    other_scope->cache_scope.words[3] = 1;
    pl_sched_add(rig.scheduler, other_scope, NO_HORIZON);
    run_dry();
    assert_int_equal(whole_pages->progress.cached_tokens, 48);
    assert_int_equal(other_scope->progress.cached_tokens, 0);
}

static void output_is_cached_for_the_next_turn(void **state) {
    (void)state;
    start(64, 4, 32);
    pl_sequence *first = add(0, 10, 40);
    run_dry();
    pl_sequence *second = draft(0, 60, 1);
    memcpy(rig.slots[1].prompt + 10, first->output, 40 * sizeof(int32_t));
    pl_sched_add(rig.scheduler, second, NO_HORIZON);
    run_dry();
    assert_int_equal(second->progress.cached_tokens, 48);
}

static void the_cache_gives_up_the_oldest_tail_first(void **state) {
    (void)state;
    start(64, 4, 8);
    const int32_t themes[] = {0, 500, 1000};
    for (size_t i = 0; i < PL_COUNT(themes); i++) {
        add(themes[i], 48, 1);
        run_dry();
    }
    pl_sequence *recent = add(500, 49, 1);
    run_dry();
    pl_sequence *oldest = add(0, 49, 1);
    run_dry();
    assert_int_equal(recent->progress.cached_tokens, 48);
    assert_int_equal(oldest->progress.cached_tokens, 16);
}

static void choices_compute_and_hold_their_prompt_once(void **state) {
    (void)state;
    start(48, 8, 10 + 2 * 8);
    add_choices(0, 161, 10, 8);
    uint32_t most_pages = 0;
    while (step()) most_pages = PL_MAX(most_pages, stats().pages_held);
    assert_int_equal(most_pages, 10 + 8);
    assert_int_equal(rig.model.rows, 160 + 8 * 10);
}

static void scoring_runs_every_row_even_when_cached(void **state) {
    (void)state;
    start(32, 4, 32);
    for (int i = 0; i < 2; i++) {
        pl_sequence *seq = draft(0, 100, 0);
        seq->prompt_logprobs = 1;
        pl_sched_add(rig.scheduler, seq, NO_HORIZON);
        run_dry();
        assert_true(is_complete(seq));
    }
    assert_int_equal(rig.model.rows, 2 * 99);
}

static void the_youngest_is_preempted(void **state) {
    (void)state;
    start(64, 4, 8);
    pl_sequence *elder = add(0, 16, 100);
    pl_sequence *younger = add(500, 16, 100);
    while (stats().preemptions == 0) assert_true(step());
    assert_int_equal(younger->progress.state, PL_SEQUENCE_WAITING);
    while (!is_complete(elder)) assert_true(step());
    assert_int_equal(rig.retired, 100);
    run_dry();
    assert_true(is_complete(younger));
    assert_int_equal(stats().preemptions, 1);
}

static void a_stream_of_small_requests_does_not_starve_one_that_needs_every_page(void **state) {
    (void)state;
    start(64, 4, 16);
    for (int32_t i = 0; i < 4; i++) add(i, 3, 5 + (uint32_t)i);
    step();
    pl_sequence *large = add(1000, 200, 56);
    for (int32_t i = 0; i < 2 * PL_QUANTUM_STEPS + 16 && !is_complete(large); i++) {
        add(10 + i, 3, 8);
        assert_true(step());
    }
    assert_true(is_complete(large));
}

static void a_stalled_reader_keeps_its_pages_only_until_they_are_wanted(void **state) {
    (void)state;
    start(64, 4, 8);
    pl_sequence *stalled = draft(0, 90, 30);
    pl_sched_add(rig.scheduler, stalled, 95);
    run_dry();
    assert_int_equal(stalled->progress.received, 95);

    pl_sequence *other = add(500, 90, 30);
    assert_false(step());
    assert_int_equal(pl_sched_retry_at(rig.scheduler), PATIENCE);
    rig.now = PATIENCE;
    run_dry();
    assert_true(is_complete(other));
    assert_int_equal(stalled->progress.state, PL_SEQUENCE_PARKED);
    assert_int_equal(stats().pages_held, 0);

    pl_sched_allow(rig.scheduler, stalled, NO_HORIZON);
    run_dry();
    assert_true(is_complete(stalled));
}

static void cancelling_frees_pages_at_once_and_drops_results_in_flight(void **state) {
    (void)state;
    start(64, 4, 8);
    pl_sequence *cancelled = add(0, 100, 20);
    pl_sequence *next = add(500, 100, 20);
    assert_non_null(form());
    assert_non_null(form());
    pl_sched_remove(rig.scheduler, cancelled);
    assert_int_equal(stats().pages_held, 0);
    run_dry();
    assert_int_equal(cancelled->progress.received, 100);
    assert_true(is_complete(next));
}

static void samplers_whose_biases_do_not_fit_together_take_turns(void **state) {
    (void)state;
    static pl_bias biases[PL_MAX_BIASES];
    for (int32_t i = 0; i < PL_MAX_BIASES; i++) biases[i] = (pl_bias){i, 1};
    start(64, 4, 32);
    for (int32_t i = 0; i < 3; i++) {
        pl_sequence *seq = draft(100 * i, 4, 50);
        seq->biases = (pl_bias_list){biases, PL_MAX_BIASES};
        pl_sched_add(rig.scheduler, seq, NO_HORIZON);
    }
    for (int i = 0; i < 30; i++) assert_true(step());
    for (int i = 0; i < 3; i++) assert_in_range(rig.slots[i].seq.progress.received - 4, 9, 11);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_second_step_is_formed_before_the_first_has_run, stop),
        cmocka_unit_test_teardown(a_long_prompt_is_chunked_around_decodes, stop),
        cmocka_unit_test_teardown(a_seat_is_refilled_without_an_idle_step, stop),
        cmocka_unit_test_teardown(a_cached_prefix_is_not_computed_again, stop),
        cmocka_unit_test_teardown(output_is_cached_for_the_next_turn, stop),
        cmocka_unit_test_teardown(the_cache_gives_up_the_oldest_tail_first, stop),
        cmocka_unit_test_teardown(choices_compute_and_hold_their_prompt_once, stop),
        cmocka_unit_test_teardown(scoring_runs_every_row_even_when_cached, stop),
        cmocka_unit_test_teardown(the_youngest_is_preempted, stop),
        cmocka_unit_test_teardown(a_stream_of_small_requests_does_not_starve_one_that_needs_every_page, stop),
        cmocka_unit_test_teardown(a_stalled_reader_keeps_its_pages_only_until_they_are_wanted, stop),
        cmocka_unit_test_teardown(cancelling_frees_pages_at_once_and_drops_results_in_flight, stop),
        cmocka_unit_test_teardown(samplers_whose_biases_do_not_fit_together_take_turns, stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
