/* A family's row may give a weight any name. These are shapes of name that published models have. */
#include "coordinator/checkpoint/spellings.h"
#include "tests/check.h"
#include "tests/random_model.h"

static pl_family family;
static pl_model model;

static int make_model(void **state) {
    (void)state;
    pl_hparams h = {0};
    for (uint64_t seed = 0; h.experts == 0; seed++) h = random_hparams(&(dice){.seed = seed});
    model = model_of(h);
    family = (pl_family){.prefix = "model.",
                         .layer_prefix = "layers.",
                         .names = {[PL_ROUTER] = "ffn.router",
                                   [PL_ATTENTION_NORM] = "ffn.router.per_expert_scale",
                                   [PL_EXPERT_DOWN] = "ffn.w2_blocks"}};
    return 0;
}

static pl_name_meaning parse(const char *name) {
    return pl_tensor_name_parse(&family, &model, false, name);
}

static void a_parameter_needs_no_suffix(void **state) {
    (void)state;
    const pl_name_meaning n = parse("model.layers.0.ffn.w2_blocks");
    assert_int_equal(n.kind, PL_WEIGHT_NAME);
    assert_int_equal(n.tensor.role, PL_EXPERT_DOWN);
    assert_string_equal(n.suffix, "weight");
    assert_true(n.is_whole_stack);
    assert_int_equal(parse("model.layers.0.ffn.w2_blocks2").kind, PL_UNKNOWN_NAME);
}

static void a_parameter_may_lie_inside_another_weights_module(void **state) {
    (void)state;
    assert_int_equal(parse("model.layers.0.ffn.router.weight").tensor.role, PL_ROUTER);
    assert_int_equal(parse("model.layers.0.ffn.router.per_expert_scale").tensor.role, PL_ATTENTION_NORM);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_parameter_needs_no_suffix),
                                       cmocka_unit_test(a_parameter_may_lie_inside_another_weights_module)};
    return cmocka_run_group_tests(tests, make_model, NULL);
}
