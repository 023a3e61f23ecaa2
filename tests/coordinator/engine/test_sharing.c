/* What calls share, and what they do not: the prefix cache, the steps, and the queue's memory. */
#include "common/base/size.h"
#include "coordinator/engine/state.h"
#include "tests/coordinator/engine/rig.h"

static uint32_t cached_tokens(pl_tenant tenant, const char *salt) {
    pl_prompt prompt = counting_prompt(0, 70);
    pl_request r = request_for(&prompt, 1);
    r.tenant = tenant;
    r.sampling.cache_salt = pl_slice_of(salt);
    return client_run(&r)->choices[0].last.cached_tokens;
}

static void only_requests_of_one_tenant_and_salt_share_the_cache(void **state) {
    (void)state;
    rig_start(rig_defaults());
    const pl_tenant tenants[] = {{{0}}, {{1}}, {{[31] = 1}}};
    const char *const salts[] = {"", "a", "b", "\x01"};
    for (uint32_t round = 0; round < 2; round++)
        for (size_t t = 0; t < PL_COUNT(tenants); t++)
            for (size_t s = 0; s < PL_COUNT(salts); s++)
                assert_int_equal(cached_tokens(tenants[t], salts[s]), round * 64);
}

/* The toy ranks run no step while they are held, and stop at a failure, so this counts steps exactly. */
static void assert_starts_within(uint64_t steps, const pl_request *behind) {
    toy_ranks_hold(rig.ranks, true);
    client_submit(behind);
    WAIT_UNTIL(rig_stats().steps == 2);
    uint32_t before = rig_stats().waiting_sequences;
    pl_prompt prompt = counting_prompt(100, 5);
    pl_request r = request_for(&prompt, 1);
    client *quick = client_submit(&r);
    WAIT_UNTIL(rig_stats().waiting_sequences == before + 1);
    toy_ranks_fail_after(rig.ranks, steps);
    toy_ranks_hold(rig.ranks, false);
    rig_pause(1);
    pl_reply reply;
    assert_int_equal(pl_call_next(quick->call, &reply, &(pl_status){0}), PL_CALL_REPLY);
    assert_int_equal(reply.finish, PL_FINISH_LENGTH);
}

static void start_with_context(uint32_t tokens) {
    rig_options options = rig_defaults();
    options.settings.max_model_len = options.settings.model.max_positions = tokens;
    options.settings.page_counts[PL_MAIN_POOL] = (uint32_t)pl_ceil_div(tokens, PL_PAGE_TOKENS);
    options.config.outlives_ranks = true;
    rig_start(options);
}

static void one_token_comes_at_once_behind_128_choices(void **state) {
    (void)state;
    start_with_context(512);
    pl_prompt prompt = counting_prompt(0, 10);
    pl_request r = request_for(&prompt, 500);
    r.sampling.n = PL_MAX_CHOICES;
    assert_starts_within(3, &r);
}

static void one_token_comes_at_once_behind_a_prompt_that_takes_every_page(void **state) {
    (void)state;
    start_with_context(24001);
    pl_prompt prompt = counting_prompt(0, 24000);
    pl_request r = request_for(&prompt, 1);
    assert_starts_within(3, &r);
}

enum { MAX_CALLS = 1024 };

/* Each is charged what the OpenAI routes hold for it. */
static size_t chats_accepted(bool unstreamed, bool with_logprobs) {
    rig_options options = rig_defaults();
    options.settings.max_model_len = options.settings.model.max_positions = 128 * 1024;
    options.settings.page_counts[PL_MAIN_POOL] = 8192;
    options.config.max_queued_requests = MAX_CALLS;
    options.config.max_queued_bytes = 64 * PL_MIB;
    rig_start(options);
    toy_ranks_hold(rig.ranks, true);
    pl_prompt prompt = counting_prompt(0, 200);
    pl_request r = request_for(&prompt, 0);
    r.sampling.has_max_tokens = false;
    r.unstreamed = unstreamed;
    r.sampling.has_logprobs = with_logprobs;
    r.sampling.logprobs = PL_MAX_LOGPROBS;
    r.reader_bytes = (with_logprobs ? 48 : 16) * PL_KIB;
    static client clients[MAX_CALLS];
    size_t count = 0;
    for (; count < MAX_CALLS; count++) {
        client *c = &clients[count];
        client_open(c, &r);
        WAIT_UNTIL(!c->call || rig_stats().waiting_sequences + rig_stats().running_sequences > count ||
                   pl_call_next(c->call, &(pl_reply){0}, &c->status) == PL_CALL_FAILED);
        if (c->status.code != PL_OK) break;
    }
    for (size_t i = 0; i < PL_MIN(count + 1, (size_t)MAX_CALLS); i++) client_close(&clients[i]);
    return count;
}

static void chats_with_no_max_tokens_fill_the_queue_on_a_long_context(void **state) {
    assert_int_equal(chats_accepted(true, false), MAX_CALLS);
    rig_stop(state);
    assert_int_equal(chats_accepted(false, false), MAX_CALLS);
}

static void chats_with_twenty_logprobs_fill_the_largest_default_step(void **state) {
    (void)state;
    assert_in_range(chats_accepted(true, true), 256, MAX_CALLS);
}

static size_t queue_bytes(void) {
    pthread_mutex_lock(&rig.engine->lock);
    const pl_queue *q = &rig.engine->queue;
    size_t bytes = q->bytes + q->reserve_bytes;
    pthread_mutex_unlock(&rig.engine->lock);
    return bytes;
}

static void *read_and_release(void *argument) {
    client_finish(argument);
    client_release(argument);
    return NULL;
}

/* Their outputs come to several times the queue's memory, and best_of keeps all of each output. */
static void accepted_requests_all_finish_though_their_outputs_do_not_fit_together(void **state) {
    (void)state;
    rig_options options = rig_defaults();
    options.config.max_queued_bytes = PL_MIB;
    options.settings.max_spans = 16;
    options.settings.page_counts[PL_MAIN_POOL] = 512;
    rig_start(options);
    pl_prompt prompts[] = {counting_prompt(0, 10), counting_prompt(1, 10)};
    pl_request r = request_for(prompts, 500);
    r.sampling.temperature = 1;
    r.sampling.has_seed = r.sampling.has_logprobs = true;
    r.sampling.logprobs = PL_MAX_LOGPROBS;
    r.sampling.best_of = 2;
    r.prompt_count = 2;
    const client *alone = client_run(&r);

    toy_ranks_hold(rig.ranks, true);
    client *clients[8];
    pthread_t readers[PL_COUNT(clients)];
    for (size_t i = 0; i < PL_COUNT(clients); i++) {
        r.unstreamed = i % 4 == 0;
        r.prompt_count = r.unstreamed ? 1 : 2;
        clients[i] = client_submit(&r);
        assert_int_equal(pthread_create(&readers[i], NULL, read_and_release, clients[i]), 0);
    }
    toy_ranks_hold(rig.ranks, false);
    WAIT_UNTIL(queue_bytes() > PL_MIB || rig_stats().open_calls == 0);
    assert_int_equal(rig_stats().open_calls, 0);
    for (size_t i = 0; i < PL_COUNT(clients); i++) {
        pthread_join(readers[i], NULL);
        assert_succeeds(clients[i]->state == PL_CALL_DONE, clients[i]->status);
        for (size_t j = 0; j < clients[i]->choice_count; j++)
            assert_true(same_answer(&clients[i]->choices[j], &alone->choices[j]));
    }
    assert_int_equal(queue_bytes(), 0);
}

static bool reserve_is_in_use(void) {
    pthread_mutex_lock(&rig.engine->lock);
    bool in_use = rig.engine->queue.borrower != NULL;
    pthread_mutex_unlock(&rig.engine->lock);
    return in_use;
}

/* Acts as if other calls had taken all but the reserve and the spare memory. Returns the new limit. */
static size_t fill_queue(void) {
    pl_engine *e = rig.engine;
    pthread_mutex_lock(&e->lock);
    size_t limit = e->config.max_queued_bytes = e->queue.bytes + e->queue.claimed_bytes;
    pthread_mutex_unlock(&e->lock);
    return limit;
}

/* The first request borrows the reserve, and is not read again until a second that needs it has ended. */
static void assert_holds_nobody_up(const pl_request *r, size_t tokens_read) {
    pl_prompt prompt = counting_prompt(3, 10);
    pl_request other = request_for(&prompt, 8000);
    other.reader_bytes = PL_MIB;
    const client *alone = client_run(r), *other_alone = client_run(&other);

    toy_ranks_hold(rig.ranks, true);
    client *stalled = client_submit(r), *reading = client_submit(&other);
    WAIT_UNTIL(rig_stats().waiting_sequences + rig_stats().running_sequences == r->sampling.n + 1);
    size_t limit = fill_queue();
    toy_ranks_hold(rig.ranks, false);
    while (token_count_of(stalled, 0) < tokens_read) assert_true(client_read(stalled));
    assert_true(reserve_is_in_use());

    while (client_read(reading)) assert_true(queue_bytes() <= limit);
    assert_true(same_answer(&reading->choices[0], &other_alone->choices[0]));
    client_release(reading);
    client_finish(stalled);
    assert_true(same_answer(&stalled->choices[0], &alone->choices[0]));
}

static void a_stream_that_is_not_read_gives_the_reserve_back(void **state) {
    (void)state;
    start_with_context(8192);
    pl_prompt prompt = counting_prompt(0, 10);
    pl_request r = request_for(&prompt, 8000);
    r.sampling.n = 2;
    r.sampling.has_logprobs = true;
    assert_holds_nobody_up(&r, 600);
}

static void an_unstreamed_answer_that_is_not_read_gives_the_reserve_back(void **state) {
    (void)state;
    start_with_context(8192);
    pl_prompt prompt = counting_prompt(0, 10);
    pl_request r = request_for(&prompt, 100);
    const int32_t stop = tokens_of(client_run(&r), 0)[99];
    r.sampling.max_tokens = 8000;
    r.sampling.stop_token_ids.items = &stop;
    r.sampling.stop_token_ids.count = 1;
    r.unstreamed = r.sampling.has_logprobs = true;
    r.sampling.logprobs = PL_MAX_LOGPROBS;
    assert_holds_nobody_up(&r, 1);
}

#define TEST(name) cmocka_unit_test_teardown(name, rig_stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(only_requests_of_one_tenant_and_salt_share_the_cache),
        TEST(one_token_comes_at_once_behind_128_choices),
        TEST(one_token_comes_at_once_behind_a_prompt_that_takes_every_page),
        TEST(chats_with_no_max_tokens_fill_the_queue_on_a_long_context),
        TEST(chats_with_twenty_logprobs_fill_the_largest_default_step),
        TEST(accepted_requests_all_finish_though_their_outputs_do_not_fit_together),
        TEST(a_stream_that_is_not_read_gives_the_reserve_back),
        TEST(an_unstreamed_answer_that_is_not_read_gives_the_reserve_back),
    };
    return cmocka_run_group_tests(tests, rig_load_text, rig_free_text);
}
