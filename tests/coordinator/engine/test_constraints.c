/* Constrained answers: how they end, and that nothing around them changes them or waits for them. */
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/size.h"
#include "coordinator/engine/rules_cache.h"
#include "coordinator/grammar/matcher.h"
#include "tests/coordinator/engine/agent_rig.h"

/* The linker sends the engine's calls of two functions here, so that a test can keep a thread in them. */

typedef struct {
    atomic_bool closed;
    atomic_int waiting;
} gate;
static gate heavy_gate, mask_gate;
static atomic_uint mask_delay_us;

static void pass(gate *g) {
    g->waiting++;
    WAIT_UNTIL(!g->closed);
    g->waiting--;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(pl_reply_rules_compile) __real_pl_reply_rules_compile, __wrap_pl_reply_rules_compile;
__typeof__(pl_matcher_fill_mask) __real_pl_matcher_fill_mask, __wrap_pl_matcher_fill_mask;

pl_reply_rules *__wrap_pl_reply_rules_compile(const pl_reply_terms *terms, const pl_vocabulary *vocabulary,
                                              pl_status *st) {
    if (terms->max_terms == PL_MAX_TERMS) pass(&heavy_gate);
    return __real_pl_reply_rules_compile(terms, vocabulary, st);
}

pl_match __wrap_pl_matcher_fill_mask(pl_matcher *m, pl_workspace *w, uint32_t *mask) {
    pass(&mask_gate);
    if (mask_delay_us) usleep(mask_delay_us);
    return __real_pl_matcher_fill_mask(m, w, mask);
}
/* NOLINTEND(bugprone-reserved-identifier) */

#define CODE "[a-c]{2,5}-[0-9]{3}(;[x-z]+)?"
#define LONG_CODE "([a-f]{3}-[0-9]{2};){30}"

static void assert_matches(const char *text, const char *pattern) {
    pl_buffer whole = {0};
    pl_buffer_printf(&whole, "^(%s)$", pattern);
    regex_t compiled;
    assert_int_equal(regcomp(&compiled, whole.data, REG_EXTENDED | REG_NOSUB), 0);
    if (regexec(&compiled, text, 0, NULL, 0) != 0) fail_msg("\"%s\" does not match %s", text, pattern);
    regfree(&compiled);
    pl_buffer_free(&whole);
}

static const client *assert_answer(const pl_request *r, const char *text, pl_finish finish) {
    const client *c = client_run(r);
    assert_string_equal(text_of(c, 0), text);
    assert_int_equal(c->choices[0].last.finish, finish);
    return c;
}

static pl_request drawn(const char *pattern, int64_t n) {
    pl_request r = completion_for(PL_REGEX_ANSWER, pattern);
    r.sampling.temperature = 1;
    r.sampling.has_seed = r.sampling.has_logprobs = true;
    r.sampling.logprobs = 2;
    r.sampling.n = n;
    return r;
}

static void every_choice_of_every_prompt_follows_the_grammar(void **state) {
    (void)state;
    rig_start(agent_defaults());
    const pl_prompt prompts[] = {text_prompt("Go"), counting_prompt(1, 100), may_reason};
    pl_request r = drawn(CODE, 5);
    r.prompts = prompts;
    r.prompt_count = PL_COUNT(prompts);
    for (r.sampling.best_of = 5; r.sampling.best_of < 10; r.sampling.best_of += 4) {
        const client *c = client_run(&r);
        size_t unlike_first = 0;
        for (size_t i = 0; i < c->choice_count; i++) {
            unlike_first += strcmp(text_of(c, i), text_of(c, 0)) != 0;
            assert_int_equal(c->choices[i].last.finish, PL_FINISH_STOP);
            assert_matches(text_of(c, i), CODE);
        }
        assert_true(unlike_first > 0);
    }
    pl_engine_stats stats = rig_stats();
    assert_int_equal(stats.constrained_requests, 2);
    assert_true(stats.masks >= stats.generated_tokens && stats.dead_ends == 0);
}

static void an_end_token_is_allowed_exactly_where_the_answer_may_end(void **state) {
    (void)state;
    rig_start(agent_defaults());
    pl_request r = completion_for(PL_REGEX_ANSWER, "ab+");
    say("a<end><end>");
    assert_int_equal(tokens_of(assert_answer(&r, "ab", PL_FINISH_STOP), 0)[2], END_TOKEN);

    say("a!b!");
    r.sampling.stop_token_ids = (pl_sampling_tokens){&(int32_t){'!'}, 1};
    r.sampling.ignore_eos = r.keeps_end_token = true;
    assert_answer(&r, "abb", PL_FINISH_STOP);
    r.sampling.include_stop_str_in_output = true;
    assert_refused(&r, PL_INVALID, "stop token 33");
}

static void a_complete_answer_ends_without_an_end_token(void **state) {
    (void)state;
    rig_start(agent_defaults());
    pl_request r = completion_for(PL_REGEX_ANSWER, "ab{1,3}");
    say("ab<end><end><end>");
    r.sampling.ignore_eos = true;
    assert_int_equal(token_count_of(assert_answer(&r, "abbb", PL_FINISH_STOP), 0), 4);
    r.sampling.ignore_eos = false;
    r.sampling.min_tokens = 3;
    assert_answer(&r, "abb", PL_FINISH_STOP);
    r.sampling.min_tokens = 50;
    assert_answer(&r, "abbb", PL_FINISH_STOP);
    r.sampling.min_tokens = 0;
    r.sampling.max_tokens = 1;
    assert_answer(&r, "a", PL_FINISH_LENGTH);
}

static void an_empty_answer_still_has_its_prompts_scores(void **state) {
    (void)state;
    rig_options options = agent_defaults();
    agent_text.end_token_count = 0;
    rig_start(options);
    const pl_prompt prompt = counting_prompt(0, 200);
    pl_request r = drawn("a{0}", 2);
    r.prompts = &prompt;
    r.sampling.best_of = 3;
    r.sampling.has_prompt_logprobs = true;
    const client *c = assert_answer(&r, "", PL_FINISH_STOP);
    assert_int_equal(c->choices[0].prompt_logprobs.size, 200 * sizeof(pl_score));
    assert_int_equal(rig_stats().generated_tokens, 0);
}

static void a_dead_end_is_no_stop_and_hurts_nobody_else(void **state) {
    (void)state;
    rig_start(agent_defaults());
    const pl_prompt prompt = counting_prompt(0, 10);
    pl_request free_request = request_for(&prompt, 100), r = completion_for(PL_REGEX_ANSWER, "abc");
    client *bystander = client_submit(&free_request);
    r.sampling.stop_token_ids = (pl_sampling_tokens){&(int32_t){'c'}, 1};
    assert_answer(&r, "ab", PL_FINISH_LENGTH);
    assert_int_equal(rig_stats().dead_ends, 1);
    client_finish(bystander);
    assert_true(token_count_of(bystander, 0) == 100 && is_greedy_answer(bystander, 0, &prompt));
}

static void an_answer_that_nests_too_deeply_ends_as_length(void **state) {
    (void)state;
    enum { DEPTH = 4000 };
    rig_options options = agent_defaults();
    options.settings.max_model_len = 4096;
    options.settings.page_counts[PL_MAIN_POOL] = 4096 / PL_PAGE_TOKENS;
    rig_start(options);
    char brackets[DEPTH + 1] = {0};
    say(memset(brackets, '[', DEPTH));
    pl_request r = completion_for(PL_JSON_SCHEMA_ANSWER, "{}");
    r.sampling.max_tokens = DEPTH;
    const client *c = client_run(&r);
    assert_int_equal(c->choices[0].last.finish, PL_FINISH_LENGTH);
    assert_in_range(token_count_of(c, 0), 64, DEPTH - 1);
    assert_int_equal(rig_stats().dead_ends, 1);
}

static void a_stop_string_ends_an_answer_only_where_that_is_valid(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say("0;1;2;3<end>"); /* One token holds the first two semicolons. */
    pl_request r = completion_for(PL_REGEX_ANSWER, "0;1(;[0-9])*");
    pl_slice stop = pl_slice_of(";");
    r.sampling.stop = (pl_sampling_strings){&stop, 1};
    assert_answer(&r, "0;1", PL_FINISH_STOP);
    stop = pl_slice_of(";2;");
    assert_answer(&r, "0;1", PL_FINISH_STOP);
    stop = pl_slice_of("1;");
    assert_answer(&r, "0;1;2;3", PL_FINISH_STOP);

    r.sampling.include_stop_str_in_output = true;
    stop = pl_slice_of(";");
    assert_answer(&r, "0;1;2;3", PL_FINISH_STOP);
    stop = pl_slice_of("2");
    assert_answer(&r, "0;1;2", PL_FINISH_STOP);
}

static void a_stop_string_in_every_answer_is_refused_unless_it_is_the_models(void **state) {
    (void)state;
    const pl_slice stops[] = {pl_slice_of("."), pl_slice_of("}")}, own[] = {stops[0], stops[1]};
    pl_request defaults = pl_request_defaults();
    defaults.sampling.stop = (pl_sampling_strings){stops, 2};
    rig_options options = agent_defaults();
    agent_text.defaults = &defaults;
    rig_start(options);
    say("a.b<end>");
    pl_request r = completion_for(PL_CHOICE_ANSWER, "[\"a.b\", \"c.\"]");
    r.sampling.stop = defaults.sampling.stop;
    assert_answer(&r, "a.b", PL_FINISH_STOP);
    r.sampling.stop.items = own;
    assert_refused(&r, PL_INVALID, "holds one of the stop strings");
    r.constraint = constraint_of(PL_JSON_OBJECT_ANSWER, "");
    assert_refused(&r, PL_INVALID, "holds one of the stop strings");
    r.constraint = constraint_of(PL_CHOICE_ANSWER, "[\"a.b\", \"c\"]");
    assert_answer(&r, "a.b", PL_FINISH_STOP);
}

static void a_first_token_is_judged_without_the_space_that_it_loses(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say(" yes<end>");
    pl_request r = completion_for(PL_CHOICE_ANSWER, "[\"yes\"]");
    assert_int_equal(token_count_of(assert_answer(&r, "yes", PL_FINISH_STOP), 0), 4);
    r.prompts = &may_reason;
    assert_int_equal(token_count_of(assert_answer(&r, "yes", PL_FINISH_STOP), 0), 2);
    r.constraint = constraint_of(PL_CHOICE_ANSWER, "[\" yes\"]");
    assert_answer(&r, " yes", PL_FINISH_STOP);

    /* A skipped token does not leave the space to be taken from the next one. */
    say("</think>a yes<end>");
    r = chat_for(&in_reasoning);
    r.constraint = constraint_of(PL_REGEX_ANSWER, "a yes");
    assert_string_equal(parts_of(client_run(&r), 0), "[content]a yes");
}

static void refusals_come_before_any_reply(void **state) {
    (void)state;
    rig_start(agent_defaults());
    pl_request r = completion_for(PL_REGEX_ANSWER, "(a");
    r.echo = r.sampling.has_prompt_logprobs = true;
    assert_refused(&r, PL_INVALID, "");
    r.constraint = constraint_of(PL_JSON_SCHEMA_ANSWER, "{\"type\": \"array\", \"uniqueItems\": true}");
    assert_refused(&r, PL_INVALID, "uniqueItems");
    r = completion_for(PL_ANY_ANSWER, "");
    r.tool_use = (pl_tool_use){.required = true};
    assert_refused(&r, PL_INVALID, "no tools are offered");
    r.tool_use = (pl_tool_use){.tools = &tide_tool, .count = 1};
    assert_refused(&r, PL_INVALID, "only in a chat");
    r.tool_use.count = 0;
    r.suffix = pl_slice_of("x");
    assert_refused(&r, PL_INVALID, "suffix");
    assert_int_equal(rig_stats().steps, 0);
}

static void an_answer_survives_preemption_slow_readers_and_restarts(void **state) {
    (void)state;
    rig_options options = agent_defaults();
    options.settings.page_counts[PL_MAIN_POOL] = options.settings.max_model_len / PL_PAGE_TOKENS;
    options.config.outlives_ranks = true;
    rig_start(options);
    const pl_prompt prompt = counting_prompt(0, 70);
    pl_request r = drawn(LONG_CODE, 1);
    r.prompts = &prompt;
    const client *alone = client_run(&r);
    assert_matches(text_of(alone, 0), LONG_CODE);

    r.sampling.n = 6;
    toy_ranks_fail_after(rig.ranks, 90);
    client *slow = client_submit(&r), *quick = client_submit(&r);
    rig_pause(1);
    rig_restart();
    client_finish(quick);
    client_finish(slow);
    assert_true(rig_stats().preemptions > 0 && rig_stats().cached_tokens > 0);
    assert_true(same_answer(&alone->choices[0], &quick->choices[0]));
    for (size_t i = 0; i < quick->choice_count; i++) {
        assert_matches(text_of(quick, i), LONG_CODE);
        assert_true(same_answer(&slow->choices[i], &quick->choices[i]));
    }
}

static void calls_are_read_and_released_while_a_mask_is_written(void **state) {
    (void)state;
    rig_start(agent_defaults());
    pl_request r = drawn(LONG_CODE, 2);
    mask_gate.closed = true;
    client *leaving = client_submit(&r);
    WAIT_UNTIL(mask_gate.waiting == 1);
    client *staying = client_submit(&r);
    WAIT_UNTIL(rig_stats().constrained_requests == 2);
    pl_reply reply;
    assert_int_equal(pl_call_next(leaving->call, &reply, &leaving->status), PL_CALL_WAIT);
    client_release(leaving);
    assert_int_equal(rig_stats().running_sequences, 0);
    mask_gate.closed = false;
    client_finish(staying);
    assert_matches(text_of(staying, 1), LONG_CODE);
}

/* Otherwise each of the bystander's tokens would wait for eight of them. */
static void slow_masks_take_turns(void **state) {
    (void)state;
    rig_options options = agent_defaults();
    options.settings.max_spans = 9;
    options.settings.page_counts[PL_MAIN_POOL] = 256;
    rig_start(options);
    const pl_prompt prompt = counting_prompt(0, 10);
    pl_request slow_request = drawn(LONG_CODE, 8), free_request = request_for(&prompt, 30);
    const client *unhurried = client_run(&slow_request);
    uint64_t masks = rig_stats().masks;

    mask_delay_us = 15000;
    client *slow = client_submit(&slow_request);
    WAIT_UNTIL(rig_stats().masks >= masks + 40);
    pl_engine_stats before = rig_stats();
    client_run(&free_request);
    pl_engine_stats after = rig_stats();
    mask_delay_us = 0;
    assert_true(after.masks - before.masks < 4 * (after.steps - before.steps));
    client_finish(slow);
    for (size_t i = 0; i < slow->choice_count; i++)
        assert_true(same_answer(&slow->choices[i], &unhurried->choices[i]));
}

static void a_heavy_grammar_holds_up_neither_plain_requests_nor_light_grammars(void **state) {
    (void)state;
    rig_start(agent_defaults());
    pl_buffer choices = {0};
    for (uint32_t i = 0; i < 12000; i++)
        pl_buffer_printf(&choices, "%c\"%08x\"", i ? ',' : '[', i * 2654435761U);
    pl_buffer_append_text(&choices, "]");
    pl_request heavy = completion_for(PL_CHOICE_ANSWER, choices.data);
    heavy_gate.closed = true;
    client *abandoned = client_submit(&heavy), *patient = client_submit(&heavy);
    pl_buffer_free(&choices);
    WAIT_UNTIL(heavy_gate.waiting == 1);

    pl_request plain = completion_for(PL_ANY_ANSWER, ""), light = drawn(CODE, 1);
    assert_true(token_count_of(client_run(&plain), 0) > 0);
    assert_matches(text_of(client_run(&light), 0), CODE);
    client_release(abandoned);
    heavy_gate.closed = false;
    client_finish(patient);
    assert_succeeds(patient->state == PL_CALL_DONE, patient->status);
    assert_matches(text_of(patient, 0), "[0-9a-f]{8}");
    assert_int_equal(rig_stats().reused_grammars, 1);
}

static void a_grammar_is_reused_only_for_the_same_terms_and_scope(void **state) {
    (void)state;
    rig_start(agent_defaults());
    pl_request r = completion_for(PL_REGEX_ANSWER, "\"a\"");
    client_run(&r);
    client_run(&r);
    assert_int_equal(rig_stats().reused_grammars, 1);
    r.tenant.digest[0] = 1;
    client_run(&r);
    r.sampling.cache_salt = pl_slice_of("salt");
    client_run(&r);
    r.constraint.kind = PL_JSON_SCHEMA_ANSWER;
    assert_refused(&r, PL_INVALID, "");

    r = chat_for(&may_reason);
    r.tool_use = (pl_tool_use){.tools = &tide_tool, .count = 1};
    say("Hi<end>");
    assert_string_equal(parts_of(client_run(&r), 0), "[content]Hi");
    r.tool_use.required = true;
    assert_string_not_equal(parts_of(client_run(&r), 0), "[content]Hi");
    assert_int_equal(rig_stats().reused_grammars, 1);
}

static void ask_for_number(int number) {
    char choices[32];
    snprintf(choices, sizeof choices, "[\"%d\"]", number);
    pl_request r = completion_for(PL_CHOICE_ANSWER, choices);
    client c;
    client_open(&c, &r);
    client_finish(&c);
    assert_succeeds(c.state == PL_CALL_DONE, c.status);
    client_close(&c);
}

static void the_grammar_that_was_idle_for_longest_is_dropped(void **state) {
    (void)state;
    rig_options options = agent_defaults();
    options.config.max_queued_bytes = 1024 * PL_MIB;
    rig_start(options);
    for (int i = 0; i < PL_MAX_IDLE_RULES; i++) ask_for_number(i);
    ask_for_number(0);
    ask_for_number(PL_MAX_IDLE_RULES);
    ask_for_number(0);
    assert_int_equal(rig_stats().reused_grammars, 2);
    ask_for_number(1);
    assert_int_equal(rig_stats().reused_grammars, 2);
}

/* Each has a conversation of 10,000 tokens and twenty tools that no other has, and all are open at once. */
static void hundreds_of_agents_fit_the_default_queue(void **state) {
    (void)state;
    enum { AGENTS = 300, TOOLS = 20, CONVERSATION_BYTES = 10000 };
    rig_options options = agent_defaults();
    options.settings.model.max_positions = options.settings.max_model_len = 32768;
    options.settings.page_counts[PL_MAIN_POOL] = 32768 / PL_PAGE_TOKENS;
    options.config.max_queued_requests = AGENTS;
    options.config.max_queued_bytes = 64 * PL_MIB;
    rig_start(options);
    toy_ranks_hold(rig.ranks, true);

    static char history[CONVERSATION_BYTES];
    const pl_message message = {pl_slice_of("user"), {memset(history, 'x', sizeof history), sizeof history}};
    const pl_prompt prompt = {.kind = PL_PROMPT_MESSAGES, .messages = &message, .count = 1};
    client *agents = calloc(AGENTS, sizeof *agents);
    for (int a = 0; a < AGENTS; a++) {
        pl_buffer names[TOOLS] = {0}, schemas[TOOLS] = {0};
        pl_tool tools[TOOLS];
        for (int t = 0; t < TOOLS; t++) {
            pl_buffer_printf(&names[t], "tool_%d_%d", a, t);
            pl_buffer_printf(
                &schemas[t],
                "{\"type\": \"object\", \"required\": [\"path%d\"], \"properties\": {\"path%d\": "
                "{\"type\": \"string\"}, \"limit%d\": {\"type\": \"integer\", \"minimum\": %d}, "
                "\"mode\": {\"enum\": [\"read\", \"write%d\"]}}}",
                t, t, t, t, t);
            tools[t] = (pl_tool){.name = pl_slice_of_buffer(&names[t]),
                                 .parameters = pl_slice_of_buffer(&schemas[t])};
        }
        pl_request r = chat_for(&prompt);
        r.sampling.has_max_tokens = false;
        r.tool_use = (pl_tool_use){.tools = tools, .count = TOOLS};
        client_open(&agents[a], &r);
        assert_succeeds(agents[a].call, agents[a].status);
        for (int t = 0; t < TOOLS; t++) {
            pl_buffer_free(&names[t]);
            pl_buffer_free(&schemas[t]);
        }
        pl_reply reply;
        WAIT_UNTIL(rig_stats().constrained_requests > (uint64_t)a ||
                   pl_call_next(agents[a].call, &reply, &agents[a].status) == PL_CALL_FAILED);
        assert_succeeds(agents[a].status.code == PL_OK, agents[a].status);
    }
    for (int a = 0; a < AGENTS; a++) client_close(&agents[a]);
    free(agents);
}

static void a_grammar_that_the_queue_can_never_hold_is_refused(void **state) {
    (void)state;
    rig_options options = agent_defaults();
    options.config.max_queued_bytes = 256 * PL_KIB;
    rig_start(options);
    pl_request r = drawn(CODE, 64);
    assert_refused(&r, PL_INVALID, "--max-queued-bytes");
    r.constraint.kind = PL_ANY_ANSWER;
    r.sampling.has_logprobs = false;
    client_run(&r);
}

#define TEST(name) cmocka_unit_test_teardown(name, rig_stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_choice_of_every_prompt_follows_the_grammar),
        TEST(an_end_token_is_allowed_exactly_where_the_answer_may_end),
        TEST(a_complete_answer_ends_without_an_end_token),
        TEST(an_empty_answer_still_has_its_prompts_scores),
        TEST(a_dead_end_is_no_stop_and_hurts_nobody_else),
        TEST(an_answer_that_nests_too_deeply_ends_as_length),
        TEST(a_stop_string_ends_an_answer_only_where_that_is_valid),
        TEST(a_stop_string_in_every_answer_is_refused_unless_it_is_the_models),
        TEST(a_first_token_is_judged_without_the_space_that_it_loses),
        TEST(refusals_come_before_any_reply),
        TEST(an_answer_survives_preemption_slow_readers_and_restarts),
        TEST(calls_are_read_and_released_while_a_mask_is_written),
        TEST(slow_masks_take_turns),
        TEST(a_heavy_grammar_holds_up_neither_plain_requests_nor_light_grammars),
        TEST(a_grammar_is_reused_only_for_the_same_terms_and_scope),
        TEST(the_grammar_that_was_idle_for_longest_is_dropped),
        TEST(hundreds_of_agents_fit_the_default_queue),
        TEST(a_grammar_that_the_queue_can_never_hold_is_refused),
    };
    return cmocka_run_group_tests(tests, agent_load_text, agent_free_text);
}
