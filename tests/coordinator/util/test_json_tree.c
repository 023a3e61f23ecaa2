/* The memory of a JSON tree is counted exactly, is bounded, and stays within the budgets that the plan
 * uses. */
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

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

/* `count` items between `opening` and `closing`. An item that starts with a colon gets a key of its own. */
static pl_buffer repeated(const char *opening, const char *format, size_t count, const char *closing) {
    pl_buffer text = {0};
    pl_buffer_append_text(&text, opening);
    for (size_t i = 0; i < count; i++) {
        if (format[0] == ':') pl_buffer_printf(&text, "\"%zx\"", i);
        pl_buffer_append_text(&text, format);
    }
    pl_buffer_append_text(&text, closing);
    return text;
}

static pl_json_tree build(const pl_buffer *text, size_t max_bytes) {
    return pl_json_build(text->data, text->size, (pl_json_limits){.max_depth = 8, .max_bytes = max_bytes});
}

static size_t counted_bytes(const pl_buffer *text) {
    pl_json_tree tree = build(text, SIZE_MAX);
    json_decref(tree.root);
    return tree.root ? tree.bytes : SIZE_MAX;
}

static void expect_bounded(const char *opening, const char *format, size_t count, const char *closing) {
    pl_buffer text = repeated(opening, format, count, closing);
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

static void no_tree_passes_its_limit_by_even_a_byte(void **state) {
    (void)state;
    pl_buffer text = repeated("[", "1,", 3, "\"a\"]");
    size_t built = 0;
    for (size_t limit = 0; limit < 1024; limit++) {
        pl_json_tree tree = build(&text, limit);
        assert_int_equal(tree.outcome, tree.root ? PL_JSON_BUILT : PL_JSON_TOO_LARGE);
        assert_true(tree.bytes <= limit);
        built += tree.root != NULL;
        json_decref(tree.root);
    }
    assert_in_range(built, 1, 1023);
    pl_buffer_free(&text);
}

static void expect_within_budget(const char *item, size_t budget_bytes) {
    enum { COUNT = 4097 }; /* the array has just doubled, so it is at its emptiest */
    pl_buffer text = repeated("[", item, COUNT - 1, "0]");
    assert_in_range(counted_bytes(&text), COUNT, COUNT * budget_bytes);
    pl_buffer_free(&text);
}

static void the_budgets_cover_what_is_counted(void **state) {
    (void)state;
    expect_within_budget("1,", PL_JSON_BYTES_PER_ELEMENT);
    expect_within_budget("1.5,", PL_JSON_BYTES_PER_ELEMENT);
    expect_within_budget("\"\",", PL_JSON_BYTES_PER_ELEMENT);
    expect_within_budget("{\"role\":\"\",\"content\":\"\"},", PL_JSON_BYTES_PER_MESSAGE);
}

static void *churn(void *stop) {
    while (!*(atomic_bool *)stop) {
        json_t *values = json_array();
        for (int i = 0; i < 10000; i++) json_array_append_new(values, json_integer(i));
        json_decref(values);
    }
    return NULL;
}

static void another_threads_values_are_not_charged(void **state) {
    (void)state;
    pl_buffer text = repeated("[", "null,", 1000, "0]");
    size_t alone = counted_bytes(&text), limit = 4 * alone;
    atomic_bool stop = false;
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, churn, &stop), 0);
    size_t wrong = 0;
    for (int round = 0; round < 500; round++) {
        pl_json_tree tree = build(&text, limit);
        /* malloc may hand out a block that is one step larger than last time. */
        wrong += !tree.root || tree.bytes + 64 < alone || tree.bytes > alone + 64;
        json_decref(tree.root);
    }
    stop = true;
    pthread_join(other, NULL);
    assert_int_equal(wrong, 0);
    pl_buffer_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tree_is_charged_for_all_that_it_takes),
        cmocka_unit_test(no_tree_passes_its_limit_by_even_a_byte),
        cmocka_unit_test(the_budgets_cover_what_is_counted),
        cmocka_unit_test(another_threads_values_are_not_charged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
