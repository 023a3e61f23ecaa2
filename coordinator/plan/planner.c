/* planner.c: chooses the types, the GPU features and the staging ring, and divides the host's memory
 * between the model and its clients. */
#include "coordinator/plan/planner.h"

#include "common/base/size.h"
#include "common/choice/candidates.h"
#include "common/layout/layout.h"
#include "coordinator/plan/bisection.h"

/* Returns the first of the ranks' GPUs that lacks bfloat16, or NULL. */
static const pl_device_info *gpu_without_bfloat16(const pl_planner *p) {
    const pl_settings *s = &p->request.settings;
    for (uint32_t r = 0; r < s->ranks && s->device == PL_CUDA; r++)
        if (p->request.devices[r].info.capability < 80) return &p->request.devices[r].info;
    return NULL;
}

/* A cache of 16 or 32 bits follows the weights' type. */
static void set_dtype(pl_dtype dtype, pl_settings *s) {
    s->dtype = dtype;
    if (!pl_is_8_bit(s->kv_dtype)) s->kv_dtype = dtype;
}

/* Unless the user says otherwise, weights take 16 bits whatever the checkpoint has. */
static bool choose_dtype(pl_planner *p, pl_status *st) {
    const pl_planner_config *config = p->config;
    pl_settings *s = &p->request.settings;
    const pl_device_info *old_gpu = gpu_without_bfloat16(p);
    pl_dtype stored = p->model->stored_dtype;
    if (config->dtype == PL_F32 && s->device == PL_CUDA)
        return pl_fail(
            st, PL_INVALID,
            "--dtype float32 is for the CPU; on GPUs use bfloat16 or float16, whose sums are in float32");
    if (config->dtype == PL_BF16 && old_gpu)
        return pl_fail(
            st, PL_INVALID,
            "--dtype bfloat16 needs compute capability 8.0, and the %s has %u.%u; use --dtype float16",
            old_gpu->name, old_gpu->capability / 10, old_gpu->capability % 10);
    /* Only a GPU's activations can overflow: they have the weights' type there, and float32 on the CPU. */
    bool needs_range = s->device == PL_CUDA && p->model->family->overflows_float16;
    /* float32 weights lose least as float16. In bfloat16, GPT-2's error is 18 times as large. */
    pl_dtype usual = (stored == PL_BF16 || needs_range) && !old_gpu ? PL_BF16 : PL_F16;
    set_dtype(config->dtype == PL_DTYPE_AUTO ? usual : config->dtype, s);
    return true;
}

/* As in vLLM, a checkpoint that declares an fp8 cache gets one, unless the user names another type. */
static bool choose_kv_dtype(pl_planner *p, pl_status *st) {
    pl_settings *s = &p->request.settings;
    pl_dtype named = p->config->kv_dtype;
    pl_cache_scheme declared = named == PL_DTYPE_AUTO ? p->model->scheme.cache : PL_NO_CACHE_SCHEME;
    if (declared == PL_OTHER_CACHE_SCHEME)
        return pl_fail(
            st, PL_INVALID,
            "the checkpoint's \"kv_cache_scheme\" is not symmetric fp8 with a scale for each tensor "
            "or head, so it is not supported; choose a cache with --kv-cache-dtype %s, int8 or fp8",
            pl_dtype_name(s->dtype));
    if (named != PL_DTYPE_AUTO && named != s->dtype && !pl_is_8_bit(named))
        return pl_fail(
            st, PL_INVALID,
            "--kv-cache-dtype is %s, but the weights are in %s, and only an 8-bit cache may differ "
            "from them; give that type, or change it with --dtype",
            pl_dtype_name(named), pl_dtype_name(s->dtype));
    s->kv_dtype = pl_is_8_bit(named) ? named : declared == PL_FP8_CACHE_SCHEME ? PL_E4M3 : s->dtype;
    return true;
}

bool pl_planner_switch_to_bfloat16(pl_planner *p, pl_plan *plan) {
    const pl_planner_config *config = p->config;
    if (config->dtype != PL_DTYPE_AUTO || config->kv_dtype == PL_F16 || plan->settings.dtype != PL_F16 ||
        gpu_without_bfloat16(p))
        return false;
    set_dtype(PL_BF16, &p->request.settings);
    set_dtype(PL_BF16, &plan->settings);
    return true;
}

static bool choose_codings(pl_planner *p, pl_status *st) {
    const pl_planner_config *config = p->config;
    const pl_config *c = p->model;
    pl_method_kind stored = c->scheme.method, named = config->quantization;
    pl_quantize_mode mode = config->quantize;
    bool coded = pl_any_coded(&c->codings);
    if (named == PL_FP8 && !coded && (mode == PL_KEEP || mode == PL_TO_FP8)) {
        /* As in vLLM, --quantization fp8 quantises a checkpoint that is not quantised yet. */
        mode = PL_TO_FP8;
    } else if (named != PL_UNQUANTISED && named != stored) {
        return pl_fail(st, PL_INVALID,
                       "--quantization is %s, but the checkpoint's is %s; leave the flag out%s",
                       pl_method_name(named), pl_method_name(stored), coded ? "" : ", or use --quantize");
    }
    if (mode != PL_KEEP && coded)
        return pl_fail(st, PL_INVALID,
                       "--quantize needs weights of 16 or 32 bits, and these are quantised already; leave it "
                       "out, or use the original model");
    /* Every GPU with fp8 tensor cores multiplies fastest with row scales. A transposed matrix does not arrive
     * row by row, so those would make the staging ring hold all of it. */
    bool row_scales = p->request.settings.device == PL_CUDA && !pl_family_transposes(c->family);
    p->request.settings.codings = coded ? c->codings : pl_codings_for(&c->model, mode, row_scales);
    return true;
}

/* The custom all-reduce spins while it waits, which would keep a peer on the same GPU from running. */
static bool can_sum_through_peers(const pl_planner *p) {
    uint32_t ranks = p->request.settings.ranks;
    bool is_forced = p->config->kernels.forced & PL_CUDA_BIT(PL_CUDA_CUSTOM_ALL_REDUCE);
    for (uint32_t a = 0; a < ranks && !is_forced; a++)
        for (uint32_t b = 0; b < a; b++)
            if (p->devices.ordinals[a] == p->devices.ordinals[b]) return false;
    return !p->config->disable_custom_all_reduce && p->hardware->host_count == 1;
}

static void choose_gpu_features(pl_planner *p) {
    const pl_planner_config *config = p->config;
    pl_settings *s = &p->request.settings;
    bool fp8 = config->assumes_fp8_weights;
    for (size_t i = 0; i < PL_COUNT(s->codings.kinds); i++) fp8 |= s->codings.kinds[i].form == PL_FLOAT8;
    for (uint32_t r = 0; r < s->ranks; r++) fp8 &= p->request.devices[r].info.capability >= PL_FP8_CAPABILITY;
    s->gpu = (pl_gpu_features){.graphs = !config->enforce_eager,
                               .fp8_products = fp8 && config->fp8_activations,
                               .peer_sums = can_sum_through_peers(p),
                               .kernels = config->kernels};
}

static bool choose_staging(pl_planner *p, pl_status *st) {
    const pl_planner_config *config = p->config;
    const pl_family *family = p->model->family;
    pl_settings *s = &p->request.settings;
    size_t least = pl_staging_least_bytes(family, s);
    p->staging_bytes = config->staging_bytes
                           ? config->staging_bytes
                           : pl_staging_default_bytes(family, s, p->hardware->memory.available_bytes);
    if (p->staging_bytes < least)
        return pl_fail(st, PL_INVALID, "--staging of %s cannot hold this model's rows; give at least %zuKiB",
                       pl_size_text(config->staging_bytes).text, least / PL_KIB);
    p->staging = pl_staging_divide(family, s, p->staging_bytes);
    if (config->readers) p->staging.readers = config->readers;
    s->loads_via_nccl = config->loads_via_nccl;
    /* Chunks that come through the collectives, or that a GPU recodes, need a landing area. With several
     * hosts there always is one, since a host that cannot see the checkpoint may turn up at any start. */
    if (s->loads_via_nccl || p->hardware->host_count > 1 ||
        (s->device == PL_CUDA && pl_any_coded(&s->codings)))
        s->landing_bytes = p->staging.data_bytes;
    return true;
}

static pl_host_memory_config host_memory_config(const pl_planner *p) {
    return (pl_host_memory_config){.host_count = p->hardware->host_count,
                                   .threads = p->devices.threads,
                                   .staging_bytes = p->staging_bytes,
                                   .limits = &p->limits,
                                   .clients = p->config->serves_clients ? &p->config->clients : NULL};
}

static size_t process_bytes(const void *planner, const pl_settings *settings, const pl_host_plan *host) {
    pl_host_memory_config memory = host_memory_config(planner);
    return pl_host_process_bytes(&memory, settings, host);
}

pl_host_parts pl_planner_host_parts(const pl_planner *p, const pl_plan *plan, const pl_host_plan *host) {
    pl_host_memory_config memory = host_memory_config(p);
    return pl_host_parts_of(&memory, plan, host);
}

uint32_t pl_planner_device_id(const pl_planner *p, uint32_t rank) {
    return p->devices.ordinals[rank] - p->hardware->hosts[p->request.devices[rank].host].first_gpu;
}

bool pl_planner_init(pl_planner *p, const pl_planner_config *config, const pl_config *model,
                     const pl_hardware *hardware, pl_status *st) {
    *p = (pl_planner){.config = config,
                      .model = model,
                      .hardware = hardware,
                      .request = {.settings = {.model = model->model,
                                               .device = hardware->device,
                                               .max_rows = config->max_num_batched_tokens,
                                               .max_spans = config->max_num_seqs,
                                               .max_model_len = config->max_model_len},
                                  .kv_tokens = config->kv_tokens,
                                  .offload = config->offload,
                                  .host_available_bytes = {hardware->memory.available_bytes},
                                  .process_bytes = process_bytes,
                                  .context = p}};
    for (uint32_t h = 1; h < hardware->host_count; h++)
        p->request.host_available_bytes[h] = hardware->hosts[h].available_bytes;
    p->descriptor_limit =
        config->serves_clients && !hardware->hypothetical ? pl_raise_descriptor_limit() : SIZE_MAX;
    p->limits = pl_client_limits_of(&config->clients, PL_FULL_SCALE, p->descriptor_limit);
    if (!pl_rank_devices_choose(config, hardware, &p->devices, p->request.devices, st)) return false;
    p->request.settings.ranks = p->devices.ranks;
    if (!choose_dtype(p, st) || !choose_kv_dtype(p, st) || !choose_codings(p, st)) return false;
    if (hardware->device == PL_CUDA) choose_gpu_features(p);
    return choose_staging(p, st);
}

/* What a plan gives the model, for comparing plans that leave clients more or less memory. */
typedef struct {
    size_t kv_tokens;
    uint32_t context, rows, slots, offloaded_layers;
} capacity;

static capacity capacity_of(const pl_plan *plan) {
    return (capacity){.kv_tokens = plan->kv_tokens,
                      .context = plan->settings.max_model_len,
                      .rows = plan->settings.max_rows,
                      .slots = plan->settings.page_counts[PL_STATE_POOL],
                      .offloaded_layers = plan->settings.offloaded_kv_layers};
}

static bool is_nearly_as_good(capacity c, capacity best) {
    return c.context >= best.context && c.rows >= best.rows && c.offloaded_layers <= best.offloaded_layers &&
           c.kv_tokens >= best.kv_tokens / 2 && c.slots >= best.slots / 2;
}

/* Clients may keep an eighth of the host's memory even if the model could have a longer context with it. */
static bool clients_take_little(const pl_planner *p) {
    return pl_client_bytes_of(&p->config->clients, &p->limits).total <=
           p->request.host_available_bytes[0] / 8;
}

static bool fit_at_scale(pl_planner *p, uint32_t scale, pl_plan *plan, pl_status *st) {
    p->limits = pl_client_limits_of(&p->config->clients, scale, p->descriptor_limit);
    return pl_fit(&p->request, plan, st);
}

bool pl_planner_fit(pl_planner *p, pl_plan *plan, pl_status *st) {
    if (!fit_at_scale(p, PL_FULL_SCALE, plan, st)) return false;
    size_t available = p->request.host_available_bytes[0];
    if (!p->config->serves_clients || available == SIZE_MAX || (plan->fits && clients_take_little(p)))
        return true;
    bool host_is_short = plan->hosts[0].bytes > available || (plan->short_rank < 0 && plan->short_host == 0);

    fit_at_scale(p, PL_LEAST_SCALE, plan, st);
    /* A refusal shows the lowest limits, unless it is a device or another host that is short. */
    if (!plan->fits) return host_is_short || fit_at_scale(p, PL_FULL_SCALE, plan, st);
    /* The model does best at the least scale. Clients get the largest scale that costs it little. */
    capacity best = capacity_of(plan);
    pl_bisection search = {.least = PL_LEAST_SCALE, .most = PL_FULL_SCALE};
    for (uint32_t scale; pl_bisection_next(&search, &scale);) {
        fit_at_scale(p, scale, plan, st);
        pl_bisection_record(&search, scale,
                            plan->fits &&
                                (clients_take_little(p) || is_nearly_as_good(capacity_of(plan), best)));
    }
    return fit_at_scale(p, search.least, plan, st);
}

void pl_planner_plan_to_discard(const pl_planner *p, pl_plan *plan) {
    *plan = (pl_plan){.settings = p->request.settings};
    pl_settings *s = &plan->settings;
    s->discards = true;
    s->max_rows = s->max_spans = s->max_model_len = 1;
    pl_shard shards[PL_MAX_RANKS];
    pl_shard_for(s, NULL, shards);
    for (uint32_t r = 0; r < s->ranks; r++) {
        plan->ranks[r] = (pl_rank_plan){.shard = shards[r], .threads = p->request.devices[r].threads};
        pl_assignment assignment = pl_plan_assignment(plan, r);
        pl_layout layout;
        pl_lay_out(&assignment, NULL, &layout);
        plan->ranks[r].total_bytes = layout.total_bytes;
    }
}
