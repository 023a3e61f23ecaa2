/* The streaming JSON writer: its punctuation, its numbers and its escapes. */
#include <math.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/util/json.h"
#include "coordinator/util/json_writer.h"
#include "tests/check.h"

/* Empties the buffer, as a server does once it has sent a piece. */
static void expect_piece(pl_json_writer *w, const char *expected) {
    assert_string_equal(pl_buffer_text(w->out), expected);
    pl_buffer_free(w->out);
}

static void commas_and_brackets_are_right_across_pieces(void **state) {
    (void)state;
    pl_json_writer w = {.out = &(pl_buffer){0}};
    pl_json_begin_object(&w, NULL);
    pl_json_begin_array(&w, "list");
    pl_json_begin_object(&w, NULL);
    pl_json_end_object(&w);
    expect_piece(&w, "{\"list\":[{}");
    pl_json_put_bool(&w, NULL, true);
    pl_json_put_text(&w, NULL, NULL);
    pl_json_end_array(&w);
    pl_json_begin_string(&w, "text");
    pl_json_extend_string(&w, pl_slice_of("a\n"));
    expect_piece(&w, ",true,null],\"text\":\"a\\n");
    pl_json_extend_string(&w, pl_slice_of("b"));
    pl_json_end_string(&w);
    pl_json_begin_string(&w, NULL);
    pl_json_extend_string(&w, pl_slice_of("\""));
    pl_json_end_key(&w);
    pl_json_put_integer(&w, NULL, 0);
    pl_json_end_object(&w);
    expect_piece(&w, "b\",\"\\\"\":0}");

    w.spaced = true;
    pl_json_begin_object(&w, NULL);
    pl_json_put_null(&w, "a");
    pl_json_put_text(&w, "b", "");
    pl_json_end_object(&w);
    expect_piece(&w, "{\"a\": null, \"b\": \"\"}");
}

static void numbers_are_json_at_their_extremes(void **state) {
    (void)state;
    pl_json_writer w = {.out = &(pl_buffer){0}};
    pl_json_begin_array(&w, NULL);
    pl_json_put_integer(&w, NULL, INT64_MIN);
    pl_json_put_integer(&w, NULL, INT64_MAX);
    pl_json_put_real(&w, NULL, 0.1F, 9);
    pl_json_put_real(&w, NULL, -2.2250738585072014e-308, 17);
    pl_json_put_real(&w, NULL, -INFINITY, 9);
    pl_json_end_array(&w);
    expect_piece(&w, "[-9223372036854775808,9223372036854775807,0.100000001,-2.2250738585072014e-308,null]");
}

static void a_tree_is_written_as_it_was_read(void **state) {
    (void)state;
    pl_buffer text = {0};
    pl_buffer_append_text(&text, "{\"a\\u0000\":[1,2.0,NaN,123456789012345678901234567890,{}],");
    pl_buffer_append_text(&text, "\"reals\":[0.1,0.30000000000000004,1e-07],\"deep\":");
    for (int i = 0; i < 2 * PL_JSON_WRITER_DEPTH + 2; i++)
        pl_buffer_append_text(&text, i <= PL_JSON_WRITER_DEPTH ? "[" : "]");
    pl_buffer_append_text(&text, "}");
    pl_status st = {0};
    json_t *tree = pl_json_parse_object(text.data, text.size, "it", &st);
    assert_succeeds(tree, st);
    pl_json_writer w = {.out = &(pl_buffer){0}};
    pl_json_put_tree(&w, NULL, tree);
    expect_piece(&w, text.data);
    pl_json_put_tree(&w, NULL, NULL);
    assert_true(w.out->failed);
    pl_buffer_free(&text);
}

static void any_bytes_become_a_string_that_reads_back(void **state) {
    (void)state;
    static const char *const pieces[] = {"a", "\"", "\\",       "\n",   "\x01",         "\x7F",
                                         "é", "😊", "\xF0\x9F", "\xFF", "\xED\xA0\x80", ""};
    pl_random random = {.key = 1};
    for (int round = 0; round < 2000; round++) {
        pl_buffer text = {0}, out = {0};
        for (uint64_t n = pl_random_next(&random) % 6; n > 0; n--) {
            const char *piece = pieces[pl_random_next(&random) % PL_COUNT(pieces)];
            pl_buffer_append(&text, piece, PL_MAX(strlen(piece), (size_t)1));
        }
        pl_slice given = pl_slice_of_buffer(&text);
        pl_json_put_string(&(pl_json_writer){.out = &out}, NULL, given);
        json_t *read = json_loadb(out.data, out.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        assert_non_null(read);
        pl_slice back = {json_string_value(read), json_string_length(read)};
        size_t valid = pl_utf8_valid_size(given);
        assert_true(pl_slice_starts_with(back, pl_slice_between(given, 0, valid)));
        assert_true(valid == given.size ? back.size == valid
                                        : strncmp(back.data + valid, PL_UTF8_REPLACEMENT, 3) == 0);
        json_decref(read);
        pl_buffer_free(&text);
        pl_buffer_free(&out);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commas_and_brackets_are_right_across_pieces),
        cmocka_unit_test(numbers_are_json_at_their_extremes),
        cmocka_unit_test(a_tree_is_written_as_it_was_read),
        cmocka_unit_test(any_bytes_become_a_string_that_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
