/* test_text.c: the decoder and stop strings, and two things that the Python tests cannot try: invalid UTF-8
 * and threads. */
#include "tests/check.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/text/decoder.h"
#include "coordinator/text/folder.h"

/* Ids below 256 are those bytes. */
enum { GO = 256, AB, ABA, END_OF_TEXT, TOKEN_COUNT };

static char folder[] = "/tmp/plimsoll-text-XXXXXX";
static pl_tokenizer *tokenizer;
static pl_chat_template *chat_template;

static bool save(json_t *json, const char *name) {
    bool ok = json_dump_file(json, pl_folder_file(folder, name).text, 0) == 0;
    json_decref(json);
    return ok;
}

static json_t *describe_tokenizer(void) {
    json_t *vocab = json_pack("{s:i, s:i, s:i}", "go ", GO, "ab", AB, "aba", ABA);
    for (int byte = 0; byte < 256; byte++) {
        char name[8] = {(char)byte};
        if (byte != 'a' && byte != 'b') snprintf(name, sizeof name, "<0x%02X>", byte);
        json_object_set_new(vocab, name, json_integer(byte));
    }
    json_t *root = json_loads("{\"model\": {\"byte_fallback\": true, \"merges\": [\"a b\", \"ab a\"]},"
                              " \"normalizer\": {\"type\": \"NFC\"},"
                              " \"pre_tokenizer\": {\"type\": \"Digits\"},"
                              " \"decoder\": {\"type\": \"ByteFallback\"},"
                              " \"added_tokens\": [{\"content\": \"</s>\", \"special\": true}]}",
                              0, NULL);
    json_object_set_new(json_object_get(root, "model"), "vocab", vocab);
    return root;
}

static int set_up(void **state) {
    (void)state;
    static const char source[] = "{% for m in messages %}{{ m.content | trim + eos_token }}{% endfor %}";
    pl_status st = {0};
    if (mkdtemp(folder) && save(describe_tokenizer(), "tokenizer.json") &&
        save(json_pack("{s:s, s:s}", "chat_template", source, "eos_token", "</s>"),
             "tokenizer_config.json")) {
        tokenizer = pl_tokenizer_load(folder, &st);
        chat_template = pl_chat_template_load(folder, NULL, &st);
    }
    unlink(pl_folder_file(folder, "tokenizer.json").text);
    unlink(pl_folder_file(folder, "tokenizer_config.json").text);
    rmdir(folder);
    if (st.code != PL_OK) print_error("%s\n", st.text);
    return tokenizer && chat_template && pl_chat_template_bind(chat_template, tokenizer, &st) ? 0 : -1;
}

static int tear_down(void **state) {
    (void)state;
    pl_tokenizer_free(tokenizer);
    pl_chat_template_free(chat_template);
    return 0;
}

/* `expected` lists the text that each token releases, followed by | or, once the decoder has stopped, by !.
 * It ends with the text that pl_decoder_finish releases. -1 ends `tokens`. */
static void assert_streams(const char *stop, size_t min_tokens, const int32_t *tokens, const char *expected) {
    pl_status st = {0};
    pl_stops *stops = pl_stops_create(&(pl_slice){stop, strlen(stop)}, stop[0] ? 1 : 0, &st);
    assert_succeeds(stops, st);
    pl_decoder d =
        pl_decoder_start(tokenizer, (pl_decoder_options){.stops = stops, .skip_special_tokens = true});
    pl_buffer text = {0};
    for (size_t i = 0; tokens[i] >= 0; i++)
        pl_buffer_append_text(&text, pl_decoder_push(&d, tokens[i], i >= min_tokens, &text) ? "!" : "|");
    pl_decoder_finish(&d, &text);
    assert_string_equal(pl_buffer_text(&text), expected);
    pl_buffer_free(&text);
    pl_stops_free(stops);
}

#define TOKENS(...) ((const int32_t[]){__VA_ARGS__, -1})

static void a_stop_string_across_tokens_is_never_streamed(void **state) {
    (void)state;
    assert_streams("END", 0, TOKENS(GO, 'E', 'N', 'D', 'x'), "go |||!!");
    assert_streams("END", 0, TOKENS(GO, 'E', 'N'), "go |||EN");
    assert_streams("END", 0, TOKENS('E', 'N', 'E', 'N', 'x'), "||EN||ENx|");
    assert_streams("o", 0, TOKENS(GO), "g!");
    assert_streams("\xC3\xA9", 0, TOKENS(0xC3, 0xA8, 0xC3, 0xA9), "|\xC3\xA8||!");
}

static void a_stop_string_before_the_minimum_is_text(void **state) {
    (void)state;
    assert_streams("ab", 1, TOKENS(AB, 'x', AB), "|abx|!");
}

static void a_character_across_tokens_arrives_whole(void **state) {
    (void)state;
    assert_streams("", 0, TOKENS(0xF0, 0x9F, 0x98, 0x8A), "|||\xF0\x9F\x98\x8A|");
    assert_streams("", 0, TOKENS(0xF0, 0x9F), "||" PL_UTF8_REPLACEMENT);
    assert_streams("", 0, TOKENS(0xF0, 0x9F, GO), "||" PL_UTF8_REPLACEMENT "go |");
    size_t size;
    assert_int_equal((uint8_t)*pl_tokenizer_token_bytes(tokenizer, 0x9F, &size), 0x9F);
    assert_int_equal(size, 1);
}

static void skipped_and_unknown_ids_give_nothing(void **state) {
    (void)state;
    assert_int_equal(pl_tokenizer_id_count(tokenizer), TOKEN_COUNT);
    assert_int_equal(pl_tokenizer_end_token(tokenizer), END_OF_TEXT);
    assert_streams("", 0, TOKENS(0xC3, END_OF_TEXT, TOKEN_COUNT, INT32_MAX, 0xA9), "||||\xC3\xA9|");
}

/* The size of the text before the stop string that ends first, or SIZE_MAX. */
static size_t search_plainly(pl_slice text, const pl_slice *strings, size_t count) {
    size_t start = SIZE_MAX;
    for (size_t end = 1; end <= text.size && start == SIZE_MAX; end++)
        for (size_t i = 0; i < count; i++)
            if (pl_slice_ends_with(pl_slice_between(text, 0, end), strings[i]))
                start = PL_MIN(start, end - strings[i].size);
    return start;
}

static void random_streams_agree_with_a_plain_search(void **state) {
    (void)state;
    static const int32_t tokens[] = {'a', 'b', 'b', AB, ABA, 0, 0xC3, 0xA9, 0xED, 0xF0, 0x9F};
    static const char *const letters[] = {"a", "a", "b", "b", "\xC3\xA9"};
    pl_random random = {.key = 1};
    unsigned stopped_count = 0;
    for (int round = 0; round < 20000; round++) {
        pl_buffer spelled[3] = {0}, whole = {0}, streamed = {0};
        pl_slice strings[PL_COUNT(spelled)];
        for (size_t i = 0; i < PL_COUNT(spelled); i++) {
            for (uint32_t n = 2 + pl_random_below(&random, 4); n > 0; n--)
                pl_buffer_append_text(&spelled[i], letters[pl_random_below(&random, PL_COUNT(letters))]);
            strings[i] = pl_slice_of_buffer(&spelled[i]);
        }
        pl_stops *stops = pl_stops_create(strings, PL_COUNT(strings), &(pl_status){0});
        pl_decoder plain = pl_decoder_start(tokenizer, (pl_decoder_options){0});
        pl_decoder stopping = pl_decoder_start(tokenizer, (pl_decoder_options){.stops = stops});
        for (int i = 0; i < 16; i++) {
            int32_t token = tokens[pl_random_below(&random, PL_COUNT(tokens))];
            pl_decoder_push(&plain, token, true, &whole);
            bool stopped = pl_decoder_push(&stopping, token, true, &streamed);
            assert_int_equal(
                stopped, search_plainly(pl_slice_of_buffer(&whole), strings, PL_COUNT(strings)) != SIZE_MAX);
            assert_int_equal(pl_utf8_valid_size(pl_slice_of_buffer(&streamed)), streamed.size);
        }
        pl_decoder_finish(&plain, &whole);
        pl_decoder_finish(&stopping, &streamed);
        size_t kept = search_plainly(pl_slice_of_buffer(&whole), strings, PL_COUNT(strings));
        stopped_count += kept != SIZE_MAX;
        assert_true(
            pl_slice_equal(pl_slice_of_buffer(&streamed), (pl_slice){whole.data, PL_MIN(kept, whole.size)}));
        for (size_t i = 0; i < PL_COUNT(spelled); i++) pl_buffer_free(&spelled[i]);
        pl_buffer_free(&whole);
        pl_buffer_free(&streamed);
        pl_stops_free(stops);
    }
    assert_in_range(stopped_count, 2000, 18000);
}

/* The stop string is the longest there can be, and the text keeps coming close to it, so what is held back
 * has skipped tokens all through it. The same token spelled out in bytes is ordinary text. */
static void skipped_tokens_are_searched_but_never_shown(void **state) {
    (void)state;
    enum { REPEATS = PL_MAX_STOP_BYTES / 8 };
    pl_buffer stop = {0}, expected = {0}, text = {0};
    for (int i = 0; i < REPEATS; i++) pl_buffer_append_text(&stop, i + 1 < REPEATS ? "</s>baba" : "</s>go !");
    pl_stops *stops = pl_stops_create(&(pl_slice){stop.data, stop.size}, 1, &(pl_status){0});
    pl_decoder d =
        pl_decoder_start(tokenizer, (pl_decoder_options){.stops = stops, .skip_special_tokens = true});
    pl_random random = {.key = 2};
    for (int i = 0; i < 5 * REPEATS; i++) {
        bool spelled = pl_random_below(&random, 2);
        const int32_t *token = spelled ? TOKENS('<', '/', 's', '>', 'b', ABA) : TOKENS(END_OF_TEXT, 'b', ABA);
        for (; *token >= 0; token++) assert_false(pl_decoder_push(&d, *token, true, &text));
        if (i <= 4 * REPEATS) pl_buffer_append_text(&expected, spelled ? "</s>baba" : "baba");
    }
    pl_decoder_push(&d, END_OF_TEXT, true, &text);
    pl_decoder_push(&d, GO, true, &text);
    assert_true(pl_decoder_push(&d, '!', true, &text));
    assert_string_equal(pl_buffer_text(&text), pl_buffer_text(&expected));
    assert_int_equal(pl_decoder_released(&d), expected.size);
    pl_buffer_free(&stop);
    pl_buffer_free(&expected);
    pl_buffer_free(&text);
    pl_stops_free(stops);
}

static void text_that_is_not_utf8_is_refused(void **state) {
    (void)state;
    static const char *const texts[] = {"a\xFF", "a\xC3", "a\xC0\x80", "a\xED\xA0\x80", "a\xF4\x90\x80\x80"};
    for (size_t i = 0; i < PL_COUNT(texts); i++) {
        pl_slice text = pl_slice_of(texts[i]);
        pl_status st[3] = {0};
        pl_buffer ids = {0};
        json_t *messages = json_array();
        assert_false(pl_tokenizer_encode(tokenizer, text.data, text.size, true, SIZE_MAX, &ids, &st[0]));
        assert_false(pl_chat_add_message(messages, pl_slice_of("user"), text, &st[1]));
        assert_null(pl_stops_create(&text, 1, &st[2]));
        for (size_t k = 0; k < PL_COUNT(st); k++) {
            assert_int_equal(st[k].code, PL_INVALID);
            assert_contains(st[k].text, "not valid UTF-8");
        }
        assert_int_equal(ids.size + json_array_size(messages), 0);
        json_decref(messages);
    }
}

static void an_empty_stop_string_is_refused(void **state) {
    (void)state;
    pl_status st = {0};
    assert_null(pl_stops_create((pl_slice[]){pl_slice_of("a"), pl_slice_of("")}, 2, &st));
    assert_contains(st.text, "stop string 1 is empty");
}

static void *chat_repeatedly(void *result) {
    static const int32_t expected[] = {ABA, '1', 0xC3, 0xA9, END_OF_TEXT};
    bool ok = true;
    for (int round = 0; ok && round < 200; round++) {
        pl_status st = {0};
        pl_taint_buffer prompt = {0};
        pl_buffer ids = {0};
        json_t *messages = json_array();
        ok = pl_chat_add_message(messages, pl_slice_of("user"), pl_slice_of(" aba1e\xCC\x81 "), &st) &&
             pl_chat_template_render(chat_template, &(pl_chat){.messages = messages}, PL_KIB, &prompt, &st) &&
             pl_chat_template_encode(chat_template, tokenizer, &prompt, false, &ids, &st) &&
             pl_slice_equal(pl_slice_of_buffer(&ids), (pl_slice){(const char *)expected, sizeof expected});
        json_decref(messages);
        pl_taint_buffer_free(&prompt);
        pl_buffer_free(&ids);
    }
    *(bool *)result = ok;
    return NULL;
}

static void threads_share_a_tokenizer_and_a_template(void **state) {
    (void)state;
    pthread_t threads[3];
    bool results[PL_COUNT(threads)];
    for (size_t i = 0; i < PL_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, chat_repeatedly, &results[i]), 0);
    for (size_t i = 0; i < PL_COUNT(threads); i++) pthread_join(threads[i], NULL);
    for (size_t i = 0; i < PL_COUNT(threads); i++) assert_true(results[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stop_string_across_tokens_is_never_streamed),
        cmocka_unit_test(a_stop_string_before_the_minimum_is_text),
        cmocka_unit_test(a_character_across_tokens_arrives_whole),
        cmocka_unit_test(skipped_and_unknown_ids_give_nothing),
        cmocka_unit_test(random_streams_agree_with_a_plain_search),
        cmocka_unit_test(skipped_tokens_are_searched_but_never_shown),
        cmocka_unit_test(text_that_is_not_utf8_is_refused),
        cmocka_unit_test(an_empty_stop_string_is_refused),
        cmocka_unit_test(threads_share_a_tokenizer_and_a_template),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
