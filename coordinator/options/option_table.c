#include "coordinator/options/option_table.h"

#include <ctype.h>
#include <string.h>

#include "common/base/size.h"
#include "common/tensor/dtype.h"
#include "common/wire/message.h"
#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/loader/staging.h"
#include "coordinator/text/tool_calls.h"

/* So that `plan` takes a `serve` command line as it is. */
#define SERVE (PL_SERVE_COMMAND | PL_PLAN_COMMAND)
#define RUN PL_RUN_COMMAND
#define BENCH PL_BENCH_COMMAND
#define ALL (SERVE | RUN | BENCH) /* that run the model */
#define VERIFY PL_VERIFY_COMMAND
#define LOAD (ALL | VERIFY)
#define DOCTOR PL_DOCTOR_COMMAND
#define JOIN PL_JOIN_COMMAND
#define EVERY (LOAD | DOCTOR | JOIN)
#define FIELD(kind, field) kind, offsetof(pl_options, field)
#define RANGE(from, to) .least = (from), .most = (to)
#define MOST_TOKENS 1e9
#define MOST_BYTES 1e18
#define MOST_SECONDS 1e6

static const pl_option_choice devices[] = {
    {"auto", PL_DEVICE_AUTO}, {"cuda", PL_DEVICE_CUDA}, {"cpu", PL_DEVICE_CPU}, {0}};
static const pl_option_choice dtypes[] = {
    {"auto", PL_DTYPE_AUTO}, {"bfloat16", PL_BF16}, {"bf16", PL_BF16}, {"float16", PL_F16}, {"fp16", PL_F16},
    {"half", PL_F16},        {"float32", PL_F32},   {"fp32", PL_F32},  {"float", PL_F32},   {0}};
static const pl_option_choice kv_dtypes[] = {{"auto", PL_DTYPE_AUTO}, {"int8", PL_INT8}, {0}};
static const pl_option_choice quantize_modes[] = {
    {"none", PL_KEEP}, {"int8", PL_TO_INT8}, {"int4", PL_TO_INT4}, {"fp8", PL_TO_FP8}, {0}};
static const pl_option_choice methods[] = {{"auto", PL_UNQUANTISED},
                                           {"none", PL_UNQUANTISED},
                                           {"gptq", PL_GPTQ},
                                           {"gptq_marlin", PL_GPTQ},
                                           {"awq", PL_AWQ},
                                           {"awq_marlin", PL_AWQ},
                                           {"fp8", PL_FP8},
                                           {"fbgemm_fp8", PL_FP8},
                                           {"compressed-tensors", PL_COMPRESSED_TENSORS},
                                           {"gguf", PL_GGUF},
                                           {0}};
static const pl_option_choice load_paths[] = {{"ring", false}, {"nccl", true}, {0}};
static const pl_option_choice offloads[] = {{"off", false}, {"auto", true}, {0}};
static const pl_option_choice advices[] = {{"auto", true}, {"none", false}, {"vllm", false}, {0}};
static const pl_option_choice tool_formats[] = {
    {"auto", PL_NO_TOOLS}, {"hermes", PL_HERMES_TOOLS}, {"llama3_json", PL_LLAMA3_TOOLS}, {0}};
static const pl_option_choice log_formats[] = {{"text", PL_TEXT_LOG}, {"json", PL_JSON_LOG}, {0}};
static const pl_option_choice log_levels[] = {
    {"debug", PL_DEBUG}, {"info", PL_INFO}, {"warning", PL_WARNING}, {"error", PL_ERROR}, {0}};

/* clang-format off */
const pl_option pl_option_table[] = {
    {"model", "m", LOAD | JOIN, FIELD(PL_TEXT, model), "MODEL", .help = "another way to give MODEL; for join, this host's copy of it"},
    {"revision", NULL, LOAD, FIELD(PL_TEXT, revision), "REF", .help = "the branch, tag or commit to download (main)"},
    {"download-dir", NULL, LOAD, FIELD(PL_TEXT, download_dir), "DIR", .help = "where downloads go (the Hugging Face cache)"},
    {"tokenizer", NULL, SERVE | RUN | VERIFY, FIELD(PL_TEXT, tokenizer), "MODEL", .help = "take the tokenizer and the chat template from another model"},
    {"chat-template", NULL, SERVE | RUN | VERIFY, FIELD(PL_TEXT, chat_template), "FILE", .help = "a Jinja template, or a JSON file with one, to use instead of the model's"},
    {"tool-call-parser", NULL, SERVE, FIELD(PL_CHOICE, tool_format), .help = "how the model writes tool calls (auto: as its template says)", .choices = tool_formats},
    {"generation-config", NULL, SERVE | VERIFY, FIELD(PL_BOOL_CHOICE, uses_generation_config), .help = "take sampling defaults from generation_config.json (auto)", .choices = advices},

    {"device", NULL, ALL | DOCTOR, FIELD(PL_CHOICE, device), .help = "what to run on (auto: GPUs if any are visible)", .choices = devices},
    {"tensor-parallel-size", "tp", LOAD | DOCTOR, FIELD(PL_NUMBER, ranks), "N", "ranks (one for each GPU, or for each NUMA node)", RANGE(1, PL_MAX_RANKS)},
    {"device-ids", NULL, ALL | DOCTOR, FIELD(PL_INDEX_LIST, device_ids), "ID,...", "each rank's GPU, among those visible", RANGE(0, PL_MAX_RANKS - 1)},
    {"threads", NULL, LOAD, FIELD(PL_NUMBER, threads), "N", "CPU threads over all ranks (one for each core)", RANGE(1, PL_MAX_THREADS)},
    {"gpus", NULL, PL_PLAN_COMMAND, FIELD(PL_TEXT, gpus), "LIST", .help = "plan for GPUs that are not here: T4, 2xV100-32GB, 4GiB"},

    {"dtype", NULL, LOAD, FIELD(PL_CHOICE, dtype), .help = "the weights' type in memory (auto: 16 bits)", .choices = dtypes},
    {"quantize", NULL, LOAD, FIELD(PL_CHOICE, quantize), .help = "quantise the weights as they load (none)", .choices = quantize_modes},
    {"quantization", "q", LOAD, FIELD(PL_CHOICE, quantization), .help = "insist on a checkpoint of this kind (auto)", .choices = methods},
    {"kv-cache-dtype", NULL, ALL, FIELD(PL_CHOICE, kv_dtype), .help = "the KV cache's type (auto: the weights')", .choices = kv_dtypes},
    {"memory", NULL, ALL, FIELD(PL_BYTES_LIST, memory), "SIZE,...", "the budget of each rank, its reserve included (what is free)", RANGE(1, MOST_BYTES)},
    {"gpu-memory-utilization", NULL, ALL, FIELD(PL_REAL, gpu_memory_utilization), "F", "the budget as a fraction of each GPU", RANGE(0.001, 1)},
    {"kv-tokens", NULL, ALL, FIELD(PL_NUMBER, kv_tokens), "N", "tokens in the KV cache (what the load can use)", RANGE(1, MOST_TOKENS)},
    {"max-model-len", NULL, ALL, FIELD(PL_NUMBER, max_model_len), "N", "the longest prompt plus output (the model's, or what fits)", RANGE(2, MOST_TOKENS)},
    {"max-num-seqs", NULL, ALL, FIELD(PL_NUMBER, max_num_seqs), "N", "sequences in a step (256 on GPUs, 32 on the CPU)", RANGE(1, 4096)},
    {"max-num-batched-tokens", NULL, ALL, FIELD(PL_NUMBER, max_num_batched_tokens), "N", "tokens in a step (2048 on GPUs, 512 on the CPU)", RANGE(1, 32768)},
    {"offload", NULL, ALL, FIELD(PL_BOOL_CHOICE, offload), .help = "keep on the host what a GPU cannot hold (off)", .choices = offloads},
    {"staging", NULL, LOAD, FIELD(PL_BYTES, staging_bytes), "SIZE", "the ring that weights stream through (256MiB at most)", RANGE(1, 64.0 * PL_GIB)},
    {"max-parallel-loading-workers", NULL, LOAD, FIELD(PL_NUMBER, readers), "N", "reads of the checkpoint at once (8)", RANGE(1, PL_MAX_READERS)},
    {"load-via", NULL, LOAD, FIELD(PL_BOOL_CHOICE, loads_via_nccl), .help = "every rank reads the ring, or rank 0 passes it on (ring)", .choices = load_paths},
    {"enable-prefix-caching", NULL, SERVE | RUN, FIELD(PL_SWITCH, prefix_caching), .help = "reuse the KV of prompts that start alike (on)"},

    {"enforce-eager", NULL, ALL, FIELD(PL_SWITCH, enforce_eager), .help = "launch each kernel by itself, without CUDA graphs"},
    {"fp8-activations", NULL, ALL, FIELD(PL_SWITCH, fp8_activations), .help = "multiply fp8 weights in fp8 in long prompts, from Ada on (on)"},
    {"custom-all-reduce", NULL, ALL | DOCTOR, FIELD(PL_SWITCH, custom_all_reduce), .help = "sum small steps through the GPUs' mapped memory, not NCCL"},
    {"disable-custom-all-reduce", NULL, ALL, FIELD(PL_SWITCH, disable_custom_all_reduce), .help = "do not (the default)"},
    {"dependent-launch", NULL, ALL | DOCTOR, FIELD(PL_SWITCH, dependent_launch), .help = "overlap a layer's kernels, from Hopper on"},
    {"check-kernels", NULL, ALL, FIELD(PL_SWITCH, checks_kernels), .help = "hold a GPU's kernels to their references at start (on)"},

    {"host", NULL, SERVE, FIELD(PL_TEXT, host), "ADDRESS", .help = "where to listen (127.0.0.1)"},
    {"http-port", "port", SERVE, FIELD(PL_PORT, http_port), "PORT", "0 takes any that is free, and off none (8000)", RANGE(0, 65535)},
    {"grpc-port", NULL, SERVE, FIELD(PL_PORT, grpc_port), "PORT", "likewise (8001)", RANGE(0, 65535)},
    {"metrics-port", NULL, SERVE, FIELD(PL_PORT, metrics_port), "PORT", "likewise, for probes and metrics without TLS (8002)", RANGE(0, 65535)},
    {"api-key", NULL, SERVE, FIELD(PL_NAMES, api_keys), "KEY ...", .help = "callers must send one of these as a bearer token", .guards = true, .secret = true},
    {"api-key-file", NULL, SERVE, FIELD(PL_TEXT, api_key_file), "FILE", .help = "or one of these, a key on each line", .guards = true},
    {"make-api-key", NULL, SERVE, FIELD(PL_TEXT, made_key_file), "FILE", .help = "if others could call without a key, make one and keep it in this file", .guards = true},
    {"allow-keyless", NULL, SERVE, FIELD(PL_SWITCH, allows_keyless), .help = "make no key after all, and let anyone call"},
    {"ssl-certfile", NULL, SERVE, FIELD(PL_TEXT, certificate_file), "FILE", .help = "serve HTTP and gRPC over TLS, with this PEM chain", .guards = true},
    {"ssl-keyfile", NULL, SERVE, FIELD(PL_TEXT, private_key_file), "FILE", .help = "its private key (in the same file)"},
    {"ssl-ca-certs", NULL, SERVE, FIELD(PL_TEXT, authorities_file), "FILE", .help = "callers need a certificate that one of these signed", .guards = true},
    {"allowed-origins", NULL, SERVE, FIELD(PL_NAMES, origins), "ORIGIN ...", .help = "web pages that may call, or * (none)"},
    {"served-model-name", NULL, SERVE, FIELD(PL_NAMES, served_names), "NAME ...", .help = "what requests may call the model (MODEL)"},
    {"max-queued-requests", NULL, SERVE, FIELD(PL_NUMBER, max_queued_requests), "N", "requests accepted and not ended (1024 at most)", RANGE(1, 1e6)},
    {"max-queued-bytes", NULL, SERVE, FIELD(PL_BYTES, max_queued_bytes), "SIZE", "the memory that those may hold (64MiB at most)", RANGE(PL_MIB, MOST_BYTES)},
    {"max-request-bytes", NULL, SERVE, FIELD(PL_BYTES, max_request_bytes), "SIZE", "the largest request (4MiB at most)", RANGE(PL_KIB, PL_GIB)},
    {"drain-timeout", NULL, SERVE, FIELD(PL_NUMBER, drain_seconds), "SECONDS", "how long open requests get after SIGTERM (20)", RANGE(0, MOST_SECONDS)},
    {"http-idle-timeout", NULL, SERVE, FIELD(PL_NUMBER, idle_seconds), "SECONDS", "how long a client may be silent, or send a request (75)", RANGE(1, MOST_SECONDS)},
    {"enable-log-requests", NULL, SERVE, FIELD(PL_SWITCH, log_requests), .help = "log each request's counts and times, never its text"},
    {"disable-log-requests", NULL, SERVE, FIELD(PL_SWITCH, disable_log_requests), .help = "do not (the default)"},
    {"demo", NULL, SERVE, FIELD(PL_SWITCH, demo), .help = "once ready, stream one answer and show how to call the server"},

    {"nnodes", NULL, SERVE, FIELD(PL_NUMBER, hosts), "N", "hosts that share the model (1, or srun's tasks)", RANGE(1, PL_MAX_RANKS)},
    {"node-rank", NULL, SERVE | JOIN, FIELD(PL_WHOLE, node_rank), "N", "this host's number: 0 serves, and the others join it", RANGE(0, PL_MAX_RANKS - 1)},
    {"master-addr", NULL, SERVE | JOIN, FIELD(PL_TEXT, master_address), "HOST", .help = "the first host's name or address"},
    {"master-port", NULL, SERVE | JOIN, FIELD(PL_WHOLE, master_port), "PORT", "where the others join it (29501)", RANGE(0, 65535)},
    {"headless", NULL, SERVE, FIELD(PL_SWITCH, headless), .help = "always so on hosts other than the first"},
    {"join-secret", NULL, SERVE | JOIN, FIELD(PL_TEXT, join_secret), "TEXT", .help = "what the hosts know each other by; 16 characters or more", .secret = true},
    {"join-secret-file", NULL, SERVE | JOIN, FIELD(PL_TEXT, join_secret_file), "FILE", .help = "or a file that holds it"},
    {"join-certfile", NULL, SERVE | JOIN, FIELD(PL_TEXT, join_certificate_file), "FILE", .help = "the first host also shows this PEM chain"},
    {"join-keyfile", NULL, SERVE | JOIN, FIELD(PL_TEXT, join_private_key_file), "FILE", .help = "its private key (in the same file)"},
    {"join-ca-certs", NULL, SERVE | JOIN, FIELD(PL_TEXT, join_authorities_file), "FILE", .help = "what the others check it against (the chain itself)"},
    {"join-timeout", NULL, SERVE | JOIN, FIELD(PL_NUMBER, join_seconds), "SECONDS", "how long the hosts wait for each other (600)", RANGE(1, MOST_SECONDS)},
    {"host-timeout", NULL, SERVE | JOIN, FIELD(PL_NUMBER, host_timeout_seconds), "SECONDS", "how long a host may be silent before it is lost (10)", RANGE(1, MOST_SECONDS)},
    {"max-restarts", NULL, SERVE, FIELD(PL_NUMBER, max_restarts), "N", "how many recent restarts of ranks that die or stall are allowed (3)", RANGE(0, 1e9)},
    {"forget-restart-after", NULL, SERVE, FIELD(PL_NUMBER, forget_restart_seconds), "SECONDS", "the time in service that takes one restart off that count (60)", RANGE(1, MOST_SECONDS)},

    {"prompt", NULL, RUN, FIELD(PL_TEXT, prompt), "TEXT", .help = "complete this text, instead of chatting"},
    {"prompt-token-ids", NULL, RUN, FIELD(PL_TEXT, prompt_token_ids), "ID,...", .help = "or these tokens"},
    {"max-tokens", NULL, RUN, FIELD(PL_WHOLE, max_tokens), "N", "the most to generate (until the context is full)", RANGE(0, MOST_TOKENS)},
    {"temperature", NULL, RUN, FIELD(PL_REAL, temperature), "T", "0 takes the likeliest token (0)", RANGE(0, 1000)},
    {"top-k", NULL, RUN, FIELD(PL_WHOLE, top_k), "N", "sample among this many tokens (all)", RANGE(-1, MOST_TOKENS)},
    {"top-p", NULL, RUN, FIELD(PL_REAL, top_p), "P", "sample within this much probability (1)", RANGE(0, 1)},
    {"seed", NULL, RUN, FIELD(PL_WHOLE, seed), "N", "makes sampling repeatable", RANGE(-0x1p63, 0x1p63)},
    {"stop", NULL, RUN, FIELD(PL_NAMES, stops), "TEXT ...", .help = "end the output before any of these"},
    {"include-stop-str-in-output", NULL, RUN, FIELD(PL_SWITCH, include_stop_str_in_output), .help = "end it after the stop string instead"},
    {"truncate-prompt-tokens", NULL, RUN, FIELD(PL_WHOLE, truncate_prompt_tokens), "N", "keep the prompt's last N tokens; -1: as many as fit", RANGE(-1, MOST_TOKENS)},
    {"ignore-eos", NULL, RUN, FIELD(PL_SWITCH, ignore_eos), .help = "go on past the model's end tokens"},
    {"logprobs", NULL, RUN, FIELD(PL_WHOLE, logprobs), "N", "with --json, output logprobs with N alternatives", RANGE(0, PL_MAX_LOGPROBS)},
    {"prompt-logprobs", NULL, RUN | BENCH, FIELD(PL_WHOLE, prompt_logprobs), "N", "the same for the prompt; bench times a prefill with them too", RANGE(0, PL_MAX_LOGPROBS)},

    {"rounds", NULL, BENCH, FIELD(PL_NUMBER, rounds), "N", "measurements, of which the median counts (5)", RANGE(1, 1000)},
    {"prompt-tokens", NULL, BENCH, FIELD(PL_NUMBER, prompt_tokens), "N", "the length of the prefill (512)", RANGE(1, MOST_TOKENS)},
    {"decode-tokens", NULL, BENCH, FIELD(PL_NUMBER, decode_tokens), "N", "tokens to decode in a round (32)", RANGE(1, MOST_TOKENS)},
    {"streams", NULL, BENCH, FIELD(PL_NUMBER, streams), "N", "sequences that decode at once (1)", RANGE(1, 4096)},
    {"context-tokens", NULL, BENCH, FIELD(PL_NUMBER, context_tokens), "N", "the length of each before it decodes (16)", RANGE(1, MOST_TOKENS)},
    {"profile", NULL, BENCH, FIELD(PL_SWITCH, profile), .help = "also time each kind of operation"},

    {"json", NULL, PL_PLAN_COMMAND | RUN | BENCH | VERIFY | DOCTOR, FIELD(PL_SWITCH, json), .help = "print the result as JSON"},
    {"startup-timeout", NULL, EVERY, FIELD(PL_NUMBER, startup_seconds), "SECONDS", "how long a rank may take over a stage of its start (300)", RANGE(1, MOST_SECONDS)},
    {"step-timeout", NULL, ALL, FIELD(PL_NUMBER, step_seconds), "SECONDS", "and over one step (600)", RANGE(1, MOST_SECONDS)},
    {"stopped-timeout", NULL, ALL, FIELD(PL_NUMBER, stopped_seconds), "SECONDS", "how long a rank may be stopped, frozen or held by a debugger (3)", RANGE(2, MOST_SECONDS)},
    {"worker-dir", NULL, EVERY, FIELD(PL_TEXT, worker_dir), "DIR", .help = "where the workers' programs are (beside this one)"},
    {"log-level", NULL, EVERY, FIELD(PL_CHOICE, log_level), .help = "the least that is logged (info)", .choices = log_levels},
    {"log-format", NULL, EVERY, FIELD(PL_CHOICE, log_format), .help = "lines for people, or an object on each (text)", .choices = log_formats},
    {"config", NULL, EVERY, FIELD(PL_TEXT, config), "FILE", .help = "read options from `key: value` lines"},
    {"trust-remote-code", NULL, LOAD, FIELD(PL_SWITCH, trust_remote_code), .help = "changes nothing: a model's code is never run"},
    {"enable-chunked-prefill", NULL, ALL, FIELD(PL_SWITCH, chunked_prefill), .help = "always on"},
    {"enable-auto-tool-choice", NULL, SERVE, FIELD(PL_SWITCH, auto_tool_choice), .help = "always on"},
    {"help", "h", EVERY, FIELD(PL_SWITCH, help), .help = "show this"},
};
/* clang-format on */
const size_t pl_option_count = PL_COUNT(pl_option_table);

pl_options pl_options_defaults(pl_cli_command command) {
    return (pl_options){.command = command,
                        .log_level = PL_INFO,
                        .startup_seconds = 300,
                        .step_seconds = 600,
                        .stopped_seconds = 3,
                        .join_seconds = 600,
                        .host_timeout_seconds = 10,
                        .max_restarts = 3,
                        .forget_restart_seconds = 60,
                        .prefix_caching = true,
                        .fp8_activations = true,
                        .checks_kernels = true,
                        .host = "127.0.0.1",
                        .uses_generation_config = true,
                        .http_port.value = 8000,
                        .grpc_port.value = 8001,
                        .metrics_port.value = 8002,
                        .master_port.value = 29501,
                        .chunked_prefill = true,
                        .auto_tool_choice = true,
                        .idle_seconds = 75,
                        .drain_seconds = 20,
                        .top_p = 1,
                        .rounds = 5,
                        .prompt_tokens = 512,
                        .decode_tokens = 32,
                        .streams = 1,
                        .context_tokens = 16};
}

static char folded(char c) {
    return (char)(c == '_' ? '-' : tolower((unsigned char)c));
}

static bool is_named(const char *own, const char *name, size_t length) {
    if (!own || strlen(own) != length) return false;
    for (size_t i = 0; i < length; i++)
        if (own[i] != folded(name[i])) return false;
    return true;
}

const pl_option *pl_option_find(const char *name, size_t length) {
    for (const pl_option *option = pl_option_table; option < pl_option_table + pl_option_count; option++)
        if (is_named(option->name, name, length) || is_named(option->alias, name, length)) return option;
    size_t stem = PL_MIN(length, strcspn(name, ".")); /* vLLM sets a member as --compilation-config.level */
    for (const pl_option *option = pl_foreign_options; option < pl_foreign_options + pl_foreign_option_count;
         option++)
        if (is_named(option->name, name, stem) || is_named(option->alias, name, stem)) return option;
    return NULL;
}

static size_t edit_distance(const char *own, const char *name, size_t length) {
    size_t row[64], own_length = strlen(own);
    PL_ASSERT(own_length < PL_COUNT(row));
    for (size_t j = 0; j <= own_length; j++) row[j] = j;
    for (size_t i = 0; i < length; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= own_length; j++) {
            size_t replaced = diagonal + (own[j - 1] != folded(name[i]));
            diagonal = row[j];
            row[j] = PL_MIN(replaced, PL_MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[own_length];
}

const pl_option *pl_option_nearest(const char *name, size_t length) {
    const pl_option *nearest = NULL;
    size_t least = length / 3 + 1;
    for (const pl_option *option = pl_option_table; option < pl_option_table + pl_option_count; option++) {
        size_t distance = edit_distance(option->name, name, length);
        if (distance >= least) continue;
        nearest = option;
        least = distance;
    }
    return nearest;
}

const pl_option *pl_option_secret_at(const char *text) {
    for (const pl_option *option = pl_option_table; option < pl_option_table + pl_option_count; option++)
        if (option->secret && is_named(option->name, text, strnlen(text, strlen(option->name))))
            return option;
    return NULL;
}

bool pl_option_fail_empty(const char *spelling, pl_status *st) {
    return pl_fail(st, PL_INVALID,
                   "%s is empty, which would leave the server unguarded; give it a value, or leave it out",
                   spelling);
}

bool pl_option_fail_unknown(const char *name, size_t length, const char *spelling, const pl_option *previous,
                            pl_status *st) {
    const pl_option *nearest = pl_option_nearest(name, length), *secret = pl_option_secret_at(name);
    if (secret && nearest && !nearest->secret)
        return pl_fail(st, PL_INVALID, "a name that starts with %s is not an option; did you mean --%s?",
                       secret->name, nearest->name);
    if (secret)
        return pl_fail(
            st, PL_INVALID,
            "a name that starts with %s is not an option; write --%s=VALUE, or `%s: VALUE` in a file",
            secret->name, secret->name, secret->name);
    if (previous && previous->secret && !nearest)
        return pl_fail(
            st, PL_INVALID,
            "what follows the value of --%s is not an option; if it is a key, put it in --api-key-file",
            previous->name);
    /* A flag and its value may have been quoted as one word. */
    int shown = (int)strcspn(spelling, " ");
    if (spelling[shown] && spelling[0] == '-')
        return pl_fail(st, PL_INVALID, "%.*s and what follows it came as one word; give them as two", shown,
                       spelling);
    if (nearest)
        return pl_fail(st, PL_INVALID, "%s is not an option; did you mean --%s?", spelling, nearest->name);
    return pl_fail(st, PL_INVALID, "%s is not an option; --help lists them", spelling);
}
