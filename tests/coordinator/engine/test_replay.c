/* Replayable calls: the mark, rewinding while the answer grows, and replies of one token. */
#include <stdio.h>

#include "tests/coordinator/engine/agent_rig.h"

static pl_request replayable_chat(void) {
    pl_request r = chat_for(&in_reasoning);
    r.replayable = r.token_by_token = true;
    r.sampling.has_logprobs = true;
    return r;
}

/* The parts of the next `count` replies, or of all that are left. Each reply must have its own logprob. */
static const char *read_parts(client *c, size_t count) {
    static char text[64];
    size_t used = 0;
    for (pl_reply reply = {0}; count > 0 && reply.finish == PL_UNFINISHED; count--) {
        pl_call_state state;
        WAIT_UNTIL((state = pl_call_next(c->call, &reply, &c->status)) != PL_CALL_WAIT);
        assert_int_equal(state, PL_CALL_REPLY);
        assert_int_equal(reply.token_count, 1);
        assert_int_equal(reply.logprobs[0].token, reply.tokens[0]);
        for (const pl_reply_part *part = reply.parts; part < reply.parts + reply.part_count; part++)
            used += (size_t)snprintf(text + used, sizeof text - used,
                                     part->kind == PL_REASONING_PART ? "(%.*s)" : "%.*s",
                                     (int)part->text.size, part->text.data);
    }
    text[used] = '\0';
    return text;
}

static void a_call_goes_back_to_its_mark_or_its_start(void **state) {
    (void)state;
    rig_start(agent_defaults());
    say("1é</think>34<end>");
    pl_request r = replayable_chat();
    for (int i = 0; i < 2; i++, r.unstreamed = true) {
        client *c = client_submit(&r);
        assert_string_equal(read_parts(c, 1), "(1)");
        pl_call_rewind(c->call);
        assert_string_equal(read_parts(c, 3), "(1)(é)");
        pl_call_mark(c->call); /* within a character, and within reasoning */
        assert_string_equal(read_parts(c, SIZE_MAX), "34");
        pl_call_rewind(c->call);
        assert_string_equal(read_parts(c, SIZE_MAX), "(é)34");
        pl_call_seek(c->call, 0);
        assert_string_equal(read_parts(c, 3), "(1)(é)");
        pl_call_rewind(c->call);
        assert_string_equal(read_parts(c, SIZE_MAX), "(1)(é)34");
        client_release(c);
    }
    assert_int_equal(rig_stats().requests[PL_COMPLETED], 2);
}

static void a_replayable_stream_does_not_wait_for_its_reader(void **state) {
    (void)state;
    rig_start(rig_defaults());
    pl_prompt prompt = counting_prompt(1, 3);
    pl_request r = request_for(&prompt, PL_UNREAD_TOKENS + 50);
    r.replayable = r.sampling.has_logprobs = true;
    client *c = client_submit(&r);
    WAIT_UNTIL(rig_stats().generated_tokens == PL_UNREAD_TOKENS + 50);
    client_finish(c);
    assert_int_equal(token_count_of(c, 0), PL_UNREAD_TOKENS + 50);
    assert_true(is_greedy_answer(c, 0, &prompt));
}

static void a_stream_that_has_failed_says_so_after_any_move(void **state) {
    (void)state;
    rig_options options = rig_defaults();
    options.config.outlives_ranks = true;
    rig_start(options);
    pl_prompt prompt = counting_prompt(1, 3);
    pl_request r = request_for(&prompt, 100);
    r.replayable = true;
    toy_ranks_fail_after(rig.ranks, 5);
    client *c = client_submit(&r);
    rig_pause(1);
    assert_true(client_read(c));
    pl_engine_stop(rig.engine);
    pl_call_mark(c->call);
    pl_call_rewind(c->call);
    pl_call_seek(c->call, 0);
    assert_false(client_read(c));
    assert_int_equal(c->status.code, PL_UNAVAILABLE);
}

static void only_one_plain_choice_can_be_replayed(void **state) {
    (void)state;
    rig_start(agent_defaults());
    pl_request r = replayable_chat();
    r.sampling.n = 2;
    assert_refused(&r, PL_INVALID, "replayable");
}

static int load_texts(void **state) {
    return rig_load_text(state) || agent_load_text(state);
}

static int free_texts(void **state) {
    return agent_free_text(state) || rig_free_text(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_call_goes_back_to_its_mark_or_its_start, rig_stop),
        cmocka_unit_test_teardown(a_replayable_stream_does_not_wait_for_its_reader, rig_stop),
        cmocka_unit_test_teardown(a_stream_that_has_failed_says_so_after_any_move, rig_stop),
        cmocka_unit_test_teardown(only_one_plain_choice_can_be_replayed, rig_stop),
    };
    return cmocka_run_group_tests(tests, load_texts, free_texts);
}
