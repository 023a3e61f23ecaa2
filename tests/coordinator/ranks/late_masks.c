/* late_masks.c: stands in for the engine before real ranks, so that it can be as late with masks as it likes.
 * It is run as `late_masks PATTERN MODEL FLAGS...`, where the pattern chooses among its tests, and the
 * rest is as for `plimsoll bench`. */
#include <poll.h>
#include <sys/resource.h>

#include "common/base/random.h"
#include "common/base/wait.h"
#include "common/step/masks.h"
#include "coordinator/cli/configure.h"
#include "coordinator/node/loading.h"
#include "coordinator/node/planning.h"
#include "coordinator/scheduler/scheduler.h"
#include "tests/check.h"

/* No prompt fills a page, so none is cached, and every run has the same steps. */
enum { SEQUENCES = 5, FREE_SEQUENCE = 1, LONGEST_PROMPT = 12, TOKENS = 8 };

typedef struct {
    bool masked, has_logprobs;
    float temperature;
    void (*dawdle)(void); /* before the masks of each step that has another behind it; or NULL */
} manner;

typedef struct {
    pl_sequence sequence;
    int32_t prompt[LONGEST_PROMPT], tokens[TOKENS];
    uint32_t pages[2];
    pl_score scores[TOKENS];
} answer;

static pl_options options;
static pl_node *node;
static pl_ranks *ranks;
static pl_scheduler *scheduler;
static pl_sched_call call;
static uint32_t dawdles;

static int start_ranks(void **state) {
    (void)state;
    pl_status st = {0};
    assert_succeeds((node = pl_create_configured_node(&options, &st)) &&
                        pl_node_plan(node, PL_NEED_EVERYTHING, &st) && pl_node_adopt_plan(node, &st) &&
                        pl_node_load(node, &st),
                    st);
    ranks = pl_leader_ranks(node->leader);
    const pl_settings *s = &node->plan.settings;
    scheduler = pl_sched_create(&(pl_sched_config){.max_rows = s->max_rows,
                                                   .max_spans = s->max_spans,
                                                   .max_model_len = s->max_model_len,
                                                   .pools = {s->model.pools[PL_MAIN_POOL]},
                                                   .page_counts = {s->page_counts[PL_MAIN_POOL]}});
    assert_non_null(scheduler);
    pl_sched_call_start(&call, 0, NULL);
    dawdles = 0;
    return 0;
}

static int end_ranks(void **state) {
    (void)state;
    pl_status st = {0};
    pl_sched_destroy(scheduler);
    assert_succeeds(!node || pl_node_destroy(node, &st), st);
    return 0;
}

static int32_t token_before(const answer *a, uint32_t index) {
    return index > 0 ? a->tokens[index - 1] : a->prompt[a->sequence.prompt_tokens - 1];
}

/* A mask allows a quarter of the tokens, and after some tokens all. */
static bool allows_all(int32_t before) {
    return before % 4 == 0;
}

static bool allows(int32_t before, int32_t token) {
    return allows_all(before) || pl_random_at((uint64_t)before, (uint64_t)token) % 4 == 0;
}

static void write_masks(pl_batch *batch) {
    for (pl_wanted_mask wanted; pl_sched_next_mask(scheduler, batch, &wanted);) {
        int32_t before =
            token_before(wanted.sequence->owner, wanted.position - wanted.sequence->prompt_tokens);
        memset(wanted.words, 0, wanted.word_count * sizeof *wanted.words);
        *wanted.in_force = !allows_all(before);
        for (uint32_t token = 0; *wanted.in_force && token < node->plan.settings.model.vocab; token++)
            wanted.words[token / 32] |= (uint32_t)allows(before, (int32_t)token) << token % 32;
    }
    pl_ranks_submit_masks(ranks);
}

static void add_sequences(manner m, answer *answers) {
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        answer *a = &answers[i];
        *a = (answer){.sequence = {.prompt = a->prompt,
                                   .prompt_tokens = LONGEST_PROMPT - 2 * i,
                                   .max_tokens = TOKENS,
                                   .prompt_logprobs = -1,
                                   .output = a->tokens,
                                   .pages = {a->pages},
                                   .sampler = {.key = i,
                                               .temperature = m.temperature,
                                               .top_p = 1,
                                               .repetition_penalty = 1,
                                               .logprobs = m.has_logprobs ? PL_MAX_LOGPROBS : -1},
                                   .masked = m.masked && i != FREE_SEQUENCE,
                                   .call = &call,
                                   .owner = a}};
        for (uint32_t at = 0; at < LONGEST_PROMPT; at++) a->prompt[at] = (int32_t)(pl_random_at(i, at) % 256);
        pl_sched_add(scheduler, &a->sequence, UINT32_MAX);
    }
}

static void submit_steps(void) {
    for (pl_batch *b; (b = pl_ranks_free_batch(ranks)) && pl_sched_next(scheduler, 0, b);)
        pl_ranks_submit(ranks);
}

static void wait_for_ranks(void) {
    pl_status st = {0};
    poll(&(struct pollfd){.fd = pl_ranks_fd(ranks), .events = POLLIN}, 1, -1);
    assert_succeeds(pl_ranks_check(ranks, &st), st);
}

/* Returns how many sequences have ended. */
static uint32_t take_results(void) {
    uint32_t ended = 0;
    for (const pl_batch *done; (done = pl_ranks_take_finished(ranks));) {
        for (pl_result result; pl_sched_take_result(scheduler, done, &result); ended += result.last) {
            answer *a = result.sequence->owner;
            assert_int_not_equal(result.score->token, PL_NO_TOKEN);
            a->scores[result.position - a->sequence.prompt_tokens] = *result.score;
        }
    }
    return ended;
}

static void generate(manner m, answer *answers) {
    add_sequences(m, answers);
    for (uint32_t ended = 0; ended < SEQUENCES; ended += take_results()) {
        submit_steps();
        pl_batch *batch = pl_ranks_batch_to_mask(ranks);
        if (batch && m.dawdle && !pl_ranks_free_batch(ranks)) m.dawdle();
        if (batch) write_masks(batch);
        wait_for_ranks();
    }
}

static void assert_same_tokens(const answer *a, const answer *b) {
    for (uint32_t i = 0; i < SEQUENCES; i++) assert_memory_equal(a[i].tokens, b[i].tokens, sizeof a->tokens);
}

/* The alternatives are the model's own, so they show what the mask passed over. */
static void the_likeliest_allowed_token_wins(void **state) {
    (void)state;
    answer answers[SEQUENCES], bare[SEQUENCES], unmasked[SEQUENCES];
    generate((manner){.masked = true, .has_logprobs = true}, answers);
    uint32_t passed_over = 0;
    for (const answer *a = answers; a < answers + SEQUENCES; a++) {
        for (uint32_t i = 0; i < TOKENS && a->sequence.masked; i++) {
            const int32_t *likeliest = a->scores[i].top_tokens;
            uint32_t place = 0;
            while (place < PL_MAX_LOGPROBS && !allows(token_before(a, i), likeliest[place])) place++;
            assert_true(allows(token_before(a, i), a->tokens[i]));
            if (place < PL_MAX_LOGPROBS) assert_int_equal(a->tokens[i], likeliest[place]);
            passed_over += place > 0;
        }
    }
    assert_true(passed_over > TOKENS);

    generate((manner){.masked = true}, bare);
    assert_same_tokens(bare, answers);
    generate((manner){0}, unmasked);
    assert_memory_equal(unmasked[FREE_SEQUENCE].tokens, answers[FREE_SEQUENCE].tokens,
                        sizeof answers->tokens);
}

static void give_a_command(void) {
    size_t free_bytes[PL_MAX_RANKS];
    pl_status st = {0};
    assert_succeeds(pl_leader_free_bytes(node->leader, free_bytes, &st), st);
    assert_null(pl_ranks_take_finished(ranks));
    dawdles++;
}

static void ranks_take_commands_while_they_are_owed_masks(void **state) {
    (void)state;
    answer prompt[SEQUENCES], late[SEQUENCES];
    generate((manner){.masked = true, .temperature = 1}, prompt);
    generate((manner){.masked = true, .temperature = 1, .dawdle = give_a_command}, late);
    assert_true(dawdles >= TOKENS - 1);
    assert_same_tokens(late, prompt);
}

static void ranks_can_be_ended_while_they_are_owed_masks(void **state) {
    (void)state;
    answer answers[SEQUENCES];
    add_sequences((manner){.masked = true}, answers);
    submit_steps();
    give_a_command();
    assert_non_null(pl_ranks_batch_to_mask(ranks));
}

static void outlast_the_deadline_once(void) {
    int64_t end_ns = pl_now_ns() + (options.step_seconds + 2) * PL_SECOND_NS;
    if (dawdles++ != 1) return;
    while (pl_now_ns() < end_ns) {
        wait_for_ranks();
        assert_false(pl_ranks_step_is_overdue(ranks));
    }
}

static double cpu_seconds_of_ended_workers(void) {
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

static void waiting_ranks_are_not_blamed_and_do_not_spin(void **state) {
    (void)state;
    answer answers[SEQUENCES];
    pl_status st = {0};
    double before = cpu_seconds_of_ended_workers();
    generate((manner){.masked = true, .dawdle = outlast_the_deadline_once}, answers);
    assert_true(dawdles > 1);
    assert_succeeds(pl_node_destroy(node, &st), st);
    node = NULL;
    assert_true(cpu_seconds_of_ended_workers() - before < 1);
}

#define ON_NEW_RANKS(test) cmocka_unit_test_setup_teardown(test, start_ranks, end_ranks)

int main(int argc, char **argv) {
    pl_status st = {0};
    options = pl_options_defaults(PL_BENCH_COMMAND);
    assert_true(argc > 2);
    assert_succeeds(pl_options_read(&options, argc - 2, argv + 2, &st), st);
    cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {ON_NEW_RANKS(the_likeliest_allowed_token_wins),
                                       ON_NEW_RANKS(ranks_take_commands_while_they_are_owed_masks),
                                       ON_NEW_RANKS(ranks_can_be_ended_while_they_are_owed_masks),
                                       ON_NEW_RANKS(waiting_ranks_are_not_blamed_and_do_not_spin)};
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    pl_options_free(&options);
    return failures;
}
