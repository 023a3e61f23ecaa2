#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/log.h"
#include "common/base/size.h"
#include "common/tensor/dtype.h"
#include "tests/check.h"

static void sizes_are_read_as_people_write_them(void **state) {
    (void)state;
    static const struct {
        const char *text;
        size_t bytes;
    } good[] = {{"4096", 4096},
                {"24G", 24 * PL_GIB},
                {"24gb", 24000000000},
                {"24 GiB", 24 * PL_GIB},
                {"1.5MiB", 1536 * PL_KIB},
                {"512Mi", 512 * PL_MIB},
                {" 7 b", 7},
                {"2T", 2048 * PL_GIB}};
    size_t bytes = 0;
    for (size_t i = 0; i < PL_COUNT(good); i++) {
        assert_true(pl_size_parse(good[i].text, &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    static const char *const bad[] = {"", "GiB", "-1", "1e9", "0x10", "1.2.3", "4 GiBs", "nan", "99999999T"};
    for (size_t i = 0; i < PL_COUNT(bad); i++) assert_false(pl_size_parse(bad[i], &bytes));
    assert_string_equal(pl_size_text(3 * PL_GIB / 2).text, "1.50 GiB");
    assert_string_equal(pl_size_text(1023).text, "1023 B");
}

static void an_overflow_never_fits(void **state) {
    (void)state;
    assert_int_equal(pl_mul((size_t)1 << 32, (size_t)1 << 32), SIZE_MAX);
    assert_int_equal(pl_round_up(SIZE_MAX - 1, 256), SIZE_MAX);
    pl_arena count = {0};
    assert_null(pl_take(&count, (size_t)1 << 40, (size_t)1 << 40));
    assert_null(pl_take(&count, 1, 1));
    assert_int_equal(count.used, SIZE_MAX);
}

/* Every finite half is exact, and each midpoint between neighbours goes to the even one. */
static void check_narrowing(float (*widen)(uint16_t), uint16_t (*narrow)(float), uint16_t infinity) {
    for (uint16_t half = 0; half < infinity; half++) {
        float low = widen(half), high = widen((uint16_t)(half + 1));
        assert_int_equal(narrow(low), half);
        assert_int_equal(narrow(-low), half | 0x8000);
        if (isinf(high)) break;
        float middle = low + (high - low) / 2;
        assert_int_equal(narrow(middle), half + half % 2);
        assert_int_equal(narrow(nextafterf(middle, 0)), half);
        assert_int_equal(narrow(nextafterf(middle, INFINITY)), half + 1);
    }
    assert_int_equal(narrow(INFINITY), infinity);
    assert_true(isnan(widen(narrow(pl_f32_from_bits(0x7F800001U)))));
}

static void narrowing_rounds_to_nearest_even(void **state) {
    (void)state;
    check_narrowing(pl_f16_to_f32, pl_f32_to_f16, 0x7C00);
    check_narrowing(pl_bf16_to_f32, pl_f32_to_bf16, 0x7F80);
    assert_true(pl_f16_to_f32(0x3C00) == 1 && pl_f16_to_f32(1) == 0x1p-24F && pl_f16_to_f32(0x7BFF) == 65504);
    assert_int_equal(pl_f32_to_f16(65520), 0x7C00);
}

static void the_first_cause_survives(void **state) {
    (void)state;
    pl_status st = {0};
    assert_false(pl_fail(&st, PL_NO_FIT, "short by %d", 3));
    assert_false(pl_fail(&st, PL_IO, "a second error in the clean-up"));
    assert_false(pl_while(&st, "loading %s", "a file"));
    assert_int_equal(pl_exit_status(st.code), 3);
    assert_contains(st.text, "short by 3");
    assert_contains(st.text, "loading a file");
    assert_null(strstr(st.text, "second"));
}

static void a_log_line_stays_one_line_of_text(void **state) {
    (void)state;
    int ends[2], saved = dup(STDERR_FILENO);
    PL_ASSERT(saved >= 0 && pipe(ends) == 0);
    dup2(ends[1], STDERR_FILENO);
    pl_log(PL_DEBUG, "hidden");
    pl_log(PL_WARNING, "%s", "a\nb\033[2J");
    dup2(saved, STDERR_FILENO);
    char line[128] = {0};
    assert_true(read(ends[0], line, sizeof line - 1) > 0);
    assert_string_equal(line, "plimsoll: warning: a\\x0ab\\x1b[2J\n");
}

static void a_buffer_grows_and_shrinks(void **state) {
    (void)state;
    pl_buffer b = {0};
    assert_string_equal(pl_buffer_text(&b), "");
    for (int i = 0; i < 1000; i++) pl_buffer_printf(&b, "%04d", i);
    pl_buffer_drop_front(&b, 3988);
    pl_buffer_truncate(&b, 8);
    assert_string_equal(pl_buffer_text(&b), "09970998");
    pl_buffer_free(&b);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_people_write_them), cmocka_unit_test(an_overflow_never_fits),
        cmocka_unit_test(narrowing_rounds_to_nearest_even),    cmocka_unit_test(the_first_cause_survives),
        cmocka_unit_test(a_log_line_stays_one_line_of_text),   cmocka_unit_test(a_buffer_grows_and_shrinks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
