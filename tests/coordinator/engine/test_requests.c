/* What one request gets: its options, its endings, its logprobs and its refusals. */
#include <math.h>

#include "common/base/size.h"
#include "tests/coordinator/engine/rig.h"

static void start_scripted(rig_options options, const int32_t *script, size_t length) {
    rig_start(options);
    rig.model->script = script;
    rig.model->script_length = length;
}

static void assert_ending(const client *c, const char *text, size_t tokens, pl_finish finish) {
    assert_string_equal(text_of(c, 0), text);
    assert_int_equal(token_count_of(c, 0), tokens);
    assert_int_equal(c->choices[0].last.finish, finish);
}

static void text_tokens_and_messages_lead_to_the_same_answer(void **state) {
    (void)state;
    rig_start(rig_defaults());
    const int32_t ids[] = {TURN_TOKEN, 'm', 'e', ':', 'H', 'i', TURN_TOKEN};
    const pl_message message = {{"me", 2}, {"Hi", 2}};
    const pl_prompt prompts[] = {{.kind = PL_PROMPT_TOKENS, .tokens = ids, .count = PL_COUNT(ids)},
                                 text_prompt("<turn>me:Hi<turn>"),
                                 {.kind = PL_PROMPT_MESSAGES, .messages = &message, .count = 1}};
    pl_request r = request_for(prompts, 200);
    r.prompt_count = PL_COUNT(prompts);
    const client *c = client_run(&r);
    for (size_t i = 0; i < PL_COUNT(prompts); i++) {
        assert_int_equal(token_count_of(c, i), 200);
        assert_true(is_greedy_answer(c, i, &prompts[0]));
        assert_int_equal(c->choices[i].last.prompt_tokens, PL_COUNT(ids));

        pl_status st = {0};
        pl_buffer tokens = {0};
        assert_succeeds(pl_engine_tokenize(rig.engine, &prompts[i], true, &tokens, &st), st);
        assert_int_equal(tokens.size, sizeof ids);
        assert_memory_equal(tokens.data, ids, sizeof ids);
        pl_buffer_free(&tokens);
    }
    assert_int_equal(rig_stats().generated_tokens, 600);
    assert_int_equal(rig_stats().prompt_tokens, 3 * PL_COUNT(ids));
}

static void detokenizing_undoes_tokenizing(void **state) {
    (void)state;
    rig_start(rig_defaults());
    const int32_t ids[] = {'a', TURN_TOKEN, SILENT_TOKEN, 0xC3, 0xA9, VOCAB};
    pl_status st = {0};
    pl_buffer text = {0};
    assert_succeeds(pl_engine_detokenize(rig.engine, ids, 5, false, &text, &st), st);
    assert_succeeds(pl_engine_detokenize(rig.engine, ids, 5, true, &text, &st), st);
    assert_string_equal(text.data, "a<turn>éaé");
    assert_false(pl_engine_detokenize(rig.engine, ids, 6, true, &text, &st));
    assert_contains(st.text, "token id 2048");
    pl_buffer_free(&text);
    assert_memory_equal(pl_engine_token_bytes(rig.engine, 0xC3).data, "\xC3", 1);
    assert_int_equal(pl_engine_token_bytes(rig.engine, SILENT_TOKEN).size, 0);
}

static void any_end_token_stops_and_gives_no_text(void **state) {
    (void)state;
    static const int32_t end_tokens[] = {'x', 'y', 'z'};
    static const int32_t script[] = {'a', 'z', 'b', 'c', 'y', 'd'};
    rig_options options = rig_defaults();
    options.end_tokens = end_tokens;
    options.end_token_count = PL_COUNT(end_tokens);
    start_scripted(options, script, PL_COUNT(script));
    pl_prompt prompt = text_prompt("go");
    pl_request r = request_for(&prompt, 6);
    assert_ending(client_run(&r), "azbcyd", 6, PL_FINISH_LENGTH);

    r.sampling.stop_token_ids.items = &(int32_t){'c'};
    r.sampling.stop_token_ids.count = 1;
    assert_ending(client_run(&r), "azb", 4, PL_FINISH_STOP);

    r.sampling.ignore_eos = false;
    assert_ending(client_run(&r), "a", 2, PL_FINISH_STOP);
    r.sampling.max_tokens = 2;
    assert_ending(client_run(&r), "a", 2, PL_FINISH_STOP);

    r.sampling.max_tokens = 6;
    r.sampling.min_tokens = 4;
    const client *c = client_run(&r);
    assert_int_equal(token_count_of(c, 0), 5);
    assert_int_not_equal(tokens_of(c, 0)[1], 'z');
    assert_int_not_equal(tokens_of(c, 0)[3], 'c');
    assert_int_equal(c->choices[0].last.finish, PL_FINISH_STOP);
}

static void a_stop_string_is_found_across_tokens_and_never_sent(void **state) {
    (void)state;
    static const int32_t script[] = {'g', 'o', ' ', 'E', 'N', 'D', 'x', 'E', 'N', 'D', 'y'};
    start_scripted(rig_defaults(), script, PL_COUNT(script));
    pl_prompt prompt = text_prompt("END");
    pl_request r = request_for(&prompt, 11);
    r.sampling.stop.items = &(pl_slice){"END", 3};
    r.sampling.stop.count = 1;
    assert_ending(client_run(&r), "go ", 6, PL_FINISH_STOP);
    r.sampling.min_tokens = 6;
    assert_ending(client_run(&r), "go ENDx", 10, PL_FINISH_STOP);
    r.sampling.min_tokens = 0;
    r.sampling.max_tokens = 5;
    assert_ending(client_run(&r), "go EN", 5, PL_FINISH_LENGTH);
}

static void text_is_whole_characters(void **state) {
    (void)state;
    static const int32_t script[] = {0xF0, 0x9F, 0x98, 0x8A, TURN_TOKEN};
    start_scripted(rig_defaults(), script, PL_COUNT(script));
    pl_prompt prompt = text_prompt("smile");
    pl_request r = request_for(&prompt, 5);
    assert_ending(client_run(&r), "\U0001F60A", 5, PL_FINISH_LENGTH);
    r.sampling.skip_special_tokens = false;
    assert_ending(client_run(&r), "\U0001F60A<turn>", 5, PL_FINISH_LENGTH);
    r.sampling.max_tokens = 2;
    assert_ending(client_run(&r), "\uFFFD", 2, PL_FINISH_LENGTH);
}

static void without_max_tokens_the_context_fills(void **state) {
    (void)state;
    rig_start(rig_defaults());
    pl_prompt prompt = counting_prompt(0, 100);
    pl_request r = request_for(&prompt, 0);
    r.sampling.has_max_tokens = false;
    const client *c = client_run(&r);
    assert_int_equal(token_count_of(c, 0), 412);
    assert_true(is_greedy_answer(c, 0, &prompt));
}

static void options_reach_the_sampler(void **state) {
    (void)state;
    rig_start(rig_defaults());
    pl_prompt prompt = text_prompt("abc");
    pl_request r = request_for(&prompt, 3);
    r.sampling.temperature = 0.5;
    r.sampling.top_p = 0.75;
    r.sampling.min_p = 0.125;
    r.sampling.top_k = 7;
    r.sampling.repetition_penalty = 1.5;
    r.sampling.presence_penalty = -1;
    r.sampling.frequency_penalty = 0.25;
    r.sampling.logit_bias.items = &(pl_bias){'q', 100};
    r.sampling.logit_bias.count = 1;
    assert_string_equal(text_of(client_run(&r), 0), "qqq");
    pl_sampler s = toy_ranks_last_sampler(rig.ranks);
    assert_true(s.temperature == 0.5F && s.top_p == 0.75F && s.min_p == 0.125F && s.top_k == 7);
    assert_true(s.repetition_penalty == 1.5F && s.presence_penalty == -1 && s.frequency_penalty == 0.25F);
    assert_true(s.prompt_tokens == 3 && s.logprobs == -1);

    r.sampling.temperature = 1e-30;
    r.sampling.top_p = 1e-300;
    r.sampling.top_k = INT64_MAX;
    client_run(&r);
    s = toy_ranks_last_sampler(rig.ranks);
    assert_true(s.temperature == 0 && s.top_p > 0 && s.top_k == 0);
}

static void a_seed_repeats_its_draws_and_nothing_else_does(void **state) {
    (void)state;
    rig_start(rig_defaults());
    pl_prompt prompts[] = {text_prompt("abc"), text_prompt("abc")};
    pl_request r = request_for(prompts, 20);
    r.prompt_count = 2;
    r.sampling.temperature = 1;
    const choice *unseeded = client_run(&r)->choices;
    assert_false(same_answer(&unseeded[0], &unseeded[1]));
    assert_false(same_answer(unseeded, client_run(&r)->choices));

    r.sampling.has_seed = true;
    const choice *seeded = client_run(&r)->choices;
    assert_true(same_answer(&seeded[0], &seeded[1]));
    assert_true(same_answer(seeded, client_run(&r)->choices));
    r.sampling.seed = 1;
    assert_false(same_answer(seeded, client_run(&r)->choices));
}

static void assert_scores(const pl_buffer *got, uint64_t context, const int32_t *tokens, size_t first,
                          size_t count, int32_t alternatives) {
    assert_int_equal(got->size, count * sizeof(pl_score));
    for (size_t i = first; i < count; i++) {
        pl_score expected = toy_score(rig.model, context, tokens[i], alternatives);
        expected.top_logprobs[PL_MAX_LOGPROBS - 1] = PL_LOGPROB_FLOOR; /* the toy's is minus infinity */
        assert_true(toy_same_score((const pl_score *)got->data + i, &expected, alternatives));
        context = toy_extend(context, tokens[i]);
    }
}

static void logprobs_come_for_every_token_of_a_prompt_longer_than_their_buffer(void **state) {
    (void)state;
    rig_options options = rig_defaults();
    options.settings.max_model_len = 8192;
    options.settings.page_counts[PL_MAIN_POOL] = 512;
    options.settings.max_rows = 512;
    rig_start(options);
    pl_prompt prompt = counting_prompt(5, 5000);
    pl_request r = request_for(&prompt, 150);
    r.sampling.n = 2;
    r.sampling.has_logprobs = r.sampling.has_prompt_logprobs = true;
    r.sampling.logprobs = 3;
    r.sampling.prompt_logprobs = PL_MAX_LOGPROBS;
    const client *c = client_run(&r);
    const pl_buffer *scores = &c->choices[0].prompt_logprobs;
    assert_scores(scores, toy_context(prompt.tokens, 1), prompt.tokens, 1, prompt.count, PL_MAX_LOGPROBS);
    assert_true(((const pl_score *)scores->data)->token == 5 && ((const pl_score *)scores->data)->rank == 0);
    assert_int_equal(c->choices[1].prompt_logprobs.size, 0);
    for (size_t i = 0; i < 2; i++)
        assert_scores(&c->choices[i].logprobs, toy_context(prompt.tokens, prompt.count), tokens_of(c, i), 0,
                      150, 3);
    assert_in_range(rig.model->rows, 5000, 5000 + 2 * (PL_PAGE_TOKENS + 150));
}

static void max_tokens_0_only_scores(void **state) {
    (void)state;
    rig_start(rig_defaults());
    const size_t lengths[] = {1, 3, 48, 512};
    for (size_t i = 0; i < PL_COUNT(lengths); i++) {
        pl_prompt prompt = counting_prompt(1, lengths[i]);
        pl_request r = request_for(&prompt, 0);
        assert_ending(client_run(&r), "", 0, PL_FINISH_LENGTH);
        r.sampling.has_prompt_logprobs = true;
        r.sampling.prompt_logprobs = 1;
        const client *first = client_run(&r);
        assert_ending(first, "", 0, PL_FINISH_LENGTH);
        assert_scores(&first->choices->prompt_logprobs, toy_context(prompt.tokens, 1), prompt.tokens, 1,
                      lengths[i], 1);
        r.sampling.n = 2;
        r.sampling.best_of = 3;
        assert_true(same_answer(first->choices, client_run(&r)->choices));
    }
}

static double mean_logprob(const choice *c) {
    size_t count = c->logprobs.size / sizeof(pl_score);
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += ((const pl_score *)c->logprobs.data)[i].logprob;
    return sum / (double)count;
}

static void best_of_sends_the_likeliest_of_the_same_draws(void **state) {
    (void)state;
    rig_start(rig_defaults());
    pl_prompt prompt = counting_prompt(0, 40);
    pl_request r = request_for(&prompt, 2 * (int64_t)PL_UNREAD_TOKENS);
    r.sampling.temperature = 1;
    r.sampling.has_seed = r.sampling.has_logprobs = true;
    r.sampling.ignore_eos = false;
    r.sampling.n = 9;
    const choice *all = client_run(&r)->choices;
    r.sampling.best_of = 9;
    r.sampling.n = 3;
    const client *best = client_run(&r);
    for (size_t i = 0; i < 9; i++) {
        size_t place = 0;
        for (size_t j = 0; j < 9; j++) place += mean_logprob(&all[j]) > mean_logprob(&all[i]);
        assert_true(i == 0 || !same_answer(&all[i], &all[0]));
        assert_true(place >= 3 || same_answer(&all[i], &best->choices[place]));
    }
    r.sampling.has_logprobs = false;
    assert_string_equal(text_of(client_run(&r), 2), text_of(best, 2));
}

static void choices_share_their_prompt_even_without_prefix_caching(void **state) {
    (void)state;
    rig_options options = rig_defaults();
    options.config.prefix_caching = false;
    rig_start(options);
    pl_prompt prompt = counting_prompt(0, 401);
    pl_request r = request_for(&prompt, 10);
    r.sampling.n = 6;
    client_run(&r);
    assert_int_equal(client_run(&r)->choices[0].last.cached_tokens, 0);
    assert_int_equal(rig.model->rows, 2 * (400 + 6 * 10));
}

static void a_repeated_prompt_reports_its_cached_tokens(void **state) {
    (void)state;
    rig_start(rig_defaults());
    pl_prompt prompt = counting_prompt(0, 100);
    pl_request r = request_for(&prompt, 10);
    const choice *first = client_run(&r)->choices;
    const choice *second = client_run(&r)->choices;
    assert_true(same_answer(first, second));
    assert_int_equal(first->last.cached_tokens, 0);
    assert_int_equal(second->last.cached_tokens, 96);
    assert_int_equal(rig_stats().cached_tokens, 96);
}

static void output_that_is_not_finite_fails_only_its_own_request(void **state) {
    (void)state;
    rig_start(rig_defaults());
    rig.model->fatal_token = 200;
    pl_prompt sound = counting_prompt(0, 10);
    pl_prompt broken = counting_prompt(191, 10);
    pl_request r = request_for(&sound, 100);
    client *bystander = client_submit(&r);
    r.prompts = &broken;
    assert_refused(&r, PL_INTERNAL, "position 10 is not finite");
    client_finish(bystander);
    assert_int_equal(token_count_of(bystander, 0), 100);
    assert_true(is_greedy_answer(bystander, 0, &sound));
}

#define assert_invalid(change, words)                                                                        \
    do {                                                                                                     \
        pl_prompt prompt = counting_prompt(0, 10);                                                           \
        pl_request r = request_for(&prompt, 4);                                                              \
        (void)(change);                                                                                      \
        assert_refused(&r, PL_INVALID, words);                                                               \
    } while (0)

static void a_bad_option_is_refused_by_name(void **state) {
    (void)state;
    rig_start(rig_defaults());
    assert_invalid(r.sampling.max_tokens = -1, "max_tokens is -1");
    assert_invalid(r.sampling.min_tokens = 5, "min_tokens is 5, but must be at most max_tokens, 4");
    assert_invalid(r.sampling.n = 0, "n is 0");
    assert_invalid(r.sampling.n = PL_MAX_CHOICES + 1, "from 1 to 128");
    assert_invalid((r.sampling.n = 3, r.sampling.best_of = 2), "best_of is 2");
    assert_invalid(r.sampling.temperature = NAN, "temperature is nan");
    assert_invalid(r.sampling.top_p = 0, "top_p is 0");
    assert_invalid(r.sampling.top_k = -2, "top_k is -2");
    assert_invalid(r.sampling.min_p = 1.5, "min_p is 1.5");
    assert_invalid(r.sampling.repetition_penalty = 0, "repetition_penalty is 0");
    assert_invalid(r.sampling.presence_penalty = 3, "presence_penalty is 3");
    assert_invalid(r.sampling.frequency_penalty = -INFINITY, "frequency_penalty is -inf");
    assert_invalid((r.sampling.has_logprobs = true, r.sampling.logprobs = 21), "logprobs is 21");
    assert_invalid((r.sampling.has_prompt_logprobs = true, r.sampling.prompt_logprobs = -1),
                   "prompt_logprobs is -1");

    const pl_bias biases[] = {{1, 1}, {1, 2}, {VOCAB, 1}, {2, 101}};
    assert_invalid((r.sampling.logit_bias.items = biases, r.sampling.logit_bias.count = 2), "token 1 twice");
    assert_invalid((r.sampling.logit_bias.items = biases + 2, r.sampling.logit_bias.count = 1),
                   "logit_bias holds token id 2048");
    assert_invalid((r.sampling.logit_bias.items = biases + 3, r.sampling.logit_bias.count = 1),
                   "logit_bias is 101");
    const pl_slice stops[] = {{"", 0}, {"\xFF", 1}};
    assert_invalid((r.sampling.stop.items = stops, r.sampling.stop.count = 1), "a stop string has 0 bytes");
    assert_invalid((r.sampling.stop.items = stops + 1, r.sampling.stop.count = 1), "UTF-8");
    const int32_t negative = -1;
    assert_invalid((r.sampling.stop_token_ids.items = &negative, r.sampling.stop_token_ids.count = 1),
                   "stop_token_ids holds token id -1");
    assert_int_equal(rig_stats().steps, 0);
}

static void a_bad_prompt_is_refused_before_any_reply(void **state) {
    (void)state;
    rig_start(rig_defaults());
    assert_invalid(r.prompt_count = 0, "no prompt");
    assert_invalid(prompt.count = 0, "empty");
    assert_invalid(prompt = text_prompt(""), "empty");
    assert_invalid(prompt = text_prompt("\xC3("), "UTF-8");
    const int32_t beyond = VOCAB;
    assert_invalid((prompt.tokens = &beyond, prompt.count = 1), "token id 2048");
    const pl_prompt chat = {
        .kind = PL_PROMPT_MESSAGES, .messages = &(pl_message){{"cat", 3}, {"", 0}}, .count = 1};
    assert_invalid(prompt = chat, "no cats");
    const pl_prompt batch[] = {text_prompt("fine"), text_prompt("\xFF")};
    assert_invalid((r.prompts = batch, r.prompt_count = 2), "index 1");
    assert_int_equal(rig_stats().steps, 0);
}

static void a_request_that_can_never_fit_is_told_its_size_the_limit_and_the_flag(void **state) {
    (void)state;
    rig_start(rig_defaults());
    assert_invalid(prompt.count = 509, "length is 512 tokens. However, you requested 513 tokens");
    assert_invalid(prompt.count = 509, "--max-model-len 513");
    assert_invalid(prompt.count = 1021, "--max-model-len 1025 --kv-tokens 1040");
    assert_invalid(r.sampling.max_tokens = INT64_MAX, "cannot pass the model's own 8192");
    assert_invalid((r.sampling.has_max_tokens = false, prompt.count = 512), "shorten the prompt");

    static char text[PL_MIB + 1];
    memset(text, 'a', sizeof text);
    pl_prompt wordy = {.kind = PL_PROMPT_TEXT, .text = {text, 20000}};
    assert_invalid(prompt = wordy, "20000 in the prompt");
    wordy.text.size = sizeof text;
    assert_invalid(prompt = wordy, "the prompt has 1048577 bytes");
}

static void a_model_without_a_tokenizer_serves_token_ids(void **state) {
    (void)state;
    rig_options options = rig_defaults();
    options.without_tokenizer = options.without_chat = true;
    rig_start(options);
    assert_invalid(prompt = text_prompt("Hi"), "a text prompt needs a tokenizer");
    const pl_slice stop = {"x", 1};
    assert_invalid((r.sampling.stop.items = &stop, r.sampling.stop.count = 1), "stop needs a tokenizer");
    pl_prompt ids = counting_prompt(0, 10);
    pl_request request = request_for(&ids, 30);
    assert_ending(client_run(&request), "", 30, PL_FINISH_LENGTH);
}

static void messages_without_a_template_are_refused_with_the_reason(void **state) {
    (void)state;
    rig_options options = rig_defaults();
    options.without_chat = true;
    rig_start(options);
    const pl_prompt chat = {
        .kind = PL_PROMPT_MESSAGES, .messages = &(pl_message){{"me", 2}, {"", 0}}, .count = 1};
    assert_invalid(prompt = chat, "its template is missing");
}

#define TEST(name) cmocka_unit_test_teardown(name, rig_stop)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(text_tokens_and_messages_lead_to_the_same_answer),
        TEST(detokenizing_undoes_tokenizing),
        TEST(any_end_token_stops_and_gives_no_text),
        TEST(a_stop_string_is_found_across_tokens_and_never_sent),
        TEST(text_is_whole_characters),
        TEST(without_max_tokens_the_context_fills),
        TEST(options_reach_the_sampler),
        TEST(a_seed_repeats_its_draws_and_nothing_else_does),
        TEST(logprobs_come_for_every_token_of_a_prompt_longer_than_their_buffer),
        TEST(max_tokens_0_only_scores),
        TEST(best_of_sends_the_likeliest_of_the_same_draws),
        TEST(choices_share_their_prompt_even_without_prefix_caching),
        TEST(a_repeated_prompt_reports_its_cached_tokens),
        TEST(output_that_is_not_finite_fails_only_its_own_request),
        TEST(a_bad_option_is_refused_by_name),
        TEST(a_bad_prompt_is_refused_before_any_reply),
        TEST(a_request_that_can_never_fit_is_told_its_size_the_limit_and_the_flag),
        TEST(a_model_without_a_tokenizer_serves_token_ids),
        TEST(messages_without_a_template_are_refused_with_the_reason),
    };
    return cmocka_run_group_tests(tests, rig_load_text, rig_free_text);
}
