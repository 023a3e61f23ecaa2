/* What bounds a client's JSON, and what is written back. */
#include <malloc.h>

#include "common/base/buffer.h"
#include "common/base/size.h"
#include "coordinator/util/json_request.h"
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tree_is_charged_for_all_that_it_takes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
