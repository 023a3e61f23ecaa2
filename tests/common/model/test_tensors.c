/* The tensors that follow from a model's table of weights, over random models of every family. */
#include <stdlib.h>

#include "common/model/tensor.h"
#include "tests/check.h"
#include "tests/random_model.h"

static void each_tensor_has_its_own_number_and_is_found_again(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        const pl_model m = random_model(&(dice){.seed = seed});
        size_t count = pl_tensor_number_count(&m);
        bool *taken = calloc(count, sizeof *taken);
        assert_non_null(taken);
        for (pl_tensor_walk w = {.model = &m}; pl_tensor_next(&w);) {
            const pl_tensor *t = &w.tensor;
            size_t number = pl_tensor_number(&m, t);
            assert_in_range(number, 0, count - 1);
            assert_false(taken[number]);
            taken[number] = true;

            pl_tensor found;
            assert_true(pl_tensor_find(&m, t->layer, t->role, t->bias, &found));
            found.expert = t->expert;
            assert_int_equal(pl_tensor_number(&m, &found), number);
        }
        free(taken);
    }
}

/* A fused tensor repeats weights that also come apart, so it is left out of the sum. */
static void the_tensors_hold_every_parameter_once(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        const pl_model m = random_model(&(dice){.seed = seed});
        size_t parameters = 0;
        for (pl_tensor_walk w = {.model = &m}; pl_tensor_next(&w);)
            if (w.tensor.weight_count == 1 && !m.weights[w.tensor.weight].scales_cache)
                parameters += (size_t)w.tensor.rows * w.tensor.cols;
        assert_int_equal(parameters, pl_model_parameters(&m));
    }
}

/* The forward pass finds a weight by its role, so a second of that role in a layer would go unread. */
static void no_role_occurs_twice_in_a_layer(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        const pl_model m = random_model(&(dice){.seed = seed});
        PL_FOR_EACH_LAYER(number, &m) {
            const pl_layer *layer = pl_layer_at(&m, number);
            uint32_t uses[PL_ROLE_COUNT] = {0};
            for (uint32_t i = 0; i < layer->count; i++)
                PL_FOR_EACH_WEIGHT(w, &m, &m.sublayers[layer->sublayers[i]]) uses[w->role]++;
            for (pl_role role = 0; role < PL_ROLE_COUNT; role++) assert_in_range(uses[role], 0, 1);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_tensor_has_its_own_number_and_is_found_again),
                                       cmocka_unit_test(the_tensors_hold_every_parameter_once),
                                       cmocka_unit_test(no_role_occurs_twice_in_a_layer)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
