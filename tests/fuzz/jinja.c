/* jinja.c: a template, rendered with variables of every type. */
#include "coordinator/text/jinja/jinja.h"
#include "common/base/utf8.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_BYTES = 4096 };

static void check_text(pl_slice text) {
    PL_ASSERT(pl_utf8_valid_size(text) == text.size);
}

/* Taint never changes in the middle of a character. */
static void check_taint(pl_taint_slice taint) {
    for (pl_slice rest = taint.text; rest.size > 0;) {
        size_t run = pl_taint_run_size(taint, rest);
        check_text(pl_slice_between(rest, 0, run));
        rest = pl_slice_between(rest, run, rest.size);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static json_t *variables;
    if (!variables)
        variables =
            json_pack("{ss si sf sn s[iii] s[sss] s{si s[bn] ss si} s[{ss ss s{ss}} {ss ss}]}", "s",
                      "  H\xc3\xa9llo, world \n", "n", 7, "x", -2.5, "nil", "xs", 3, 1, 2, "words", "b", "A",
                      "a", "d", "b", 1, "a", true, "items", "key", "pop", 5, "ms", "role", "user", "content",
                      "Hi <b>", "f", "name", "z", "role", "assistant", "content", "");
    pl_status st = {0};
    pl_taint_buffer out = {0};
    pl_jinja *t = pl_jinja_compile((pl_slice){(const char *)data, size}, &st);
    fuzz_check_verdict(t && pl_jinja_render(t, variables, MOST_BYTES, &out, &st), &st);
    PL_ASSERT(out.text.size <= MOST_BYTES);
    check_text(pl_slice_of_buffer(&out.text));
    check_taint(pl_taint_view(&out));
    pl_taint_buffer_free(&out);
    pl_jinja_free(t);
    return 0;
}
