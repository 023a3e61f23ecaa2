/* options.h: what the user asked for. Each field has a row in flag_table.c, which gives its flag, its default
 * and its meaning. A value may come from a --config file, a PLIMSOLL_ variable or a flag, and the later of
 * those wins.
 *     pl_options o = pl_options_defaults(PL_SERVE_COMMAND);
 *     if (pl_options_read(&o, count, words, st)) serve(&o);
 *     pl_options_free(&o); */
#pragma once

#include "common/base/buffer.h"
#include "common/base/log.h"
#include "common/base/status.h"
#include "common/model/codings.h"
#include "common/step/batch.h"
#include "common/tensor/dtype.h"
#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/options/command_table.h"
#include "coordinator/sampling/params.h"

typedef enum { PL_DEVICE_AUTO, PL_DEVICE_CPU, PL_DEVICE_CUDA } pl_device_choice;

#define PL_MAX_NAMES 16

typedef struct {
    bool given;
    int64_t value; /* the default, unless it was given */
} pl_optional_int;

typedef struct {
    bool value, given;
} pl_optional_switch;

typedef struct {
    uint32_t count;
    size_t values[PL_MAX_RANKS];
} pl_rank_list;

typedef struct {
    uint32_t count;
    const char *values[PL_MAX_NAMES];
} pl_name_list;

/* Where a flag cannot be 0, a 0 or an empty list means that it was left open for the planner to choose. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): few exist, so the fields go by meaning. */
typedef struct {
    pl_cli_command command;
    const char *model, *revision, *download_dir, *tokenizer, *chat_template, *config;
    pl_log_level log_level;
    pl_log_format log_format;
    bool uses_generation_config;
    const char *tool_call_parser, *reasoning_parser, *chat_template_kwargs;
    bool trust_remote_code, chunked_prefill, auto_tool_choice;
    bool help, json;

    pl_device_choice device;
    uint32_t ranks, threads;
    pl_rank_list device_ids;
    const char *gpus, *worker_dir;
    uint32_t startup_seconds, step_seconds, stopped_seconds;
    const char *gpu_kernels;
    pl_optional_switch custom_all_reduce, dependent_launch;
    bool enforce_eager, disable_custom_all_reduce;
    bool fp8_activations, checks_kernels;

    uint32_t hosts, join_seconds, host_timeout_seconds, max_restarts, forget_restart_seconds;
    pl_optional_int node_rank, master_port;
    const char *master_address, *join_secret, *join_secret_file;
    const char *join_certificate_file, *join_private_key_file, *join_authorities_file;
    bool headless;

    pl_dtype dtype, kv_dtype;
    pl_quantize_mode quantize;
    pl_method_kind quantization;
    pl_rank_list memory;
    double gpu_memory_utilization;
    uint32_t kv_tokens, max_model_len, max_num_seqs, max_num_batched_tokens;
    bool offload;
    size_t staging_bytes;
    uint32_t readers;
    bool loads_via_nccl;
    bool prefix_caching;

    const char *host;
    pl_optional_int http_port, grpc_port, metrics_port; /* -1: off */
    uint32_t max_queued_requests, drain_seconds, idle_seconds;
    size_t max_request_bytes, max_queued_bytes;
    pl_name_list served_names, origins, api_keys;
    const char *api_key_file, *generated_key_file, *certificate_file, *private_key_file, *authorities_file;
    bool log_requests, disable_log_requests, demo, allows_keyless;

    const char *prompt, *prompt_token_ids;
    pl_sampling_params sampling; /* without its stop strings, which are in `stops` */
    pl_name_list stops;

    uint32_t rounds, prompt_tokens, decode_tokens, streams, context_tokens;
    bool profile;

    /* The strings above point into the command line, the environment, or one of these. */
    char *config_strings; /* the values of the --config file */
    pl_buffer secrets;    /* the copies that pl_options_hide_secrets made */
} pl_options;

pl_options pl_options_defaults(pl_cli_command command);

/* Applies the file, the environment and `words`, which follow the command's name. Strings are borrowed from
 * the last two. */
bool pl_options_read(pl_options *o, int count, char **words, pl_status *st);
/* Applies flags alone, as if they were appended to the command line. */
bool pl_options_apply_flags(pl_options *o, int count, char **words, pl_status *st);
/* Copies the keys and the hosts' secret, and overwrites them where they were given, since `ps` shows a
 * command line to every user. */
bool pl_options_hide_secrets(pl_options *o, pl_status *st);
void pl_options_free(pl_options *o);
