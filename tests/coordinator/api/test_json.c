/* What bounds a client's JSON, and what is written back. */
#include <malloc.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/util/json_request.h"
#include "coordinator/api/json_text.h"
#include "tests/check.h"

enum { THREAD_CACHE_BYTES = 8192 }; /* freed blocks that glibc keeps at hand, and counts as taken */

/* What glibc has handed out, or 0 under a sanitizer, whose allocator it does not see. */
static size_t heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void expect_bounded(const char *opening, const char *format, size_t count, const char *closing) {
    pl_buffer text = {0};
    pl_buffer_append_text(&text, opening);
    for (size_t i = 0; i < count; i++) {
        if (format[0] == ':') pl_buffer_printf(&text, "\"%zx\"", i);
        pl_buffer_append_text(&text, format);
    }
    pl_buffer_append_text(&text, closing);
    pl_status st = {0};
    size_t before = heap_bytes();
    pl_json_tree tree =
        pl_json_build_request(text.data, text.size, text.size * PL_JSON_BYTES_PER_BYTE, "it", &st);
    assert_succeeds(tree.root, st);
    size_t taken = pl_sub(heap_bytes(), before);
    if (taken > tree.bytes + THREAD_CACHE_BYTES)
        fail_msg("%zu of %s took %zu bytes, but %zu were counted", count, format, taken, tree.bytes);
    json_decref(tree.root);
    assert_null(pl_json_parse_request(text.data, text.size, tree.bytes / 2, "it", &st));
    assert_non_null(strstr(st.text, "too many values"));
    pl_buffer_free(&text);
}

static void a_tree_is_charged_for_all_that_it_takes(void **state) {
    (void)state;
    static const char *const items[] = {"1,",    "{},",      "[],",
                                        "\"\",", "[[[1]]],", "{\"role\":\"user\",\"content\":\"a\\\"\"},",
                                        "1.5,",  "NaN,"};
    static const size_t counts[] = {0, 1, 8, 9, 1024, 4097}; /* around the sizes at which things double */
    for (size_t c = 0; c < PL_COUNT(counts); c++) {
        for (size_t i = 0; i < PL_COUNT(items); i++) expect_bounded("[", items[i], counts[c], "0]");
        expect_bounded("{", ":1,", counts[c], "\"z\":0}");
        expect_bounded("\"", "abcdefgh", counts[c], "\"");
        expect_bounded("0.", "00000000", counts[c], "1");
    }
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
        pl_text given = pl_slice_of_buffer(&text);
        pl_put_string(&out, given);
        json_t *read = json_loadb(out.data, out.size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        assert_non_null(read);
        pl_text back = {json_string_value(read), json_string_length(read)};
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
        cmocka_unit_test(a_tree_is_charged_for_all_that_it_takes),
        cmocka_unit_test(any_bytes_become_a_string_that_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
