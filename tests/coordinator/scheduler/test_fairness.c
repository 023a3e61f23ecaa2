/* Calls in competition, simulated without a model: how long each waits, and how much work is lost to that.
 * A large call is a batch, many choices, or a long prompt, and it is made again as soon as it ends. */
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "coordinator/scheduler/scheduler.h"
#include "tests/check.h"
#include "tests/coordinator/scheduler/toy_model.h"

enum { SEEDS = 150, PROBES = 12, MOST_CLIENTS = 80, LONGEST = 2048, FULL_PAGES = LONGEST / PL_PAGE_TOKENS };

typedef struct {
    uint32_t prompts, choices, prompt_tokens, max_tokens;
    int64_t priority;
} shape;

typedef struct {
    shape shape;
    bool repeats;
    pl_sched_call call;
    pl_sequence *sequences;
    int32_t *tokens; /* its prompts, and then its outputs */
    uint32_t *tables;
    uint32_t unfinished;
    uint64_t made; /* tokens, over all of its repeats */
} client;

static struct {
    pl_random random;
    pl_sched_config config;
    pl_scheduler *scheduler;
    pl_batch_size limit;
    pl_batch batches[PL_STEPS_IN_FLIGHT];
    uint64_t formed, retired;
    uint64_t rows,
        needed_rows; /* that were run, and that the sequences which have ended could not do without */
    client clients[MOST_CLIENTS];
} world;

static uint32_t between(uint32_t low, uint32_t high) {
    return low + pl_random_below(&world.random, high - low + 1);
}

static void start(uint64_t seed, pl_sched_config config) {
    memset(&world, 0, sizeof world);
    world.random.key = seed;
    config.max_model_len = LONGEST;
    world.config = config;
    assert_non_null(world.scheduler = pl_sched_create(&config));
    world.limit =
        pl_batch_limit(config.max_rows, config.max_spans, LONGEST, pl_pools_in_use(config.page_counts));
    for (size_t i = 0; i < PL_COUNT(world.batches); i++) world.batches[i] = toy_batch_create(&world.limit);
}

static void cancel_call(client *c) {
    for (uint32_t i = 0; c->sequences && i < c->shape.prompts * c->shape.choices; i++)
        pl_sched_remove(world.scheduler, &c->sequences[i]);
    free(c->sequences);
    free(c->tokens);
    free(c->tables);
    *c = (client){.shape = c->shape, .repeats = c->repeats, .made = c->made};
}

static int stop(void **state) {
    (void)state;
    if (!world.scheduler) return 0;
    for (client *c = world.clients; c < world.clients + MOST_CLIENTS; c++) cancel_call(c);
    pl_sched_destroy(world.scheduler);
    world.scheduler = NULL;
    for (size_t i = 0; i < PL_COUNT(world.batches); i++) toy_batch_free(&world.batches[i], &world.limit);
    return 0;
}

static client *start_call(size_t index, shape s) {
    client *c = &world.clients[index];
    cancel_call(c);
    c->shape = s;
    c->unfinished = s.prompts * s.choices;
    size_t prompt_tokens = (size_t)s.prompts * s.prompt_tokens;
    size_t pages = pl_sequence_page_limit(s.prompt_tokens, s.max_tokens);
    c->sequences = calloc(c->unfinished, sizeof *c->sequences);
    c->tokens = calloc(prompt_tokens + (size_t)c->unfinished * s.max_tokens, sizeof *c->tokens);
    c->tables = calloc(2 * pages * c->unfinished, sizeof *c->tables);
    PL_ASSERT(c->sequences && c->tokens && c->tables);
    for (size_t i = 0; i < prompt_tokens; i++) c->tokens[i] = (int32_t)between(0, INT16_MAX);
    pl_sched_call_start(&c->call, s.priority, c);
    for (size_t i = 0; i < c->unfinished; i++) {
        c->sequences[i] = (pl_sequence){.prompt = c->tokens + i / s.choices * s.prompt_tokens,
                                        .prompt_tokens = s.prompt_tokens,
                                        .max_tokens = s.max_tokens,
                                        .prompt_logprobs = -1,
                                        .output = c->tokens + prompt_tokens + i * s.max_tokens,
                                        .pages = {c->tables + 2 * i * pages, c->tables + (2 * i + 1) * pages},
                                        .sampler.key = pl_random_next(&world.random),
                                        .call = &c->call};
        pl_sched_add(world.scheduler, &c->sequences[i], UINT32_MAX);
    }
    return c;
}

static client *keep_calling(size_t index, shape s) {
    world.clients[index].repeats = true;
    return start_call(index, s);
}

static shape single(uint32_t prompt_tokens, uint32_t max_tokens) {
    return (shape){.prompts = 1, .choices = 1, .prompt_tokens = prompt_tokens, .max_tokens = max_tokens};
}

static void take_result(const pl_result *result) {
    client *c = result->sequence->call->owner;
    c->made++;
    if (!result->last || --c->unfinished > 0) return;
    const shape *s = &c->shape;
    uint64_t shared = (s->prompt_tokens - 1) / PL_PAGE_TOKENS * (uint64_t)PL_PAGE_TOKENS;
    world.needed_rows += s->prompts * (shared + s->choices * (s->prompt_tokens - shared + s->max_tokens - 1));
    if (c->repeats) start_call((size_t)(c - world.clients), c->shape);
}

/* Keeps all the steps in flight that may be, and finishes the oldest. False if there was none. */
static bool step(void) {
    while (pl_sched_next(world.scheduler, 0, &world.batches[world.formed % PL_STEPS_IN_FLIGHT]))
        world.formed++;
    if (world.retired == world.formed) return false;
    pl_batch *b = &world.batches[world.retired++ % PL_STEPS_IN_FLIGHT];
    world.rows += b->header.count.rows;
    for (uint32_t i = 0; i < b->header.count.samplers; i++)
        b->sampled[i].token = (int32_t)(b->samplers[i].key % INT16_MAX);
    for (pl_result result; pl_sched_take_result(world.scheduler, b, &result);) take_result(&result);
    return true;
}

static void run(uint32_t steps) {
    for (uint32_t i = 0; i < steps; i++) assert_true(step());
}

static uint64_t steps_to_next_token(const client *c) {
    uint64_t before = world.retired;
    for (uint64_t made = c->made; c->made == made;) assert_true(step());
    return world.retired - before;
}

static uint64_t steps_to_end(const client *c, uint64_t most) {
    uint64_t before = world.retired;
    while (c->unfinished > 0 && world.retired - before <= most) assert_true(step());
    return world.retired - before;
}

static pl_sched_stats stats(void) {
    return pl_sched_statistics(world.scheduler);
}

static shape large_call(void) {
    uint32_t prompt_tokens = between(0, 1) ? between(1, 64) : between(64, LONGEST - 64);
    shape s = single(prompt_tokens, between(1, PL_MIN(LONGEST - prompt_tokens, 400U)));
    switch (between(0, 3)) {
    case 0: s.prompts = between(2, 64); break;
    case 1: s.choices = 128; break;
    case 2: s = single(LONGEST - 64, 64); break; /* every page of the smallest pool */
    default: s.prompts = s.choices = between(2, 8);
    }
    return s;
}

/* The bound that docs/scheduling.md states, in steps from a short call's arrival to its first token. It
 * includes the steps that were in flight. */
static uint64_t stated_bound(uint32_t other_calls) {
    return 2 * (uint64_t)other_calls + 4;
}

static void probe_behind(uint64_t seed, uint32_t other_calls, uint32_t longest_prompt) {
    for (uint32_t i = 0; i < other_calls; i++) keep_calling(1 + i, large_call());
    for (int i = 0; i < PROBES; i++) {
        run(between(8, 40));
        uint64_t wait =
            steps_to_next_token(start_call(0, single(between(1, longest_prompt), between(1, 1000))));
        if (wait > stated_bound(other_calls))
            fail_msg("seed %lu: a call waited %lu steps behind %u others", (unsigned long)seed,
                     (unsigned long)wait, other_calls);
        cancel_call(&world.clients[0]);
    }
    stop(NULL);
}

static pl_sched_config some_step(uint64_t seed) {
    pl_random r = {.key = ~seed};
    uint32_t spans = 2 + pl_random_below(&r, 31);
    return (pl_sched_config){.max_spans = spans, .max_rows = 2 * spans + 16 + pl_random_below(&r, 200)};
}

static uint32_t short_prompt(void) {
    return (world.config.max_rows - world.config.max_spans) / 4;
}

static void a_short_call_starts_within_the_bound_when_others_hold_every_seat_and_row(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        pl_sched_config config = some_step(seed);
        config.page_counts[PL_MAIN_POOL] = 8 * config.max_spans * FULL_PAGES;
        start(seed, config);
        probe_behind(seed, between(1, config.max_spans - 1), short_prompt());
    }
}

static void a_short_call_starts_within_the_bound_when_another_holds_every_page(void **state) {
    (void)state;
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        pl_sched_config config = some_step(seed);
        config.page_counts[PL_MAIN_POOL] = FULL_PAGES * (seed % 3 ? 1 : 3);
        if (seed % 4 == 0) {
            config.pools[1] = (pl_cache_pool){.keeps = PL_KEEPS_WINDOW, .window = 64};
            config.page_counts[1] = 12 * pl_window_share(64) + pl_window_slack(config.max_rows);
        }
        start(seed, config);
        probe_behind(seed, 1, PL_MIN(short_prompt(), (uint32_t)PL_PAGE_TOKENS));
    }
}

static const pl_sched_config roomy = {.max_rows = 64, .max_spans = 8, .page_counts = {32 * FULL_PAGES}};
static const pl_sched_config tight = {.max_rows = 64, .max_spans = 8, .page_counts = {FULL_PAGES}};

static void long_calls_in_every_seat_lend_one_to_a_brief_call_and_lose_no_work(void **state) {
    (void)state;
    start(1, roomy);
    for (size_t i = 1; i <= roomy.max_spans; i++) start_call(i, single(10, 1000));
    run(20);
    for (int i = 0; i < 40; i++) assert_in_range(steps_to_end(start_call(0, single(10, 4)), 100), 4, 6);
    for (size_t i = 3; i <= roomy.max_spans; i++) /* all but the first took turns at lending */
        assert_in_range(world.clients[i].made, world.clients[2].made - 8, world.clients[2].made + 8);
    while (step()) {
    }
    assert_int_equal(world.rows, world.needed_rows);
}

static void a_long_prompt_in_the_only_seat_lets_a_short_one_through(void **state) {
    (void)state;
    start(1, (pl_sched_config){.max_rows = 32, .max_spans = 1, .page_counts = {FULL_PAGES}});
    start_call(1, single(LONGEST - 1, 1));
    run(5);
    assert_in_range(steps_to_next_token(start_call(0, single(10, 1000))), 1, 3);
}

static void two_large_calls_get_equal_seats_and_lose_no_work(void **state) {
    (void)state;
    start(1, roomy);
    client *first =
        start_call(0, (shape){.prompts = 1, .choices = 64, .prompt_tokens = 40, .max_tokens = 100});
    run(30);
    client *second =
        start_call(1, (shape){.prompts = 40, .choices = 1, .prompt_tokens = 20, .max_tokens = 30});
    uint64_t lead = first->made;
    run(200);
    assert_in_range(second->made, (first->made - lead) * 3 / 4, (first->made - lead) * 5 / 4);
    while (step()) {
    }
    assert_int_equal(world.rows, world.needed_rows);
}

static void prompts_of_one_length_are_prefilled_in_order(void **state) {
    (void)state;
    start(1, roomy);
    for (size_t i = 0; i < 6; i++) start_call(i, single(10 * roomy.max_rows, 1));
    for (size_t i = 0; i < 6; i++) assert_int_equal(steps_to_next_token(&world.clients[i]), 10);
}

static void endless_short_calls_leave_a_long_prompt_half_of_the_rows(void **state) {
    (void)state;
    start(1, roomy);
    const client *longest = start_call(0, single(30 * roomy.max_rows, 1));
    for (size_t i = 1; i < 20; i++) keep_calling(i, single(40, 1));
    assert_in_range(steps_to_end(longest, 1000), 50, 2 * 30 + 4);
}

static void endless_short_calls_and_one_that_needs_every_page_take_turns(void **state) {
    (void)state;
    start(1, tight);
    const client *large = start_call(0, single(LONGEST - 12, 12));
    for (size_t i = 1; i < 6; i++) keep_calling(i, single(5, 10 + (uint32_t)i));
    assert_in_range(steps_to_end(large, 1000), PL_QUANTUM_STEPS, 2 * PL_QUANTUM_STEPS + 8);
    assert_true(world.clients[1].made > PL_QUANTUM_STEPS / 2);
}

/* Each flood may go early beside the elder call. Eight others join the queue behind it, and must all start in
 * the time that it takes the flood to go round a few times. */
static void assert_line_moves(shape elder, shape flood, uint32_t steps) {
    start(1, (pl_sched_config){.max_rows = 256, .max_spans = 16, .page_counts = {4 * FULL_PAGES}});
    start_call(0, elder);
    for (size_t i = 1; i <= 32; i++)
        keep_calling(i, single(flood.prompt_tokens, between(flood.max_tokens / 2 + 1, flood.max_tokens)));
    run(20);
    for (size_t i = 33; i < 41; i++) start_call(i, single(200, 400));
    run(steps);
    for (size_t i = 33; i < 41; i++) assert_true(world.clients[i].made > 0);
}

static void endless_brief_calls_do_not_take_every_seat_from_the_line(void **state) {
    (void)state;
    assert_line_moves(single(10, 1000), single(10, 16), 64);
}

static void endless_brief_calls_do_not_take_every_row_from_the_line(void **state) {
    (void)state;
    assert_line_moves(single(10, 1000), single(100, 1), 64);
}

static void endless_light_calls_beside_a_heavy_one_do_not_stop_the_line(void **state) {
    (void)state;
    assert_line_moves(single(1200, 800), single(10, 100), 300);
}

static void waiting_calls_start_by_priority_and_then_by_arrival(void **state) {
    (void)state;
    start(1, (pl_sched_config){.max_rows = 16, .max_spans = 1, .page_counts = {FULL_PAGES}});
    const int64_t priorities[] = {5, INT64_MAX, 0, INT64_MIN, 0, -1};
    for (size_t i = 0; i < PL_COUNT(priorities); i++) {
        shape s = single(10, 10);
        s.priority = priorities[i];
        start_call(i, s);
    }
    const size_t order[] = {3, 5, 2, 4, 0, 1};
    for (size_t i = 0; i < PL_COUNT(order); i++)
        assert_int_equal(steps_to_end(&world.clients[order[i]], 100), 10);
}

static void an_earlier_priority_takes_seats_and_pages_at_once_and_keeps_them(void **state) {
    (void)state;
    start(1, tight);
    for (size_t i = 1; i <= tight.max_spans; i++) start_call(i, single(200, 1000));
    run(40);
    shape urgent = single(2 * tight.max_rows, 900);
    urgent.prompts = 2;
    urgent.max_tokens = 880;
    urgent.priority = -1;
    assert_in_range(steps_to_end(start_call(0, urgent), 2000), 880, 880 + 10);
    assert_true(stats().preemptions >= tight.max_spans);
}

static void a_late_priority_is_slow_but_does_not_starve(void **state) {
    (void)state;
    start(1, roomy);
    shape late = single(10, PL_QUANTUM_STEPS / 2);
    late.priority = 1;
    const client *c = start_call(0, late);
    for (size_t i = 1; i < 3 * (size_t)roomy.max_spans; i++) keep_calling(i, single(10, 50));
    assert_in_range(steps_to_end(c, 4 * (uint64_t)PL_LOW_PRIORITY_WAIT_STEPS), PL_LOW_PRIORITY_WAIT_STEPS,
                    PL_LOW_PRIORITY_WAIT_STEPS + PL_QUANTUM_STEPS);
}

/* Pages hold about six of these calls. Were each call to get one seat, every choice would compute its own
 * copy of the prompt. */
static void choices_stay_together_when_pages_are_short(void **state) {
    (void)state;
    start(1, (pl_sched_config){.max_rows = 512, .max_spans = 64, .page_counts = {4 * FULL_PAGES}});
    for (size_t i = 0; i < MOST_CLIENTS; i++)
        start_call(
            i, (shape){.prompts = 1, .choices = 4, .prompt_tokens = between(1000, 1400), .max_tokens = 14});
    while (step()) {
    }
    assert_true(world.rows <= world.needed_rows * 103 / 100);
}

/* Seats and pages are both short, and small calls keep passing large ones. In order of arrival, preemptions
 * alone would cost 3% of the rows. */
static void choices_of_mixed_lengths_seldom_compute_their_prompt_again(void **state) {
    (void)state;
    start(1, (pl_sched_config){.max_rows = 512, .max_spans = 32, .page_counts = {3 * FULL_PAGES}});
    for (uint32_t calls = 0; calls < 800; step()) {
        for (size_t i = 0; i < 32; i++) {
            if (world.clients[i].unfinished > 0) continue;
            uint32_t prompt_tokens = between(14, 27) << between(0, 6), max_tokens = between(8, 16)
                                                                                    << between(0, 4);
            start_call(
                i, (shape){
                       .prompts = 1, .choices = 4, .prompt_tokens = prompt_tokens, .max_tokens = max_tokens});
            calls++;
        }
    }
    while (step()) {
    }
    assert_in_range(world.rows, world.needed_rows, world.needed_rows * 106 / 100);
}

#define TEST(name) cmocka_unit_test_teardown(name, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_short_call_starts_within_the_bound_when_others_hold_every_seat_and_row),
        TEST(a_short_call_starts_within_the_bound_when_another_holds_every_page),
        TEST(long_calls_in_every_seat_lend_one_to_a_brief_call_and_lose_no_work),
        TEST(a_long_prompt_in_the_only_seat_lets_a_short_one_through),
        TEST(two_large_calls_get_equal_seats_and_lose_no_work),
        TEST(prompts_of_one_length_are_prefilled_in_order),
        TEST(endless_short_calls_leave_a_long_prompt_half_of_the_rows),
        TEST(endless_short_calls_and_one_that_needs_every_page_take_turns),
        TEST(endless_brief_calls_do_not_take_every_seat_from_the_line),
        TEST(endless_brief_calls_do_not_take_every_row_from_the_line),
        TEST(endless_light_calls_beside_a_heavy_one_do_not_stop_the_line),
        TEST(waiting_calls_start_by_priority_and_then_by_arrival),
        TEST(an_earlier_priority_takes_seats_and_pages_at_once_and_keeps_them),
        TEST(a_late_priority_is_slow_but_does_not_starve),
        TEST(choices_stay_together_when_pages_are_short),
        TEST(choices_of_mixed_lengths_seldom_compute_their_prompt_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
