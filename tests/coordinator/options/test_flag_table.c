/* test_flag_table.c: checks what the parser and the manual's writer assume of every flag's row. */
#include <ctype.h>

#include "coordinator/options/flag_lookup.h"
#include "coordinator/options/flag_value.h"
#include "tests/check.h"

static void assert_is_found(const pl_flag *flag) {
    if (pl_flag_find(pl_slice_of(flag->name)) != flag ||
        (flag->alias && pl_flag_find(pl_slice_of(flag->alias)) != flag))
        fail_msg("another flag has the name or the alias of --%s", flag->name);
}

static void no_two_flags_share_a_name(void **state) {
    (void)state;
    for (pl_flag_walk w = {0}; pl_flag_next(&w);) assert_is_found(w.flag);
    for (size_t i = 0; i < pl_foreign_flags.count; i++) assert_is_found(&pl_foreign_flags.flags[i]);
}

static void no_two_flags_share_a_field(void **state) {
    (void)state;
    for (pl_flag_walk a = {0}; pl_flag_next(&a);)
        for (pl_flag_walk b = a; pl_flag_next(&b);)
            if (a.flag->offset == b.flag->offset)
                fail_msg("--%s sets the field of --%s", b.flag->name, a.flag->name);
}

static void every_flag_is_described_in_sentences_that_suit_a_table(void **state) {
    (void)state;
    for (pl_flag_walk w = {0}; pl_flag_next(&w);) {
        const char *help = w.flag->help;
        size_t backticks = 0;
        for (const char *at = help; *at; at++) backticks += *at == '`';
        if (!isupper((unsigned char)*help) || help[strlen(help) - 1] != '.' || backticks % 2 ||
            strpbrk(help, "|\n"))
            fail_msg("the help of --%s must be sentences, with paired backticks and no | or newline",
                     w.flag->name);
        if (w.flag->kind != PL_FLAG_SWITCH && !w.flag->choices && !w.flag->value_name)
            fail_msg("--%s needs a value_name", w.flag->name);
    }
}

static void a_default_is_set_but_does_not_count_as_given(void **state) {
    (void)state;
    pl_options o = pl_options_defaults(PL_SERVE_COMMAND);
    assert_int_equal(o.http_port.value, 8000);
    assert_false(o.http_port.given);
    assert_true(o.prefix_caching);
    assert_int_equal(o.log_level, PL_INFO);
    assert_int_equal(o.max_model_len, 0);

    pl_status st = {0};
    assert_succeeds(pl_options_apply_flags(&o, 2, (char *[]){"--port", "off"}, &st), st);
    assert_int_equal(o.http_port.value, -1);
    assert_true(o.http_port.given);
    pl_flag_reset(&o, pl_flag_find(pl_slice_of("port")));
    assert_int_equal(o.http_port.value, 8000);
    assert_false(o.http_port.given);
}

static void sampling_flags_set_the_sampling_options(void **state) {
    (void)state;
    pl_options o = pl_options_defaults(PL_RUN_COMMAND);
    assert_true(o.sampling.temperature == 0 && o.sampling.top_p == 1 && o.sampling.skip_special_tokens);
    assert_false(o.sampling.has_seed || o.sampling.has_max_tokens || o.sampling.has_logprobs);

    char *words[] = {"--seed=-7", "--max_tokens=0", "--top-p=0.5", "--ignore-eos", "--stop", "a", "b"};
    pl_status st = {0};
    assert_succeeds(pl_options_apply_flags(&o, PL_COUNT(words), words, &st), st);
    assert_true(o.sampling.has_seed && o.sampling.seed == -7);
    assert_true(o.sampling.has_max_tokens && o.sampling.max_tokens == 0);
    assert_true(o.sampling.top_p == 0.5 && o.sampling.ignore_eos);
    assert_int_equal(o.stops.count, 2);
    assert_succeeds(pl_sampling_check(&o.sampling, &st), st);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_two_flags_share_a_name), cmocka_unit_test(no_two_flags_share_a_field),
        cmocka_unit_test(every_flag_is_described_in_sentences_that_suit_a_table),
        cmocka_unit_test(a_default_is_set_but_does_not_count_as_given),
        cmocka_unit_test(sampling_flags_set_the_sampling_options)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
