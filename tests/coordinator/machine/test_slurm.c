/* The names that Slurm's lists of hosts stand for. */
#include "coordinator/machine/slurm.h"
#include "tests/check.h"

static void a_list_is_expanded_in_order(void **state) {
    (void)state;
    static const char list[] = "big,gpu[08-09,11],rack[1-2]n[7,9]-ib";
    static const char *const names[] = {"big",        "gpu08",      "gpu09",      "gpu11",
                                        "rack1n7-ib", "rack1n9-ib", "rack2n7-ib", "rack2n9-ib"};
    char name[16];
    for (uint32_t i = 0; i < PL_COUNT(names); i++) {
        assert_true(pl_slurm_host_name(list, i, name, sizeof name));
        assert_string_equal(name, names[i]);
    }
    assert_false(pl_slurm_host_name(list, PL_COUNT(names), name, sizeof name));
}

static void a_malformed_list_or_a_long_name_gives_none(void **state) {
    (void)state;
    static const char *const lists[] = {
        "", "gpu[", "gpu[]", "gpu[1-2", "gpu[3-1]", "gpu[a]", "a-name-that-is-too-long"};
    char name[16];
    for (size_t i = 0; i < PL_COUNT(lists); i++)
        assert_false(pl_slurm_host_name(lists[i], 0, name, sizeof name));
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_list_is_expanded_in_order),
                                       cmocka_unit_test(a_malformed_list_or_a_long_name_gives_none)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
