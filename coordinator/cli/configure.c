/* configure.c: copies the options into each part's settings. */
#include "coordinator/cli/configure.h"

#include "common/choice/candidates.h"
/* `plan` takes a `serve` command line, and answers for that server. */
static bool is_for_server(const pl_options *o) {
    return o->command == PL_SERVE_COMMAND || o->command == PL_PLAN_COMMAND;
}

bool pl_configure_membership(const pl_options *o, pl_membership *membership, pl_status *st) {
    const pl_membership_config config = {.hosts = o->hosts,
                                         .address = o->master_address,
                                         .node_rank = (uint32_t)o->node_rank.value,
                                         .port = (uint16_t)o->master_port.value,
                                         .has_node_rank = o->node_rank.given,
                                         .has_port = o->master_port.given,
                                         .follows_slurm = is_for_server(o) && !o->gpus,
                                         .always_joins = o->command == PL_JOIN_COMMAND,
                                         .never_joins = o->gpus != NULL,
                                         .headless = o->headless,
                                         .has_device_ids = o->device_ids.count > 0};
    return pl_membership_resolve(&config, membership, st);
}

static pl_net_config link_config(const pl_options *o, const pl_membership *membership) {
    return (pl_net_config){.secret = o->join_secret,
                           .secret_file = o->join_secret_file,
                           .certificate_file = o->join_certificate_file,
                           .private_key_file = o->join_private_key_file,
                           .authorities_file = o->join_authorities_file,
                           .version = pl_hosts_version(),
                           .silence_seconds = o->host_timeout_seconds,
                           .hosts = membership->hosts,
                           .listens = !membership->joins};
}

static pl_hardware_config hardware_config(const pl_options *o, const pl_membership *membership) {
    bool verifies = o->command == PL_VERIFY_COMMAND; /* Its ranks keep no weights, so they need no GPU. */
    return (pl_hardware_config){.cpu_only = verifies || o->device == PL_DEVICE_CPU,
                                .needs_gpu = !verifies && o->device == PL_DEVICE_CUDA,
                                .gpus = o->gpus,
                                .hosts = membership->hosts,
                                .worker_dir = o->worker_dir,
                                .startup_seconds = o->startup_seconds};
}

static pl_clients_config clients_config(const pl_options *o) {
    return (pl_clients_config){.max_queued_requests = o->max_queued_requests,
                               .max_queued_bytes = o->max_queued_bytes,
                               .max_request_bytes = o->max_request_bytes,
                               .idle_seconds = o->idle_seconds,
                               .port_is_on = {[PL_MAIN_PORT] = o->http_port.value >= 0,
                                              [PL_METRICS_PORT] = o->metrics_port.value >= 0,
                                              [PL_GRPC_PORT] = o->grpc_port.value >= 0},
                               .tls = o->certificate_file != NULL,
                               .has_other_hosts = o->hosts > 1};
}

/* The switches override the list. Unlike a name there, they do not insist: without peers that can share
 * memory,
 * --custom-all-reduce only warns. */
static bool configure_kernels(const pl_options *o, pl_planner_config *config, pl_status *st) {
    pl_kernel_policy *policy = &config->kernels;
    if (!pl_kernel_policy_read(o->gpu_kernels, policy, st)) return false;
    config->disable_custom_all_reduce =
        o->disable_custom_all_reduce || (o->custom_all_reduce.given && !o->custom_all_reduce.value);
    if (o->custom_all_reduce.given || config->disable_custom_all_reduce)
        pl_kernel_policy_set(policy, PL_CUDA_CUSTOM_ALL_REDUCE, !config->disable_custom_all_reduce);
    if (o->dependent_launch.given)
        pl_kernel_policy_set(policy, PL_CUDA_DEPENDENT_LAUNCH, o->dependent_launch.value);
    return true;
}

static pl_planner_config planner_config(const pl_options *o, const pl_membership *membership) {
    pl_planner_config config = {.model_name = o->model,
                                .hardware = hardware_config(o, membership),
                                .ranks = o->ranks,
                                .threads = o->threads,
                                .device_id_count = o->device_ids.count,
                                .budget_count = o->memory.count,
                                .gpu_memory_utilization = o->gpu_memory_utilization,
                                .dtype = o->dtype,
                                .kv_dtype = o->kv_dtype,
                                .quantize = o->quantize,
                                .quantization = o->quantization,
                                .kv_tokens = o->kv_tokens,
                                .max_model_len = o->max_model_len,
                                .max_num_seqs = o->max_num_seqs,
                                .max_num_batched_tokens = o->max_num_batched_tokens,
                                .offload = o->offload,
                                .staging_bytes = o->staging_bytes,
                                .readers = o->readers,
                                .loads_via_nccl = o->loads_via_nccl,
                                .enforce_eager = o->enforce_eager,
                                .fp8_activations = o->fp8_activations,
                                .assumes_fp8_weights = o->command == PL_DOCTOR_COMMAND && !o->model,
                                .serves_clients = is_for_server(o),
                                .clients = clients_config(o)};
    for (uint32_t r = 0; r < o->device_ids.count; r++)
        config.device_ids[r] = (uint32_t)o->device_ids.values[r];
    for (uint32_t r = 0; r < o->memory.count; r++) config.budget_bytes[r] = o->memory.values[r];
    return config;
}

bool pl_configure_planner(const pl_options *o, pl_planner_config *config, pl_status *st) {
    pl_membership membership;
    if (!pl_configure_membership(o, &membership, st)) return false;
    *config = planner_config(o, &membership);
    return configure_kernels(o, config, st);
}

static bool configure_planner_with_flags(const void *options, int count, char **words,
                                         pl_planner_config *config, pl_status *st) {
    pl_options changed = *(const pl_options *)options;
    return pl_options_apply_flags(&changed, count, words, st) && pl_configure_planner(&changed, config, st);
}

static pl_model_files_config model_config(const pl_options *o) {
    bool only_plans = o->command == PL_PLAN_COMMAND || o->command == PL_DOCTOR_COMMAND;
    /* `run` and `bench` have sampling defaults of their own. `verify` checks what a server would use. */
    bool wants_defaults = is_for_server(o) || o->command == PL_VERIFY_COMMAND;
    return (pl_model_files_config){
        .name = o->model,
        .source = {.revision = o->revision, .download_dir = o->download_dir, .only_plans = only_plans},
        .text = {.tokenizer = o->tokenizer,
                 .chat_template = o->chat_template,
                 .download_dir = o->download_dir,
                 .chat_template_kwargs = o->chat_template_kwargs,
                 .tool_call_parser = o->tool_call_parser,
                 .reasoning_parser = o->reasoning_parser},
        .uses_defaults = wants_defaults && o->uses_generation_config,
        .wants_tokenizer = !only_plans && o->command != PL_BENCH_COMMAND && !o->prompt_token_ids};
}

static bool configure_node(const pl_options *o, pl_node_config *config, pl_status *st) {
    pl_membership membership;
    if (!pl_configure_membership(o, &membership, st)) return false;
    *config = (pl_node_config){.model = model_config(o),
                               .planner = planner_config(o, &membership),
                               .flag_parser = {.parse = configure_planner_with_flags, .context = o},
                               .logs_plan = o->command == PL_SERVE_COMMAND,
                               .membership = membership,
                               .link = link_config(o, &membership),
                               .join_seconds = o->join_seconds,
                               .step_seconds = o->step_seconds,
                               .stopped_seconds = o->stopped_seconds,
                               .checks = o->checks_kernels ? PL_CHECK_IN_USE : PL_CHECK_NOTHING,
                               /* A benchmark repeats its prompts, and must compute them each time. */
                               .prefix_caching = o->prefix_caching && o->command != PL_BENCH_COMMAND,
                               .log_requests = o->log_requests && !o->disable_log_requests,
                               .restarts_ranks = o->command == PL_SERVE_COMMAND};
    if (o->command == PL_DOCTOR_COMMAND) {
        config->checks = PL_CHECK_EVERYTHING;
        config->stopped_seconds = 0; /* `doctor` has no flag to raise this for a debugger. */
    }
    return configure_kernels(o, &config->planner, st);
}

pl_node *pl_create_configured_node(const pl_options *o, pl_status *st) {
    pl_node_config config;
    return configure_node(o, &config, st) ? pl_node_create(&config, st) : NULL;
}

pl_api_config pl_configure_api(const pl_options *o) {
    bool named = o->served_names.count > 0;
    return (pl_api_config){.host = o->host,
                           .ports = {[PL_MAIN_PORT] = (int32_t)o->http_port.value,
                                     [PL_METRICS_PORT] = (int32_t)o->metrics_port.value,
                                     [PL_GRPC_PORT] = (int32_t)o->grpc_port.value},
                           .port_is_given = {[PL_MAIN_PORT] = o->http_port.given,
                                             [PL_METRICS_PORT] = o->metrics_port.given,
                                             [PL_GRPC_PORT] = o->grpc_port.given},
                           .model_names = named ? o->served_names.values : &o->model,
                           .model_name_count = named ? o->served_names.count : 1,
                           .origins = o->origins.values,
                           .origin_count = o->origins.count,
                           .clients = clients_config(o),
                           .access = {.keys = o->api_keys.values,
                                      .key_count = o->api_keys.count,
                                      .key_file = o->api_key_file,
                                      .certificate_file = o->certificate_file,
                                      .private_key_file = o->private_key_file,
                                      .authorities_file = o->authorities_file},
                           .allows_keyless = o->allows_keyless,
                           .calls_itself = o->demo,
                           .hypothetical = o->gpus != NULL};
}

bool pl_configure_serve(const pl_options *o, pl_serve_config *config, pl_status *st) {
    *config = (pl_serve_config){.api = pl_configure_api(o),
                                .generated_key_file = o->generated_key_file,
                                .drain_seconds = o->drain_seconds,
                                .max_restarts = o->max_restarts,
                                .forget_restart_seconds = o->forget_restart_seconds};
    return configure_node(o, &config->node, st);
}

bool pl_configure_join(const pl_options *o, pl_join_config *config, pl_status *st) {
    pl_membership membership;
    if (!pl_configure_membership(o, &membership, st)) return false;
    *config = (pl_join_config){.membership = membership,
                               .link = link_config(o, &membership),
                               .hardware = hardware_config(o, &membership),
                               .model = o->model,
                               .join_seconds = o->join_seconds};
    return true;
}

pl_benchmark_config pl_configure_benchmark(const pl_options *o) {
    return (pl_benchmark_config){.rounds = o->rounds,
                                 .prompt_tokens = o->prompt_tokens,
                                 .streams = o->streams,
                                 .context_tokens = o->context_tokens,
                                 .decode_tokens = o->decode_tokens,
                                 .times_scoring = o->sampling.has_prompt_logprobs,
                                 .prompt_logprobs = o->sampling.prompt_logprobs,
                                 .profiles = o->profile};
}
