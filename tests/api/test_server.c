/* The gRPC server and client over a real engine and toy ranks, for what the sanitizers should watch and what
 * a test cannot arrange from outside. tests/e2e/api has the API as other clients see it. */
#include <pthread.h>

#include "common/base/size.h"
#include "coordinator/api/address.h"
#include "coordinator/api/grpc_client.h"
#include "coordinator/api/grpc_server.h"
#include "tests/engine/rig.h"

enum { TOKENS = 40, CALLERS = 8 };

static pl_grpc_server *server;
static pl_address_string address;

static pl_grpc_config default_config(void) {
    return (pl_grpc_config){.host = "127.0.0.1", .max_request_bytes = PL_MIB};
}

static void start(rig_options options, pl_grpc_config config) {
    rig_start(options);
    pl_status st = {0};
    server = pl_grpc_start(&config, rig.engine, &st);
    assert_succeeds(server, st);
    address = pl_address_text(config.host, pl_grpc_port(server));
}

static void stop_server(int64_t grace_ns) {
    pl_grpc_stop(server, grace_ns);
    server = NULL;
}

static int stop(void **state) {
    stop_server(0);
    return rig_stop(state);
}

/* One call, on a thread of its own. */
typedef struct {
    pthread_t thread;
    pl_prompt prompt;
    pl_buffer text;
    pl_status status;
} caller;

static void keep_text(void *text, pl_text piece) {
    pl_buffer_append(text, piece.data, piece.size);
}

static void *call(void *context) {
    caller *c = context;
    pl_grpc_generate(address.text, &c->prompt, TOKENS, keep_text, &c->text, &c->status);
    return NULL;
}

static void begin_call(caller *c, pl_prompt prompt) {
    *c = (caller){.prompt = prompt};
    assert_int_equal(pthread_create(&c->thread, NULL, call, c), 0);
}

static void expect_failure(caller *c, pl_code code, const char *words) {
    pthread_join(c->thread, NULL);
    assert_contains(c->status.text, words);
    assert_int_equal(c->status.code, code);
    pl_buffer_free(&c->text);
}

static void expect_refusal(pl_prompt prompt, pl_code code, const char *words) {
    caller c;
    begin_call(&c, prompt);
    expect_failure(&c, code, words);
}

/* The answer must be the one that the engine gives when asked directly. */
static void expect_answer(caller *c) {
    pthread_join(c->thread, NULL);
    assert_succeeds(c->status.code == PL_OK, c->status);
    pl_request request = request_for(&c->prompt, TOKENS);
    request.ignore_eos = false;
    const pl_buffer *expected = &client_run(&request)->choices[0].text;
    assert_true(expected->size > 0);
    assert_int_equal(c->text.size, expected->size);
    assert_memory_equal(c->text.data, expected->data, expected->size);
    pl_buffer_free(&c->text);
}

/* Begins calls that stay open until the ranks are let go. */
static void begin_held_calls(caller *callers, uint32_t count) {
    toy_ranks_hold(rig.ranks, true);
    for (uint32_t i = 0; i < count; i++) begin_call(&callers[i], counting_prompt((int32_t)i, 5));
    WAIT_UNTIL(rig_stats().open_calls == count);
}

static void each_kind_of_prompt_gets_the_engines_answer(void **state) {
    (void)state;
    start(rig_defaults(), default_config());
    const pl_message message = {{"user", 4}, {"a\0b", 3}};
    const pl_prompt prompts[] = {text_prompt("the tide"),
                                 counting_prompt(3, 20),
                                 {.kind = PL_PROMPT_MESSAGES, .messages = &message, .count = 1}};
    caller callers[PL_COUNT(prompts)];
    for (size_t i = 0; i < PL_COUNT(prompts); i++) begin_call(&callers[i], prompts[i]);
    expect_refusal(text_prompt(""), PL_INVALID, "the prompt is empty");
    for (size_t i = 0; i < PL_COUNT(prompts); i++) expect_answer(&callers[i]);
}

static void calls_past_the_limits_are_refused(void **state) {
    (void)state;
    pl_grpc_config config = default_config();
    config.max_open_calls = 2;
    config.max_request_bytes = 100;
    start(rig_defaults(), config);
    caller callers[2];
    begin_held_calls(callers, 2);
    expect_refusal(text_prompt("a"), PL_EXHAUSTED, "limit of 2 open calls");
    toy_ranks_hold(rig.ranks, false);
    for (size_t i = 0; i < 2; i++) expect_answer(&callers[i]);
    expect_refusal(counting_prompt(0, 101), PL_EXHAUSTED, "the limit is 100");
}

static void *release_ranks_once_draining(void *unused) {
    for (caller probe = {0}; probe.status.code != PL_UNAVAILABLE; call(&probe))
        probe = (caller){.prompt = text_prompt("")};
    toy_ranks_hold(rig.ranks, false);
    return unused;
}

static void a_drain_lets_open_calls_finish(void **state) {
    (void)state;
    start(rig_defaults(), default_config());
    caller callers[CALLERS];
    begin_held_calls(callers, CALLERS);
    pthread_t releaser;
    assert_int_equal(pthread_create(&releaser, NULL, release_ranks_once_draining, NULL), 0);
    stop_server(PL_FOREVER);
    pthread_join(releaser, NULL);
    for (size_t i = 0; i < CALLERS; i++) expect_answer(&callers[i]);
}

static void calls_that_outlast_the_drain_are_unavailable(void **state) {
    (void)state;
    start(rig_defaults(), default_config());
    caller callers[CALLERS];
    begin_held_calls(callers, CALLERS);
    stop_server(10 * PL_MILLISECOND_NS);
    assert_int_equal(rig_stats().open_calls, 0);
    for (size_t i = 0; i < CALLERS; i++)
        expect_failure(&callers[i], PL_UNAVAILABLE, "the server is stopping");
    toy_ranks_hold(rig.ranks, false);
}

static void a_lost_rank_makes_every_call_unavailable(void **state) {
    (void)state;
    start(rig_defaults(), default_config());
    caller callers[CALLERS];
    begin_held_calls(callers, CALLERS);
    toy_ranks_fail(rig.ranks);
    for (size_t i = 0; i < CALLERS; i++) expect_failure(&callers[i], PL_UNAVAILABLE, "has failed");
    expect_refusal(text_prompt("a"), PL_UNAVAILABLE, "has failed");
}

static void a_taken_port_is_refused_and_its_holder_serves_on(void **state) {
    (void)state;
    start(rig_defaults(), default_config());
    pl_grpc_config config = default_config();
    config.port = pl_grpc_port(server);
    pl_status st = {0};
    assert_null(pl_grpc_start(&config, rig.engine, &st));
    assert_int_equal(st.code, PL_IO);
    assert_contains(st.text, "is in use");
    caller c;
    begin_call(&c, text_prompt("the tide"));
    expect_answer(&c);
}

static void an_ipv6_address_gets_its_brackets(void **state) {
    (void)state;
    pl_address_string text = pl_address_text("::1", 8001);
    assert_string_equal(text.text, "[::1]:8001");
    text = pl_address_text("[::1]", 8001);
    assert_string_equal(text.text, "[::1]:8001");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(each_kind_of_prompt_gets_the_engines_answer, stop),
        cmocka_unit_test_teardown(calls_past_the_limits_are_refused, stop),
        cmocka_unit_test_teardown(a_drain_lets_open_calls_finish, stop),
        cmocka_unit_test_teardown(calls_that_outlast_the_drain_are_unavailable, stop),
        cmocka_unit_test_teardown(a_lost_rank_makes_every_call_unavailable, stop),
        cmocka_unit_test_teardown(a_taken_port_is_refused_and_its_holder_serves_on, stop),
        cmocka_unit_test(an_ipv6_address_gets_its_brackets),
    };
    return cmocka_run_group_tests(tests, rig_load_text, rig_free_text);
}
