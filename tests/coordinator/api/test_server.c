/* Runs both servers over a real engine and toy ranks. These are the cases that the sanitizers should watch,
 * and those that a test cannot arrange from outside. tests/e2e/api tests the API as other clients see it. */
#include <curl/curl.h>
#include <pthread.h>

#include "coordinator/api/grpc/server.h"
#include "coordinator/api/http/server.h"
#include "coordinator/api/native/client.h"
#include "coordinator/api/routes/routes.h"
#include "coordinator/net/address.h"
#include "coordinator/util/json.h"
#include "coordinator/util/json_writer.h"
#include "tests/coordinator/engine/rig.h"

enum { TOKENS = 40, CALLERS = 8 };

static pl_frontend frontend;
static pl_grpc_server *server;
static pl_http_server *http_server;
static pl_address_string address, http_address;

static pl_frontend_config default_config(void) {
    static const char *const names[] = {"toy"};
    return (pl_frontend_config){
        .host = "127.0.0.1",
        .model_names = names,
        .model_name_count = 1,
        .max_request_bytes = PL_MIB,
        .max_open_calls = 64,
        .max_connections = {[PL_MAIN_PORT] = 128, [PL_METRICS_PORT] = 64, [PL_GRPC_PORT] = 128},
        .idle_seconds = 60};
}

static void start(rig_options options, pl_frontend_config config) {
    rig_start(options);
    frontend = (pl_frontend){.config = config, .engine = rig.engine};
    pl_status st = {0};
    server = pl_grpc_start(&frontend, &pl_grpc_services, 0, &st);
    http_server = pl_http_start(&frontend, &pl_http_routes, (int32_t[]){0, -1}, &st);
    assert_succeeds(server && http_server, st);
    address = pl_address_text(config.host, pl_grpc_port(server));
    http_address = pl_address_text(config.host, pl_http_port(http_server, PL_MAIN_PORT));
}

static void stop_server(int64_t grace_ns) {
    pl_frontend_drain(&frontend, grace_ns);
    pl_grpc_stop(server);
    pl_http_stop(http_server);
    server = NULL;
    http_server = NULL;
}

static int stop(void **state) {
    stop_server(0);
    return rig_stop(state);
}

/* One call, on a thread of its own. */
typedef struct {
    pthread_t thread;
    pl_prompt prompt;
    bool over_http;
    size_t padding; /* makes its request large */
    pl_buffer text;
    pl_status status;
} caller;

static void keep_text(void *text, pl_slice piece, bool is_reasoning) {
    (void)is_reasoning;
    pl_buffer_append(text, piece.data, piece.size);
}

static size_t keep_body(char *piece, size_t size, size_t count, void *body) {
    pl_buffer_append(body, piece, size * count);
    return size * count;
}

static json_t *completion_request(const pl_prompt *prompt) {
    json_t *ids = json_array();
    for (size_t i = 0; prompt->kind == PL_PROMPT_TOKENS && i < prompt->count; i++)
        pl_json_append(&ids, json_integer(prompt->tokens[i]));
    json_t *request = json_pack("{so si si}", "prompt", ids, "max_tokens", TOKENS, "temperature", 0);
    if (prompt->kind == PL_PROMPT_TEXT)
        json_object_set_new(request, "prompt", json_stringn(prompt->text.data, prompt->text.size));
    return request;
}

static void read_completion(caller *c, long status, const pl_buffer *body) {
    json_t *answer = json_loadb(pl_buffer_text(body), body->size, JSON_ALLOW_NUL, NULL);
    const json_t *text = json_object_get(json_array_get(json_object_get(answer, "choices"), 0), "text");
    pl_buffer_append(&c->text, json_string_value(text), json_string_length(text));
    pl_code code = status == 400                    ? PL_INVALID
                   : status == 413 || status == 429 ? PL_EXHAUSTED
                   : status == 503                  ? PL_UNAVAILABLE
                                                    : PL_IO;
    if (status != 200) pl_fail(&c->status, code, "%s", pl_buffer_text(body));
    json_decref(answer);
}

static void call_over_http(caller *c) {
    json_t *fields = completion_request(&c->prompt);
    pl_buffer url = {0}, request = {0}, body = {0};
    pl_buffer_printf(&url, "http://%s/v1/completions", http_address.text);
    pl_json_put_tree(&(pl_json_writer){.out = &request}, NULL, fields);
    for (size_t i = 0; i < c->padding; i++) pl_buffer_append_text(&request, " ");
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, url.data);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.data);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &body);
    long status = 0;
    if (curl_easy_perform(curl) == CURLE_OK) curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    read_completion(c, status, &body);
    curl_easy_cleanup(curl);
    pl_buffer_free(&url);
    pl_buffer_free(&request);
    pl_buffer_free(&body);
}

static void *call(void *context) {
    caller *c = context;
    if (c->over_http) {
        call_over_http(c);
    } else {
        pl_grpc_generate(address.text, NULL, &c->prompt, TOKENS, keep_text, &c->text, &c->status);
    }
    return NULL;
}

static void begin(caller *c, caller given) {
    *c = given;
    assert_int_equal(pthread_create(&c->thread, NULL, call, c), 0);
}

static void begin_call(caller *c, pl_prompt prompt) {
    begin(c, (caller){.prompt = prompt});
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
    request.sampling.ignore_eos = false;
    const pl_buffer *expected = &client_run(&request)->choices[0].text;
    assert_true(expected->size > 0);
    assert_int_equal(c->text.size, expected->size);
    assert_memory_equal(c->text.data, expected->data, expected->size);
    pl_buffer_free(&c->text);
}

/* Begins calls that stay open until the ranks are let go: two over gRPC, two over HTTP, and so on. */
static void begin_held_calls(caller *callers, uint32_t count) {
    toy_ranks_hold(rig.ranks, true);
    for (uint32_t i = 0; i < count; i++)
        begin(&callers[i], (caller){.prompt = counting_prompt((int32_t)i, 5),
                                    .over_http = i & 2,
                                    .padding = i & 1 ? PL_SMALL_MESSAGE_BYTES : 0});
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
    pl_frontend_config config = default_config();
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
    pl_status st = {0};
    assert_null(pl_grpc_start(&frontend, &pl_grpc_services, pl_grpc_port(server), &st));
    assert_null(
        pl_http_start(&frontend, &pl_http_routes, (int32_t[]){0, pl_grpc_port(server)}, &(pl_status){0}));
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
    curl_global_init(CURL_GLOBAL_DEFAULT);
    int failures = cmocka_run_group_tests(tests, rig_load_text, rig_free_text);
    curl_global_cleanup();
    return failures;
}
