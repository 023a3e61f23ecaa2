/* Split replies: reasoning, content and calls, and the thinking budget. */
#include "common/base/size.h"
#include "tests/coordinator/engine/agent_rig.h"

#define CALL(port) "<tool_call>{\"name\": \"tide\", \"arguments\": {\"port\": \"" port "\"}}</tool_call>"
#define PARTS_OF_CALL(port) "[call]tide[arguments]{\"port\": \"" port "\"}"

static pl_request with_tools(const pl_prompt *prompt) {
    pl_request r = chat_for(prompt);
    r.tool_use = (pl_tool_use){.tools = &tide_tool, .count = 1};
    return r;
}

/* The answer must be the same streamed, unstreamed and replayed. */
static const client *assert_parts(pl_request r, const char *parts) {
    const client *streamed = client_run(&r);
    assert_string_equal(parts_of(streamed, 0), parts);
    r.unstreamed = true;
    client *whole = client_submit(&r);
    client_finish(whole);
    for (int i = 0; i < 2; i++) {
        const choice *a = &whole->choices[0], *b = &streamed->choices[0];
        assert_true(same_answer(a, b));
        assert_int_equal(a->last.reasoning_tokens, b->last.reasoning_tokens);
        assert_int_equal(a->last.calls, b->last.calls);
        client_replay(whole, 0);
    }
    client_release(whole);
    return streamed;
}

static void a_reply_comes_as_reasoning_content_and_calls(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say("<think>hmé</think>Wait." CALL("Leith") CALL("Hull") "<end>");
    const client *c = assert_parts(
        with_tools(&may_reason), "[reasoning]hmé[content]Wait." PARTS_OF_CALL("Leith") PARTS_OF_CALL("Hull"));
    assert_int_equal(c->choices[0].last.reasoning_tokens, strlen("hmé"));
    assert_int_equal(c->choices[0].last.calls, 2);
    assert_int_equal(c->choices[0].last.finish, PL_FINISH_STOP);
}

static void each_prompt_of_a_batch_starts_where_its_template_left_it(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say("12</think>34<end>");
    const pl_prompt prompts[] = {in_reasoning, may_reason, in_reasoning};
    pl_request r = chat_for(prompts);
    r.prompt_count = PL_COUNT(prompts);
    r.constraint = constraint_of(PL_REGEX_ANSWER, "12|34");
    const client *c = client_run(&r);
    assert_string_equal(parts_of(c, 0), "[reasoning]12[content]34");
    assert_string_equal(parts_of(c, 1), "[content]12");
    assert_string_equal(parts_of(c, 2), "[reasoning]12[content]34");
}

static void a_call_in_reasoning_is_only_a_thought(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say(CALL("Hull") "</think>No.<end>");
    const client *c = assert_parts(with_tools(&in_reasoning), "[reasoning]" CALL("Hull") "[content]No.");
    assert_int_equal(c->choices[0].last.calls, 0);
}

static void special_tokens_are_parsed_and_still_skipped(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say("a<turn>b</think>c<turn>d<end>");
    pl_request r = chat_for(&in_reasoning);
    assert_parts(r, "[reasoning]ab[content]cd");
    /* The first is in no text that the client sees, and the second holds the marker back for a while. */
    const pl_slice stops[] = {pl_slice_of("ink"), pl_slice_of("</think>x")};
    for (size_t i = 0; i < PL_COUNT(stops); i++) {
        r.sampling.stop = (pl_sampling_strings){&stops[i], 1};
        assert_parts(r, "[reasoning]ab[content]cd");
    }
    r.sampling.stop.count = 0;
    r.sampling.skip_special_tokens = false;
    assert_parts(r, "[reasoning]a<turn>b[content]c<turn>d");
    r.keeps_end_token = true;
    assert_parts(r, "[reasoning]a<turn>b[content]c<turn>d<end>");
}

static void a_skipped_token_inside_a_marker_breaks_it_as_it_does_for_the_grammar(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say("</th<turn>ink>x</think>7<end>");
    pl_request r = chat_for(&in_reasoning);
    r.constraint = constraint_of(PL_REGEX_ANSWER, "[0-9]");
    assert_parts(r, "[reasoning]</think>x[content]7");
}

static void an_echo_is_content(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say("a</think>b<end>");
    pl_request r = chat_for(&in_reasoning);
    r.echo = true;
    r.chat_echo = pl_slice_of("</think>");
    assert_parts(r, "[content]</think>[reasoning]a[content]b");
}

static void a_model_without_a_format_gives_content_and_refuses_tools(void **state) {
    (void)state;
    rig_options options = agent_defaults();
    agent_text.format = (pl_reply_format){0};
    rig_start(options);
    say("<think>a</think>" CALL("Hull") "<end>");
    pl_request r = chat_for(&may_reason);
    r.has_thinking_budget = true;
    assert_parts(r, "[content]a" CALL("Hull"));
    r = with_tools(&may_reason);
    assert_refused(&r, PL_INVALID, "--tool-call-parser");
    pl_abilities abilities = pl_engine_abilities(rig.engine);
    assert_true(abilities.chat && abilities.constraints && !abilities.tools && !abilities.reasoning);
}

static void a_reply_has_a_bounded_number_of_parts(void **state) {
    (void)state;
    rig_start(agent_defaults());
    pl_buffer calls = {0};
    for (int i = 0; i < 8; i++) pl_buffer_append_text(&calls, CALL("Hull"));
    say(calls.data);
    pl_buffer_free(&calls);
    pl_request r = with_tools(&may_reason);
    r.unstreamed = true;
    r.sampling.max_tokens = (int64_t)rig.model->script_length;
    client *c = client_submit(&r);
    while (client_read(c)) assert_true(c->choices[0].last.part_count <= PL_REPLY_PARTS);
    assert_int_equal(c->choices[0].last.calls, 8);
}

static void a_stop_string_ends_prose_but_never_a_call(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say(CALL("Hull") "Hull<end>");
    pl_request r = with_tools(&may_reason);
    r.sampling.stop = (pl_sampling_strings){(pl_slice[]){pl_slice_of("ull"), pl_slice_of("</tool_call>")}, 2};
    const client *c = assert_parts(r, PARTS_OF_CALL("Hull") "[content]H");
    client *open = client_submit(&r);
    client_finish(open);
    assert_true(pl_slice_is(open->choices[0].last.stop_string, "ull"));
    assert_int_equal(c->choices[0].last.finish, PL_FINISH_STOP);
}

static void a_call_that_has_begun_is_held_to_its_tool(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say("<tool_call>{\"name\": \"Jerry\", \"arguments\": {\"port\": 3}}</tool_call><end>");
    pl_request r = with_tools(&may_reason);
    r.tool_use.single = true;
    const char *parts = parts_of(client_run(&r), 0);
    assert_contains(parts, "[call]tide[arguments]{");
    assert_true(strstr(parts, "\"Leith\"") || strstr(parts, "\"Hull\""));
}

/* The toy model draws ids that have no text too, and broken characters. */
static void tools_under_auto_leave_prose_alone(void **state) {
    (void)state;
    rig_start(agent_defaults());
    pl_request free_request = chat_for(&may_reason), tool_request = with_tools(&may_reason);
    free_request.sampling.temperature = 1;
    free_request.sampling.has_seed = true;
    free_request.sampling.n = 32;
    tool_request.sampling = free_request.sampling;
    const client *a = client_run(&free_request), *b = client_run(&tool_request);
    size_t compared = 0, silent = 0;
    for (size_t i = 0; i < a->choice_count; i++) {
        for (size_t at = 0; at < token_count_of(a, i); at++, compared++) {
            int32_t token = tokens_of(a, i)[at];
            assert_int_equal(tokens_of(b, i)[at], token);
            silent += pl_engine_token_bytes(rig.engine, token).size == 0;
            if (token == token_for("<tool_call>")) break;
        }
    }
    assert_true(compared > 1000 && silent > 100);
}

static pl_request with_budget(const pl_prompt *prompt, int64_t budget) {
    pl_request r = chat_for(prompt);
    r.has_thinking_budget = true;
    r.thinking_budget = budget;
    return r;
}

/* The script goes by position, so a forced token takes the place of one of its own. */
static void a_budget_ends_the_reasoning(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say("0123456789<end>");
    assert_parts(with_budget(&in_reasoning, 0), "[content]123456789");
    assert_parts(with_budget(&in_reasoning, 1), "[reasoning]0[content]23456789");
    const client *c = assert_parts(with_budget(&in_reasoning, 7), "[reasoning]0123456[content]89");
    assert_int_equal(c->choices[0].last.reasoning_tokens, 7);
    assert_parts(with_budget(&may_reason, 0), "[content]0123456789");

    pl_request r = with_budget(&in_reasoning, 4);
    r.constraint = constraint_of(PL_REGEX_ANSWER, "[0-9]{2}");
    assert_parts(r, "[reasoning]0123[content]56");

    say("<think>0123<end>");
    assert_parts(with_budget(&may_reason, 0), "[content]123");
    assert_parts(with_budget(&may_reason, 2), "[reasoning]01[content]3");
    r = with_budget(&may_reason, -1);
    assert_refused(&r, PL_INVALID, "thinking budget is -1");
}

static void a_marker_that_a_stop_string_holds_back_still_ends_the_reasoning(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say("0123456789<end>");
    pl_request r = with_budget(&in_reasoning, 2);
    r.sampling.skip_special_tokens = false;
    r.sampling.stop = (pl_sampling_strings){(pl_slice[]){pl_slice_of(">>>")}, 1};
    const client *c = assert_parts(r, "[reasoning]01[content]3456789");
    assert_int_equal(c->choices[0].last.reasoning_tokens, 2);
}

static void a_budget_that_is_not_reached_changes_nothing_and_needs_no_masks(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say("012</think>3456789<end>");
    assert_parts(with_budget(&in_reasoning, 8), "[reasoning]012[content]3456789");
    assert_int_equal(rig_stats().masks, 0);
    assert_parts(with_budget(&in_reasoning, 3), "[reasoning]012[content]3456789");
}

#define TEST(name) cmocka_unit_test_teardown(name, rig_stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_reply_comes_as_reasoning_content_and_calls),
        TEST(each_prompt_of_a_batch_starts_where_its_template_left_it),
        TEST(a_call_in_reasoning_is_only_a_thought),
        TEST(special_tokens_are_parsed_and_still_skipped),
        TEST(a_skipped_token_inside_a_marker_breaks_it_as_it_does_for_the_grammar),
        TEST(an_echo_is_content),
        TEST(a_model_without_a_format_gives_content_and_refuses_tools),
        TEST(a_reply_has_a_bounded_number_of_parts),
        TEST(a_stop_string_ends_prose_but_never_a_call),
        TEST(a_call_that_has_begun_is_held_to_its_tool),
        TEST(tools_under_auto_leave_prose_alone),
        TEST(a_budget_ends_the_reasoning),
        TEST(a_marker_that_a_stop_string_holds_back_still_ends_the_reasoning),
        TEST(a_budget_that_is_not_reached_changes_nothing_and_needs_no_masks),
    };
    return cmocka_run_group_tests(tests, agent_load_text, agent_free_text);
}
