/* How much a model with recurrent state computes again, case by case, and which saved states it keeps. A
 * window cannot be rewound either, so it has a case too. The toy model checks every slot that a step names,
 * and the simulation checks the results. */
#include "common/base/random.h"
#include "common/base/size.h"
#include "coordinator/scheduler/scheduler.h"
#include "tests/check.h"
#include "tests/coordinator/scheduler/toy_model.h"

enum { LONGEST = 4096, MOST_REQUESTS = 32, VOCAB = 2048, ROWS = 256, SEATS = 8, PAGES = 4096, WINDOW = 128 };
/* The most that docs/scheduling.md says a request computes of what it shares with the last prompt, and with
 * the last output. */
enum { BEFORE_PROMPT_END = 47, BEFORE_OUTPUT_END = 64 };

typedef struct {
    pl_sequence seq;
    pl_sched_call call;
    int32_t prompt[LONGEST], output[LONGEST];
    uint32_t pages[2][LONGEST / PL_PAGE_TOKENS];
} request;

typedef struct {
    int32_t tokens[LONGEST];
    uint32_t count;
} text;

static struct {
    pl_scheduler *scheduler;
    toy_model model;
    pl_batch batches[PL_STEPS_IN_FLIGHT];
    uint32_t formed, retired;
    pl_random random;
    request requests[MOST_REQUESTS];
    uint32_t request_count;
} rig;

/* With no slots, the model has a window instead, and room for five of those. */
static void start_with(uint32_t slots, uint32_t pages, uint64_t seed) {
    memset(&rig, 0, sizeof rig);
    rig.random.key = seed;
    uint32_t context = PL_MIN(LONGEST, pages * PL_PAGE_TOKENS);
    uint32_t window_pages = slots ? 0 : 5 * pl_window_share(WINDOW) + pl_window_slack(ROWS);
    const pl_sched_config config = {.max_rows = ROWS,
                                    .max_spans = SEATS,
                                    .max_model_len = context,
                                    .pools = {[1] = {.keeps = PL_KEEPS_WINDOW, .window = WINDOW}},
                                    .page_counts = {pages, window_pages, [PL_STATE_POOL] = slots}};
    rig.scheduler = pl_sched_create(&config);
    assert_non_null(rig.scheduler);
    rig.model =
        toy_create(VOCAB, pages, pl_batch_limit(ROWS, SEATS, context, pl_pools_in_use(config.page_counts)));
    if (slots) {
        toy_add_state(&rig.model, slots);
    } else {
        toy_add_window(&rig.model, 1, WINDOW, window_pages);
    }
    for (size_t i = 0; i < PL_COUNT(rig.batches); i++) rig.batches[i] = toy_batch_create(&rig.model.limit);
}

static void start(uint32_t slots) {
    start_with(slots, PAGES, 1);
}

static int stop(void **state) {
    (void)state;
    pl_sched_destroy(rig.scheduler);
    for (size_t i = 0; i < PL_COUNT(rig.batches); i++) toy_batch_free(&rig.batches[i], &rig.model.limit);
    toy_free(&rig.model);
    return 0;
}

static uint32_t between(uint32_t low, uint32_t high) {
    return low + pl_random_below(&rig.random, high - low + 1);
}

/* The first `kept` tokens of a text, and then so many new ones. */
static text with_tail(const text *t, uint32_t kept, uint32_t added) {
    text result = *t;
    assert_true(kept <= t->count && kept + added < LONGEST);
    for (result.count = kept; added-- > 0;) result.tokens[result.count++] = (int32_t)between(0, VOCAB - 1);
    return result;
}

static text new_text(uint32_t count) {
    return with_tail(&(text){0}, 0, count);
}

/* With `first`, it is another choice of that one's prompt. */
static pl_sequence *add(const text *prompt, uint32_t max_tokens, const pl_sequence *first) {
    request *r = &rig.requests[rig.request_count++ % MOST_REQUESTS];
    assert_int_equal(r->seq.progress.state, PL_SEQUENCE_OUT);
    memcpy(r->prompt, prompt->tokens, sizeof r->prompt);
    pl_sched_call_start(&r->call, 0, NULL);
    r->seq = (pl_sequence){.call = first ? first->call : &r->call,
                           .prompt = first ? first->prompt : r->prompt,
                           .prompt_tokens = prompt->count,
                           .max_tokens = max_tokens,
                           .prompt_logprobs = -1,
                           .output = r->output,
                           .pages = {r->pages[0], r->pages[1]},
                           .sampler = {.key = rig.request_count, .temperature = 1, .logprobs = -1}};
    pl_sched_add(rig.scheduler, &r->seq, UINT32_MAX);
    return &r->seq;
}

/* Keeps all the steps in flight that may be, and finishes the oldest. False if there was none. */
static bool step(void) {
    while (pl_sched_next(rig.scheduler, 0, &rig.batches[rig.formed % PL_STEPS_IN_FLIGHT])) rig.formed++;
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

/* Runs a request, appends its output to the text, and returns how many of its tokens came from the cache. */
static uint32_t ask(text *t, uint32_t max_tokens) {
    const pl_sequence *seq = add(t, max_tokens, NULL);
    run_dry();
    assert_int_equal(seq->progress.received, t->count + max_tokens);
    memcpy(t->tokens + t->count, seq->output, max_tokens * sizeof *seq->output);
    t->count += max_tokens;
    return seq->progress.cached_tokens;
}

static uint32_t ask_once(text t) {
    return ask(&t, 1);
}

/* Leaves a state in each of so many slots. */
static void ask_strangers(uint32_t count) {
    while (count-- > 0) ask_once(new_text(60));
}

static void a_next_turn_resumes_near_the_end_of_the_last_prompt(void **state) {
    for (uint64_t seed = 1; seed <= 40; seed++) {
        if (seed > 1) stop(state);
        start_with(seed % 2 ? PL_SPARE_STATES + 1 : between(4, 12), PAGES, seed);
        text t = new_text(between(1, 600));
        for (uint32_t turn = 0, last_prompt = 0; turn < 8; turn++) {
            uint32_t prompt = t.count;
            assert_true(ask(&t, between(1, 100)) + BEFORE_PROMPT_END >= last_prompt);
            last_prompt = prompt;
            uint32_t rewritten = between(0, PL_MIN(prompt, PL_PAGE_TOKENS));
            t = with_tail(&t, between(0, 1) ? t.count : prompt - rewritten, rewritten + between(17, 280));
        }
    }
}

static void a_turn_that_extends_the_output_resumes_near_its_end(void **state) {
    (void)state;
    start(12);
    ask_strangers(12);
    text t = new_text(100);
    ask(&t, 200);
    for (int turn = 0; turn < 10; turn++) {
        uint32_t shared = t.count;
        t = with_tail(&t, shared, between(20, 100));
        assert_in_range(ask(&t, between(70, 200)), shared - BEFORE_OUTPUT_END, shared);
    }
}

static void interleaved_conversations_each_keep_their_last_state(void **state) {
    (void)state;
    enum { CONVERSATIONS = 6 };
    start(CONVERSATIONS * 3 / 2 + PL_SPARE_STATES + 1);
    static text texts[CONVERSATIONS];
    for (int i = 0; i < CONVERSATIONS; i++) texts[i] = new_text(0);
    for (int turn = 0; turn < 8; turn++) {
        for (text *t = texts; t < texts + CONVERSATIONS; t++) {
            uint32_t last_prompt = t->count;
            *t = with_tail(t, (uint32_t)pl_sub(last_prompt, 3), 150);
            text reply = *t;
            assert_true(ask(&reply, 140) + BEFORE_PROMPT_END >= last_prompt);
        }
    }
}

/* As many as have a seat run at once, and each sends its next turn as soon as it has its reply. */
static void concurrent_conversations_each_keep_their_last_state(void **state) {
    (void)state;
    enum { TURNS = 12 };
    start(SEATS * 5 / 2 + PL_SPARE_STATES);
    static text texts[SEATS];
    struct {
        const pl_sequence *seq;
        uint32_t turns, last_prompt;
    } clients[SEATS] = {0};
    do {
        for (int i = 0; i < SEATS; i++) {
            const pl_sequence *seq = clients[i].seq;
            if (seq && seq->progress.state != PL_SEQUENCE_OUT) continue;
            if (seq) assert_true(seq->progress.cached_tokens + BEFORE_PROMPT_END >= clients[i].last_prompt);
            clients[i].seq = NULL;
            if (clients[i].turns++ >= TURNS) continue;
            clients[i].last_prompt = texts[i].count;
            texts[i] = with_tail(&texts[i], (uint32_t)pl_sub(texts[i].count, 3), between(20, 300));
            clients[i].seq = add(&texts[i], between(100, 200), NULL);
        }
    } while (step());
    assert_int_equal(rig.request_count, SEATS * TURNS);
}

static void superseded_states_go_before_an_idle_conversations(void **state) {
    (void)state;
    start(5);
    text idle = new_text(200), busy = new_text(100);
    ask_once(idle);
    for (int turn = 0; turn < 12; turn++) {
        text reply = busy;
        ask(&reply, 40);
        busy = with_tail(&busy, busy.count - 3, 100);
    }
    assert_int_equal(ask_once(idle), 176);
}

static void a_run_of_tool_calls_can_be_rewritten_from_its_start(void **state) {
    (void)state;
    start(12);
    ask_strangers(12);
    text t = new_text(300);
    for (int call = 0; call < 10; call++) {
        ask(&t, 40);
        t = with_tail(&t, t.count, 150);
    }
    assert_int_equal(ask_once(with_tail(&t, 297, 900)), 272);
}

static void a_system_prompt_is_computed_twice_and_then_kept(void **state) {
    (void)state;
    start(8);
    const text system = new_text(1000);
    ask_once(with_tail(&system, system.count, 900));
    assert_true(ask_once(with_tail(&system, system.count, 100)) < 992);
    for (int i = 0; i < 20; i++) {
        text t = with_tail(&system, system.count, between(1, 400));
        assert_in_range(ask(&t, 80), 992, 1000);
        ask_once(with_tail(&t, t.count, 100));
    }
}

static void a_burst_computes_its_system_prompt_twice(void **state) {
    (void)state;
    start(16);
    const text system = new_text(640);
    for (int i = 0; i < 20; i++) {
        const text t = with_tail(&system, system.count, 50);
        add(&t, 4, NULL);
    }
    run_dry();
    assert_in_range(rig.model.rows, 640 + 20 * 53, 2 * 640 + 20 * 53);
}

static void another_question_about_a_long_document_costs_a_step(void **state) {
    (void)state;
    start(8);
    const text document = new_text(3000);
    ask_once(with_tail(&document, document.count, 100));
    assert_in_range(ask_once(with_tail(&document, document.count, 100)), 3000 - ROWS, 3000);
    assert_int_equal(ask_once(with_tail(&document, document.count, 100)), 2992);
}

static void choices_compute_their_prompt_once(void **state) {
    (void)state;
    enum { CHOICES = 6 };
    start(16);
    text t = new_text(0);
    /* The later prompts start by computing again a page that the cache has. */
    for (uint32_t added = 700; added > 50; added /= 3) {
        t = with_tail(&t, (uint32_t)pl_sub(t.count, 2), added);
        uint64_t before = rig.model.rows;
        const pl_sequence *first = add(&t, 1, NULL);
        for (int i = 1; i < CHOICES; i++) add(&t, 1, first);
        run_dry();
        assert_in_range(rig.model.rows - before, added, added + BEFORE_PROMPT_END + (CHOICES - 1) * 31);
    }
}

static void a_request_that_was_cut_off_resumes_where_it_was(void **state) {
    (void)state;
    start(6);
    const text t = new_text(3000);
    pl_sequence *seq = add(&t, 1, NULL);
    while (seq->progress.computed < 2000) step();
    uint32_t computed = seq->progress.computed;
    pl_sched_remove(rig.scheduler, seq);
    assert_int_equal(ask_once(t), computed);
}

static void a_state_goes_with_its_pages(void **state) {
    (void)state;
    start_with(8, 16, 1);
    const text t = new_text(250);
    ask_once(t);
    assert_int_equal(pl_sched_statistics(rig.scheduler).saved_states, 1);
    ask_once(new_text(250));
    assert_int_equal(pl_sched_statistics(rig.scheduler).saved_states, 1);
    assert_int_equal(ask_once(t), 0);
}

static void sequences_take_turns_with_too_few_slots(void **state) {
    (void)state;
    start(PL_SPARE_STATES + 3);
    for (int i = 0; i < 12; i++) {
        const text t = new_text(100);
        add(&t, 50, NULL);
    }
    uint32_t most = 0;
    while (step()) most = PL_MAX(most, pl_sched_statistics(rig.scheduler).running);
    assert_int_equal(most, 3);
    assert_int_equal(rig.model.rows, 12 * 149);
}

static void a_short_call_gets_a_slot_from_one_with_many_choices(void **state) {
    (void)state;
    start(SEATS + PL_SPARE_STATES);
    const text t = new_text(20), brief = new_text(10);
    const pl_sequence *first = add(&t, 1000, NULL);
    for (int i = 1; i < 2 * SEATS; i++) add(&t, 1000, first);
    for (int i = 0; i < 10; i++) step();
    assert_int_equal(pl_sched_statistics(rig.scheduler).running, SEATS);
    const pl_sequence *seq = add(&brief, 1, NULL);
    for (int i = 0; i < 6; i++) step();
    assert_int_equal(seq->progress.received, brief.count + 1);
}

static void the_window_at_a_prompts_end_outlasts_a_long_reply(void **state) {
    (void)state;
    start(0);
    text t = new_text(500);
    for (uint32_t turn = 0, last_prompt = 0; turn < 4; turn++) {
        uint32_t prompt = t.count;
        assert_true(ask(&t, 2000) + 2 * PL_PAGE_TOKENS > last_prompt);
        last_prompt = prompt;
        t = with_tail(&t, prompt - 3, 400);
    }
}

#define TEST(name) cmocka_unit_test_teardown(name, stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_next_turn_resumes_near_the_end_of_the_last_prompt),
        TEST(a_turn_that_extends_the_output_resumes_near_its_end),
        TEST(interleaved_conversations_each_keep_their_last_state),
        TEST(concurrent_conversations_each_keep_their_last_state),
        TEST(superseded_states_go_before_an_idle_conversations),
        TEST(a_run_of_tool_calls_can_be_rewritten_from_its_start),
        TEST(a_system_prompt_is_computed_twice_and_then_kept),
        TEST(a_burst_computes_its_system_prompt_twice),
        TEST(another_question_about_a_long_document_costs_a_step),
        TEST(choices_compute_their_prompt_once),
        TEST(a_request_that_was_cut_off_resumes_where_it_was),
        TEST(a_state_goes_with_its_pages),
        TEST(sequences_take_turns_with_too_few_slots),
        TEST(a_short_call_gets_a_slot_from_one_with_many_choices),
        TEST(the_window_at_a_prompts_end_outlasts_a_long_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
