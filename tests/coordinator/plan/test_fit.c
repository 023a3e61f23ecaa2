#include "common/base/size.h"
#include "common/layout/layout.h"
#include "coordinator/plan/caches.h"
#include "coordinator/plan/fit.h"
#include "coordinator/plan/gpus.h"
#include "tests/check.h"
#include "tests/random_model.h"

static size_t process_bytes(const void *context, const pl_settings *settings, const pl_host_plan *host) {
    (void)host;
    (void)context;
    return settings->ranks * PL_MIB;
}

static pl_fit_request request_for(const pl_model *model, pl_device_kind device, uint32_t ranks,
                                  size_t budget_bytes) {
    pl_fit_request r = {.settings = {.model = *model,
                                     .device = device,
                                     .dtype = PL_BF16,
                                     .kv_dtype = PL_BF16,
                                     .ranks = ranks},
                        .host_available_bytes = {SIZE_MAX},
                        .process_bytes = process_bytes};
    for (uint32_t i = 0; i < ranks; i++)
        r.devices[i] = (pl_fit_device){.budget_bytes = budget_bytes, .threads = 1};
    return r;
}

static pl_fit_request random_request(dice *d) {
    pl_model m = random_hybrid_model(d);
    pl_device_kind device = roll(d, 0, 1) ? PL_CPU : PL_CUDA;
    pl_fit_request r = request_for(&m, device, roll(d, 1, 5), 0);
    for (uint32_t i = 0; i < r.settings.ranks; i++) {
        r.devices[i].budget_bytes = (size_t)roll(d, 4, 120) * PL_MIB;
        r.devices[i].reserve_bytes = device == PL_CPU ? 0 : (size_t)roll(d, 0, 4) * PL_MIB;
    }
    r.host_available_bytes[0] = (size_t)roll(d, 16, 400) * PL_MIB;
    r.offload = roll(d, 0, 1);
    if (roll(d, 0, 1)) r.settings.max_model_len = roll(d, 2, m.max_positions);
    if (roll(d, 0, 2) == 0) r.settings.max_spans = roll(d, 1, 64);
    if (roll(d, 0, 2) == 0) r.settings.max_rows = roll(d, 64, 1024);
    if (roll(d, 0, 3) == 0) r.kv_tokens = r.settings.max_model_len + roll(d, 1, 4000);
    return r;
}

static void check_fitting_plan(const pl_fit_request *r, const pl_plan *plan) {
    const pl_settings *asked = &r->settings, *s = &plan->settings;
    size_t host_bytes = plan->host_bytes;
    for (uint32_t i = 0; i < s->ranks; i++) {
        assert_true(plan->ranks[i].total_bytes + r->devices[i].reserve_bytes <= r->devices[i].budget_bytes);
        assert_true(plan->ranks[i].offloaded_bytes == 0 || (r->offload && s->device == PL_CUDA));
        assert_true(plan->ranks[i].offloaded_bytes <= plan->host_bytes);
        if (s->device == PL_CPU) host_bytes += plan->ranks[i].total_bytes;
    }
    assert_true(host_bytes <= r->host_available_bytes[0]);
    assert_true(plan->kv_tokens >= s->max_model_len && s->max_model_len <= s->model.max_positions);
    assert_true(s->max_spans >= 1 && s->max_spans <= s->max_rows);
    assert_true(pl_plan_concurrency(plan, s->max_model_len) >= 1);
    assert_true(s->page_counts[PL_STATE_POOL] >= pl_least_slots(s));
    if (r->kv_tokens) assert_int_equal(plan->kv_tokens, pl_round_up(r->kv_tokens, PL_PAGE_TOKENS));
    if (asked->max_model_len) assert_int_equal(s->max_model_len, asked->max_model_len);
    if (asked->max_spans) assert_int_equal(s->max_spans, asked->max_spans);
    if (asked->max_rows) assert_int_equal(s->max_rows, asked->max_rows);
}

static void a_plan_keeps_its_budgets_and_what_was_asked(void **state) {
    (void)state;
    uint32_t fitted = 0, refused = 0, offloaded = 0;
    for (uint64_t seed = 0; seed < 1500; seed++) {
        pl_fit_request r = random_request(&(dice){.seed = seed});
        pl_plan plan;
        pl_status st = {0};
        assert_succeeds(pl_fit(&r, &plan, &st), st);
        assert_int_equal(plan.fits, plan.shortfall_bytes == 0);
        if (plan.fits) check_fitting_plan(&r, &plan);
        fitted += plan.fits;
        refused += !plan.fits;
        offloaded += plan.fits && plan.settings.offloaded_kv_layers > 0;
    }
    assert_true(fitted > 300 && refused > 30 && offloaded > 5); /* each kind of outcome was really tried */
}

static pl_model llama(uint32_t layers, uint32_t hidden, uint32_t heads, uint32_t mlp_width,
                      uint32_t positions) {
    pl_hparams h = pl_families[0].defaults;
    h.layers = layers;
    h.hidden = hidden;
    h.heads = h.kv_heads = heads;
    h.head_size = hidden / heads;
    h.mlp_width = mlp_width;
    h.vocab = 512;
    h.max_positions = positions;
    return model_of(h);
}

static void the_shortfall_is_exact(void **state) {
    (void)state;
    pl_model m = llama(8, 512, 8, 2048, 4096);
    pl_fit_request r = request_for(&m, PL_CUDA, 1, 32 * PL_MIB);
    r.settings.max_model_len = 4096;
    pl_plan plan;
    pl_status st = {0};
    assert_true(pl_fit(&r, &plan, &st) && !plan.fits && plan.short_rank == 0);
    r.devices[0].budget_bytes += plan.shortfall_bytes - 1;
    assert_true(pl_fit(&r, &plan, &st) && !plan.fits && plan.shortfall_bytes == 1);
    r.devices[0].budget_bytes++;
    assert_true(pl_fit(&r, &plan, &st) && plan.fits);
}

static size_t block_with_one_layer_back(pl_plan plan) {
    pl_settings *s = &plan.settings;
    --*(s->offloaded_weight_layers > 0 ? &s->offloaded_weight_layers : &s->offloaded_kv_layers);
    pl_assignment assignment = pl_plan_assignment(&plan, 0);
    pl_layout layout = {0};
    pl_lay_out(&assignment, NULL, &layout);
    return layout.total_bytes;
}

static void offload_moves_no_layer_that_could_stay(void **state) {
    (void)state;
    pl_model m = llama(24, 512, 8, 2048, 4096); /* 192 MiB, and as much KV */
    uint32_t with_weights = 0, kv_alone = 0;
    for (size_t budget = 64 * PL_MIB; budget < 380 * PL_MIB; budget += 7 * PL_MIB) {
        pl_fit_request r = request_for(&m, PL_CUDA, 1, budget);
        r.settings.max_model_len = 4096;
        r.offload = true;
        pl_plan plan;
        pl_status st = {0};
        assert_true(pl_fit(&r, &plan, &st) && plan.fits);
        assert_true(block_with_one_layer_back(plan) > budget);
        ++*(plan.settings.offloaded_weight_layers > 0 ? &with_weights : &kv_alone);
    }
    assert_true(with_weights > 5 && kv_alone > 5);
}

static void a_host_too_small_for_offload_has_an_exact_shortfall(void **state) {
    (void)state;
    pl_model m = llama(24, 512, 8, 2048, 4096);
    pl_fit_request r = request_for(&m, PL_CUDA, 1, 300 * PL_MIB);
    r.settings.max_model_len = 4096;
    r.offload = true;
    r.host_available_bytes[0] = 16 * PL_MIB;
    pl_plan plan;
    pl_status st = {0};
    assert_true(pl_fit(&r, &plan, &st) && !plan.fits && plan.short_rank == -1);
    r.host_available_bytes[0] += plan.shortfall_bytes - 1;
    assert_true(pl_fit(&r, &plan, &st) && !plan.fits && plan.shortfall_bytes == 1);
    r.host_available_bytes[0]++;
    assert_true(pl_fit(&r, &plan, &st) && plan.fits);
}

static void unequal_devices_get_unequal_shares(void **state) {
    (void)state;
    pl_model m = llama(12, 512, 16, 2048, 256); /* 97 MiB */
    pl_fit_request r = request_for(&m, PL_CUDA, 2, 96 * PL_MIB);
    r.devices[1].budget_bytes = 32 * PL_MIB;
    pl_plan plan;
    pl_status st = {0};
    assert_true(pl_fit(&r, &plan, &st) && plan.fits);
    assert_in_range(100 * plan.ranks[0].weights_bytes / plan.ranks[1].weights_bytes, 270, 330);
}

static void the_cpu_leaves_most_ram_alone_unless_asked(void **state) {
    (void)state;
    pl_model m = llama(8, 512, 8, 512, 131072);
    pl_fit_request r = request_for(&m, PL_CPU, 1, SIZE_MAX);
    r.host_available_bytes[0] = 4 * PL_GIB;
    pl_plan plan;
    pl_status st = {0};
    assert_true(pl_fit(&r, &plan, &st) && plan.fits);
    assert_in_range(plan.ranks[0].kv_bytes, PL_GIB - PL_MIB, PL_GIB);
    assert_int_equal(plan.settings.max_model_len, plan.kv_tokens);

    r.settings.max_model_len = 131072;
    assert_true(pl_fit(&r, &plan, &st) && plan.fits && plan.ranks[0].kv_bytes > 2 * PL_GIB);
}

static void a_gpu_takes_only_what_the_load_can_use(void **state) {
    (void)state;
    pl_model m = llama(2, 64, 4, 128, 2048);
    pl_fit_request r = request_for(&m, PL_CUDA, 1, 80 * PL_GIB);
    r.settings.max_spans = 3;
    pl_plan plan;
    pl_status st = {0};
    assert_true(pl_fit(&r, &plan, &st) && plan.fits);
    assert_int_equal(plan.kv_tokens, 3 * 2048);
}

/* Every `period`th layer attends, with 2 KiB of KV for a token. Each of the others has a state of 1.1 MiB. */
static pl_model hybrid(uint32_t layers, uint32_t period) {
    pl_hparams h = pl_families[0].defaults;
    h.layers = layers;
    h.hidden = h.mlp_width = h.vocab = 512;
    h.heads = h.kv_heads = 8;
    h.head_size = 64;
    h.max_positions = 65536;
    h.recurrent = (pl_recurrent_hparams){.heads = 16, .groups = 8, .key_size = 128, .value_size = 128};
    for (uint32_t layer = 0; layer < layers; layer++)
        h.mixers[layer] = (layer + 1) % period ? PL_RECURRENCE : PL_FULL_ATTENTION;
    return model_of(h);
}

static pl_plan plan_of(const pl_fit_request *r) {
    pl_plan plan;
    pl_status st = {0};
    assert_true(pl_fit(r, &plan, &st) && plan.fits);
    check_fitting_plan(r, &plan);
    return plan;
}

static void state_and_kv_share_the_memory(void **state) {
    (void)state;
    pl_model m = hybrid(16, 4); /* a context takes 512 MiB */
    pl_fit_request r = request_for(&m, PL_CUDA, 1, 4 * PL_GIB);
    pl_plan plan = plan_of(&r);
    const pl_rank_plan *rank = &plan.ranks[0];
    const uint32_t *slots = &plan.settings.page_counts[PL_STATE_POOL];
    assert_in_range(rank->kv_bytes - rank->state_bytes, 180 * PL_MIB, 260 * PL_MIB);
    assert_int_equal(rank->state_bytes / pl_pool_page_bytes(&plan, PL_STATE_POOL), *slots);
    assert_true(rank->total_bytes > 4 * PL_GIB - 16 * PL_MIB);
    assert_in_range(plan.settings.max_spans, *slots * 6 / 10, *slots * 2 / 3);

    r.settings.max_spans = 200;
    plan = plan_of(&r);
    assert_int_equal(pl_plan_concurrency(&plan, 16), 200);
    r.settings.max_spans = 1000;
    plan = plan_of(&r);
    assert_int_equal(pl_plan_concurrency(&plan, 16), *slots - PL_SPARE_STATES);
    assert_int_equal(pl_plan_longest_context(&plan, 1000), 0);
    assert_true(rank->kv_bytes > rank->state_bytes / 4);
}

static void a_context_that_was_asked_for_leaves_the_fewest_slots(void **state) {
    (void)state;
    pl_model m = hybrid(16, 4);
    pl_fit_request r = request_for(&m, PL_CUDA, 1, 256 * PL_MIB);
    r.settings.max_model_len = 65536;
    pl_plan plan;
    pl_status st = {0};
    assert_true(pl_fit(&r, &plan, &st) && !plan.fits);
    r.devices[0].budget_bytes += plan.shortfall_bytes;
    plan = plan_of(&r);
    assert_int_equal(plan.settings.page_counts[PL_STATE_POOL], PL_SPARE_STATES + 1);
    assert_int_equal(plan.settings.max_spans, 1);
}

static void a_model_without_attention_spends_its_memory_on_slots(void **state) {
    (void)state;
    pl_model m = hybrid(4, 5);
    pl_fit_request r = request_for(&m, PL_CUDA, 2, 256 * PL_MIB);
    const pl_plan plan = plan_of(&r);
    assert_true(plan.ranks[0].state_bytes > 128 * PL_MIB);
    assert_int_equal(pl_plan_concurrency(&plan, 65536), plan.settings.max_spans);
}

static void offload_counts_only_layers_that_have_a_cache(void **state) {
    (void)state;
    pl_model m = hybrid(32, 4);
    uint32_t with_state = 0, kv_alone = 0;
    for (size_t budget = 200 * PL_MIB; budget < 600 * PL_MIB; budget += 11 * PL_MIB) {
        pl_fit_request r = request_for(&m, PL_CUDA, 1, budget);
        r.settings.max_model_len = 16384;
        r.settings.max_spans = 4;
        r.settings.max_rows = 64;
        r.offload = true;
        const pl_plan plan = plan_of(&r);
        uint32_t moved = plan.settings.offloaded_kv_layers;
        assert_true(moved == 0 || block_with_one_layer_back(plan) > budget);
        assert_true(plan.ranks[0].offloaded_bytes >= 32 * PL_MIB * PL_MIN(moved, 8U));
        kv_alone += moved > 0 && moved <= 8;
        with_state += moved > 8;
    }
    assert_true(with_state > 2 && kv_alone > 2);
}

/* As in Gemma 4, a windowed layer has more KV for a token than the others. */
static void an_open_context_leaves_room_for_windows(void **state) {
    (void)state;
    pl_hparams h = pl_families[0].defaults;
    h.layers = 12;
    h.hidden = h.mlp_width = h.vocab = 512;
    h.heads = h.window_kv_heads = 8;
    h.kv_heads = 2;
    h.head_size = 64;
    h.max_positions = 1 << 20;
    h.window = 128;
    for (uint32_t layer = 0; layer < h.layers; layer++)
        h.mixers[layer] = layer % 6 < 5 ? PL_WINDOWED_ATTENTION : PL_FULL_ATTENTION;
    pl_model m = model_of(h);
    pl_fit_request r = request_for(&m, PL_CUDA, 1, PL_GIB);
    const pl_plan plan = plan_of(&r);
    size_t window_bytes = plan.settings.page_counts[1] * pl_pool_page_bytes(&plan, 1);
    assert_in_range(100 * window_bytes / plan.ranks[0].kv_bytes, 32, 40);
    assert_true(pl_plan_concurrency(&plan, 2048) > 50);
}

static void gpus_are_named_as_people_write_them(void **state) {
    (void)state;
    pl_device_info gpus[PL_MAX_RANKS];
    uint32_t count = 0;
    pl_status st = {0};
    assert_succeeds(pl_gpus_parse("2xV100-32GB, a100-80gb,2 x rtx 4090,4090,4GiB,H100", gpus, &count, &st),
                    st);
    assert_int_equal(count, 8);
    assert_int_equal(gpus[1].total_bytes, 32494 * PL_MIB);
    assert_string_equal(gpus[2].name, "A100-80GB");
    assert_string_equal(gpus[4].name, gpus[5].name);
    assert_int_equal(gpus[6].total_bytes, 4 * PL_GIB);
    assert_int_equal(gpus[7].capability, 90);
    static const char *const bad[] = {"", "A100", "T4,", "0xT4", "65xT4", "12"};
    for (size_t i = 0; i < PL_COUNT(bad); i++) {
        st = (pl_status){0};
        assert_false(pl_gpus_parse(bad[i], gpus, &count, &st));
        assert_contains(st.text, "--gpus");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plan_keeps_its_budgets_and_what_was_asked),
        cmocka_unit_test(the_shortfall_is_exact),
        cmocka_unit_test(offload_moves_no_layer_that_could_stay),
        cmocka_unit_test(a_host_too_small_for_offload_has_an_exact_shortfall),
        cmocka_unit_test(unequal_devices_get_unequal_shares),
        cmocka_unit_test(the_cpu_leaves_most_ram_alone_unless_asked),
        cmocka_unit_test(a_gpu_takes_only_what_the_load_can_use),
        cmocka_unit_test(state_and_kv_share_the_memory),
        cmocka_unit_test(a_context_that_was_asked_for_leaves_the_fewest_slots),
        cmocka_unit_test(a_model_without_attention_spends_its_memory_on_slots),
        cmocka_unit_test(offload_counts_only_layers_that_have_a_cache),
        cmocka_unit_test(an_open_context_leaves_room_for_windows),
        cmocka_unit_test(gpus_are_named_as_people_write_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
