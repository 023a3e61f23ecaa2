#include "coordinator/plan/planner.h"

#include <stdio.h>

#include "common/base/size.h"
#include "coordinator/plan/gpus.h"

bool pl_budget_was_set(const pl_options *o) {
    return o->memory.count > 0 || o->gpu_memory_utilization > 0;
}

pl_engine_config pl_engine_config_of(const pl_options *o) {
    pl_bounds bounds = pl_bounds_of(o, PL_WHOLE_SHARE, SIZE_MAX);
    return (pl_engine_config){.max_queued_requests = bounds.max_queued_requests,
                              .max_queued_bytes = bounds.max_queued_bytes,
                              /* A benchmark repeats its prompts, and must compute them each time. */
                              .prefix_caching = o->prefix_caching && o->command != PL_BENCH_COMMAND,
                              .log_requests = o->log_requests && !o->disable_log_requests};
}

static bool check_flags_suit_device(const pl_options *o, const pl_machine *m, pl_status *st) {
    const char *needs_gpu = o->device_ids.count             ? "--device-ids"
                            : o->gpu_memory_utilization > 0 ? "--gpu-memory-utilization"
                            : o->custom_all_reduce          ? "--custom-all-reduce"
                            : o->dependent_launch           ? "--dependent-launch"
                                                            : NULL;
    if (m->device == PL_CPU && needs_gpu)
        return pl_fail(st, PL_INVALID, "%s is for GPUs, and this would run on the CPU; leave it out%s",
                       needs_gpu, o->gpu_memory_utilization > 0 ? ", or set a budget with --memory" : "");
    if (m->device == PL_CUDA && o->threads)
        return pl_fail(
            st, PL_INVALID,
            "--threads is for the CPU, and this would run on GPUs; leave it out, or add --device cpu");
    if (o->memory.count && o->gpu_memory_utilization > 0)
        return pl_fail(st, PL_INVALID,
                       "--memory and --gpu-memory-utilization both set the budget; give one of them");
    return true;
}

static uint32_t count_ranks(const pl_options *o, const pl_machine *m) {
    if (o->ranks) return o->ranks;
    if (o->device_ids.count) return o->device_ids.count;
    if (o->memory.count > 1) return o->memory.count;
    if (m->device == PL_CUDA) return m->gpu_count;
    return PL_MIN(m->topology.node_count, o->threads ? o->threads : m->topology.usable_threads);
}

static uint32_t ranks_on_gpu_of(const pl_setup *setup, uint32_t rank) {
    uint32_t count = 1;
    for (uint32_t r = 0; r < setup->request.settings.ranks; r++)
        count += r != rank && setup->ranks.ordinals[r] == setup->ranks.ordinals[rank];
    return count;
}

size_t pl_asked_budget(const pl_setup *setup, uint32_t rank) {
    const pl_options *o = setup->inputs.options;
    if (o->memory.count) return o->memory.values[o->memory.count > 1 ? rank : 0];
    if (o->gpu_memory_utilization == 0) return SIZE_MAX;
    const pl_device_info *gpu = &setup->inputs.machine->gpus[setup->ranks.ordinals[rank]];
    return (size_t)(o->gpu_memory_utilization * (double)gpu->total_bytes) / ranks_on_gpu_of(setup, rank);
}

static void describe_cpu_ranks(pl_setup *setup) {
    const pl_options *o = setup->inputs.options;
    const pl_topology *topology = &setup->inputs.machine->topology;
    uint32_t ranks = setup->request.settings.ranks;
    pl_topology_place(topology, o->threads ? o->threads : topology->usable_threads, ranks,
                      setup->ranks.placements);
    for (uint32_t r = 0; r < ranks; r++) {
        uint32_t threads = setup->ranks.placements[r].threads;
        setup->request.devices[r] = (pl_fit_device){
            .info.name = "CPU", .budget_bytes = pl_asked_budget(setup, r), .threads = threads};
        setup->threads += threads;
    }
}

/* The hosts take ranks in turn, as far as their GPUs go. */
static void choose_best_connected(pl_setup *setup) {
    const pl_machine *m = setup->inputs.machine;
    uint32_t shares[PL_MAX_RANKS] = {0};
    for (uint32_t h = 0, left = setup->request.settings.ranks; left > 0; h = (h + 1) % m->host_count) {
        if (shares[h] == m->hosts[h].gpu_count) continue;
        shares[h]++;
        left--;
    }
    for (uint32_t h = 0, rank = 0; h < m->host_count; h++) {
        uint32_t first = m->hosts[h].first_gpu, *ordinals = setup->ranks.ordinals + rank;
        pl_gpu_map_choose(m->gpus + first, m->places + first, m->hosts[h].gpu_count, shares[h], ordinals);
        setup->ranks.first_gpus[h] = first;
        for (uint32_t i = 0; i < shares[h]; i++) {
            ordinals[i] += first;
            setup->request.devices[rank++].host = h;
        }
    }
}

static bool choose_gpus(pl_setup *setup, pl_status *st) {
    const pl_options *o = setup->inputs.options;
    const pl_machine *m = setup->inputs.machine;
    uint32_t ranks = setup->request.settings.ranks;
    const char *have = m->elsewhere ? "--gpus names" : "the number visible is";
    if (o->device_ids.count && o->device_ids.count != ranks)
        return pl_fail(st, PL_INVALID, "--device-ids names %u GPUs for %u ranks; name one for each rank",
                       o->device_ids.count, ranks);
    if (!o->device_ids.count && ranks > m->gpu_count)
        return pl_fail(st, PL_INVALID, "%u ranks need as many GPUs, and %s %u; lower --tp", ranks, have,
                       m->gpu_count);
    if (ranks < m->host_count)
        return pl_fail(st, PL_INVALID,
                       "--tp %u counts the ranks of all %u hosts, and leaves some without; raise it", ranks,
                       m->host_count);
    if (!o->device_ids.count) choose_best_connected(setup);
    for (uint32_t r = 0; r < o->device_ids.count; r++) {
        setup->ranks.ordinals[r] = (uint32_t)o->device_ids.values[r];
        if (setup->ranks.ordinals[r] >= m->gpu_count)
            return pl_fail(st, PL_INVALID, "--device-ids names GPU %u, but they count from 0 and %s %u",
                           setup->ranks.ordinals[r], have, m->gpu_count);
    }
    return true;
}

/* CUDA reports what is free, not who holds the rest. So where a budget was set, the reserve stays the
 * estimate, and a neighbour on the same GPU changes nothing until memory is really short. */
static void describe_gpu_rank(pl_setup *setup, uint32_t rank) {
    const pl_options *o = setup->inputs.options;
    const pl_machine *m = setup->inputs.machine;
    uint32_t ranks = setup->request.settings.ranks, id = setup->ranks.ordinals[rank];
    uint32_t sharers = ranks_on_gpu_of(setup, rank);
    const pl_device_info *gpu = &m->gpus[id];
    size_t whole = gpu->total_bytes / sharers;
    size_t budget = pl_asked_budget(setup, rank);
    pl_fit_device *d = &setup->request.devices[rank];
    *d = (pl_fit_device){*gpu, PL_MIN(budget, whole), pl_gpu_estimated_reserve(gpu, ranks), 1, d->host};
    if (d->host == 0) setup->ranks.placements[rank] = pl_gpu_placement(&m->places[id]);
    if (!m->measured[id]) return;
    size_t room = pl_sub(m->free_bytes[id], pl_gpu_margin(gpu)) / sharers;
    if (pl_budget_was_set(o)) {
        d->budget_bytes = PL_MIN(d->budget_bytes, room + d->reserve_bytes);
    } else {
        d->reserve_bytes = pl_sub(whole, room);
    }
}

/* NULL if there is none. */
static const pl_device_info *gpu_without_bfloat16(const pl_setup *setup) {
    const pl_settings *s = &setup->request.settings;
    for (uint32_t r = 0; r < s->ranks && s->device == PL_CUDA; r++)
        if (setup->request.devices[r].info.capability < 80) return &setup->request.devices[r].info;
    return NULL;
}

static void set_dtype(const pl_options *o, pl_dtype dtype, pl_settings *s) {
    s->dtype = dtype;
    s->kv_dtype = o->kv_dtype == PL_INT8 ? PL_INT8 : dtype;
}

/* Never wider than the checkpoint, and always 16 bits. */
static bool choose_dtype(pl_setup *setup, pl_status *st) {
    const pl_options *o = setup->inputs.options;
    pl_settings *s = &setup->request.settings;
    const pl_device_info *old_gpu = gpu_without_bfloat16(setup);
    pl_dtype stored = setup->inputs.config->stored_dtype;
    if (o->dtype == PL_F32 && s->device == PL_CUDA)
        return pl_fail(
            st, PL_INVALID,
            "--dtype float32 is for the CPU; on GPUs use bfloat16 or float16, whose sums are in float32");
    if (o->dtype == PL_BF16 && old_gpu)
        return pl_fail(
            st, PL_INVALID,
            "--dtype bfloat16 needs compute capability 8.0, and the %s has %u.%u; use --dtype float16",
            old_gpu->name, old_gpu->capability / 10, old_gpu->capability % 10);
    /* A GPU holds activations in the weights' type, and the CPU in float32. */
    bool needs_range = s->device == PL_CUDA && setup->inputs.config->family->overflows_float16;
    /* Weights that must narrow lose least as float16: in bfloat16, GPT-2's error is 18 times as large. */
    pl_dtype usual = (stored == PL_BF16 || needs_range) && !old_gpu ? PL_BF16 : PL_F16;
    set_dtype(o, o->dtype == PL_DTYPE_AUTO ? usual : (pl_dtype)o->dtype, s);
    return true;
}

bool pl_switch_to_bfloat16(pl_setup *setup, pl_plan *plan) {
    const pl_options *o = setup->inputs.options;
    if (o->dtype != PL_DTYPE_AUTO || plan->settings.dtype != PL_F16 || gpu_without_bfloat16(setup))
        return false;
    set_dtype(o, PL_BF16, &setup->request.settings);
    set_dtype(o, PL_BF16, &plan->settings);
    return true;
}

static bool choose_codings(pl_setup *setup, pl_status *st) {
    const pl_options *o = setup->inputs.options;
    const pl_config *c = setup->inputs.config;
    pl_method_kind stored = c->scheme.method, named = (pl_method_kind)o->quantization;
    pl_quantize_mode mode = (pl_quantize_mode)o->quantize;
    bool coded = pl_any_coded(&c->codings);
    if (named == PL_FP8 && !coded && (mode == PL_KEEP || mode == PL_TO_FP8)) { /* as in vLLM */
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
    setup->request.settings.codings = coded ? c->codings : pl_codings_for(&c->model, mode);
    return true;
}

static void choose_gpu_features(pl_setup *setup) {
    const pl_options *o = setup->inputs.options;
    pl_settings *s = &setup->request.settings;
    bool fp8 = o->command == PL_DOCTOR_COMMAND;
    for (size_t i = 0; i < PL_COUNT(s->codings.kinds); i++) fp8 |= s->codings.kinds[i].form == PL_FLOAT8;
    for (uint32_t r = 0; r < s->ranks; r++)
        fp8 &= setup->request.devices[r].info.capability >= PL_FP8_CAPABILITY;
    s->gpu = (pl_gpu_features){.graphs = !o->enforce_eager,
                               .fp8_products = fp8 && o->fp8_activations,
                               .peer_sums = o->custom_all_reduce && !o->disable_custom_all_reduce &&
                                            setup->inputs.machine->host_count == 1,
                               .early_launches = o->dependent_launch};
    if (o->checks_kernels) setup->ranks.checks = PL_CHECK_IN_USE;
}

static bool choose_staging(pl_setup *setup, pl_status *st) {
    const pl_options *o = setup->inputs.options;
    const pl_family *family = setup->inputs.config->family;
    pl_settings *s = &setup->request.settings;
    size_t least = pl_staging_least_bytes(family, s);
    setup->staging_bytes =
        o->staging_bytes ? o->staging_bytes
                         : pl_staging_default_bytes(family, s, setup->inputs.machine->host.available_bytes);
    if (setup->staging_bytes < least)
        return pl_fail(st, PL_INVALID, "--staging of %s cannot hold this model's rows; give at least %zuKiB",
                       pl_size_text(o->staging_bytes).text, least / PL_KIB);
    setup->staging = pl_staging_divide(family, s, setup->staging_bytes);
    if (o->readers) setup->staging.readers = o->readers;
    s->loads_via_group = o->loads_via_nccl;
    /* With several hosts, one that cannot see the checkpoint may turn up at any start. */
    if (s->loads_via_group || setup->inputs.machine->host_count > 1 ||
        (s->device == PL_CUDA && pl_any_coded(&s->codings)))
        s->landing_bytes = setup->staging.data_bytes;
    return true;
}

bool pl_setup_make(const pl_plan_inputs *inputs, pl_setup *setup, pl_status *st) {
    const pl_options *o = inputs->options;
    const pl_machine *m = inputs->machine;
    uint32_t ranks = count_ranks(o, m);
    *setup = (pl_setup){.inputs = *inputs,
                        .request = {.settings = {.model = inputs->config->model,
                                                 .device = m->device,
                                                 .ranks = ranks,
                                                 .max_rows = o->max_num_batched_tokens,
                                                 .max_spans = o->max_num_seqs,
                                                 .max_model_len = o->max_model_len},
                                    .kv_tokens = o->kv_tokens,
                                    .offload = o->offload,
                                    .host_available_bytes = {m->host.available_bytes},
                                    .process_bytes = pl_process_bytes,
                                    .context = setup},
                        .ranks = {.worker_dir = o->worker_dir,
                                  .startup_seconds = o->startup_seconds,
                                  .step_seconds = o->step_seconds}};
    setup->descriptor_limit = pl_setup_listens(setup) && !m->elsewhere ? pl_claim_descriptors() : SIZE_MAX;
    setup->bounds = pl_bounds_of(o, PL_WHOLE_SHARE, setup->descriptor_limit);
    for (uint32_t h = 1; h < m->host_count; h++)
        setup->request.host_available_bytes[h] = m->hosts[h].available_bytes;
    if (!check_flags_suit_device(o, m, st)) return false;
    if (o->memory.count > 1 && o->memory.count != ranks)
        return pl_fail(st, PL_INVALID,
                       "--memory gives %u sizes for %u ranks; give one for all, or one for each",
                       o->memory.count, ranks);
    if (m->device == PL_CPU) {
        describe_cpu_ranks(setup);
    } else {
        if (!choose_gpus(setup, st)) return false;
        for (uint32_t r = 0; r < ranks; r++) describe_gpu_rank(setup, r);
    }
    if (!choose_dtype(setup, st) || !choose_codings(setup, st)) return false;
    if (m->device == PL_CUDA) choose_gpu_features(setup);
    return choose_staging(setup, st);
}
