/* flag_table.c: one row for each flag. To add a flag, add its field to pl_options and its row here, and run
 * `cmake --build build --target update-docs`. */
#include <pthread.h>

#include "common/base/size.h"
#include "common/wire/message.h"
#include "coordinator/loader/staging.h"
#include "coordinator/options/defaults.h"
#include "coordinator/options/flag.h"
#include "coordinator/options/options.h"
#include "coordinator/options/sampling_flags.h"
#include "coordinator/reply/format.h"

/* The commands that take a flag. `plan` takes all of `serve`'s, so that one command line suits both. */
#define SERVE (PL_SERVE_COMMAND | PL_PLAN_COMMAND)
#define PLAN PL_PLAN_COMMAND
#define RUN PL_RUN_COMMAND
#define BENCH PL_BENCH_COMMAND
#define VERIFY PL_VERIFY_COMMAND
#define DOCTOR PL_DOCTOR_COMMAND
#define JOIN PL_JOIN_COMMAND
#define RUNS_MODEL (SERVE | RUN | BENCH)
#define LOADS_MODEL (RUNS_MODEL | VERIFY)
#define EVERY_COMMAND (LOADS_MODEL | DOCTOR | JOIN)

/* A flag's kind and its field. A row whose field has another type than its kind stores does not compile. */
#define MEMBER(field) (((pl_options *)NULL)->field)
/* NOLINTBEGIN(bugprone-macro-parentheses): neither a type nor a member can stand in parentheses. */
#define FIELD(flag_kind, type, field)                                                                        \
    .kind = (flag_kind), .offset = _Generic(MEMBER(field), type: offsetof(pl_options, field)),               \
    .size = sizeof(type)
#define SWITCH(field) FIELD(PL_FLAG_SWITCH, bool, field)
#define OPTIONAL_SWITCH(field) SWITCH(field.value), .given_offset = offsetof(pl_options, field.given)
#define TEXT(field) FIELD(PL_FLAG_TEXT, const char *, field)
#define CHOICE(field) FIELD(PL_FLAG_CHOICE, unsigned, field)
#define BOOL_CHOICE(field) FIELD(PL_FLAG_BOOL_CHOICE, bool, field)
#define COUNT(field) FIELD(PL_FLAG_COUNT, uint32_t, field)
#define OPTIONAL_INT(field)                                                                                  \
    FIELD(PL_FLAG_INTEGER, int64_t, field.value), .given_offset = offsetof(pl_options, field.given)
#define PORT(field)                                                                                          \
    FIELD(PL_FLAG_PORT, int64_t, field.value), .given_offset = offsetof(pl_options, field.given)
#define REAL(field) FIELD(PL_FLAG_REAL, double, field)
#define BYTES(field) FIELD(PL_FLAG_BYTES, size_t, field)
#define BYTES_LIST(field) FIELD(PL_FLAG_BYTES_LIST, pl_rank_list, field)
#define INDEX_LIST(field) FIELD(PL_FLAG_INDEX_LIST, pl_rank_list, field)
#define NAMES(field) FIELD(PL_FLAG_NAMES, pl_name_list, field)
/* NOLINTEND(bugprone-macro-parentheses) */

/* The value of a macro that is a plain numeral, as a string. */
#define QUOTED(numeral) #numeral
#define NUMERAL(macro) QUOTED(macro)

#define MOST_TOKENS 1e9
#define MOST_BYTES 1e18
#define MOST_SECONDS 1e6
#define MOST_SEQUENCES 4096

/* clang-format off */
static const pl_flag_choice generation_configs[] = {
    {.word = "auto", .value = true},
    {.word = "none", .value = false},
    {.word = "vllm", .value = false, .is_alias = true},
    {0}};

static const pl_flag model_flags[] = {
    {.name = "model", .alias = "m", .commands = LOADS_MODEL | JOIN, TEXT(model), .value_name = "MODEL",
     .help = "Name the model by a flag. For `join`, this is the host's own copy of it."},
    {.name = "revision", .commands = LOADS_MODEL | DOCTOR, TEXT(revision), .value_name = "REF",
     .default_rule = "`main`",
     .help = "Download this branch, tag or commit."},
    {.name = "download-dir", .commands = LOADS_MODEL | DOCTOR, TEXT(download_dir), .value_name = "DIR",
     .default_rule = "the Hugging Face cache",
     .help = "Put downloads in this folder."},
    {.name = "tokenizer", .commands = SERVE | RUN | VERIFY, TEXT(tokenizer), .value_name = "MODEL",
     .default_rule = "the model's",
     .help = "Take the tokenizer and the chat template from this folder or model."},
    {.name = "chat-template", .commands = SERVE | RUN | VERIFY, TEXT(chat_template), .value_name = "FILE",
     .default_rule = "the model's",
     .help = "Use this chat template. The file holds Jinja, or JSON with a template under `chat_template`."},
    {.name = "default-chat-template-kwargs", .commands = SERVE | RUN, TEXT(chat_template_kwargs),
     .takes_object = true, .value_name = "JSON",
     .help = "Give every chat's template these variables, unless the request sets them. For example, "
             "`{\"enable_thinking\": false}` switches thinking off."},
    {.name = "reasoning-parser", .commands = SERVE | RUN, TEXT(reasoning_parser),
     .words = pl_reasoning_format_names, .value_name = "NAME", .default_value = "auto",
     .help = "Say how the model marks its reasoning. `auto` goes by its chat template, and `none` leaves "
             "reasoning in the content."},
    {.name = "tool-call-parser", .commands = SERVE, TEXT(tool_call_parser),
     .words = pl_call_format_names, .value_name = "NAME", .default_value = "auto",
     .help = "Say how the model writes tool calls. `auto` goes by its chat template, and `none` refuses "
             "tools."},
    {.name = "generation-config", .commands = SERVE | VERIFY, BOOL_CHOICE(uses_generation_config),
     .choices = generation_configs, .default_value = "auto",
     .help = "Take sampling defaults from the model's `generation_config.json`. `none` leaves them out, and "
             "so does `vllm`."},
};

static const pl_flag_choice devices[] = {
    {.word = "auto", .value = PL_DEVICE_AUTO},
    {.word = "cuda", .value = PL_DEVICE_CUDA},
    {.word = "cpu", .value = PL_DEVICE_CPU},
    {0}};

static const pl_flag device_flags[] = {
    {.name = "device", .commands = RUNS_MODEL | DOCTOR, CHOICE(device), .choices = devices,
     .default_value = "auto",
     .help = "Choose what to run on. `auto` takes GPUs if any are visible, and a GPU that cannot be used is "
             "an error."},
    {.name = "tensor-parallel-size", .alias = "tp", .commands = LOADS_MODEL | DOCTOR, COUNT(ranks),
     .value_name = "N", .least = 1, .most = PL_MAX_RANKS,
     .default_rule = "one for each GPU, or for each NUMA node",
     .help = "Split the model over this many ranks. Any number from 1 to " NUMERAL(PL_MAX_RANKS) " suits any "
             "model."},
    {.name = "device-ids", .commands = RUNS_MODEL | DOCTOR, INDEX_LIST(device_ids),
     .value_name = "ID,...", .least = 0, .most = PL_MAX_RANKS - 1, .default_rule = "the best connected",
     .help = "Name each rank's GPU, among those that are visible. `0,0` shares one, for testing."},
    {.name = "threads", .commands = LOADS_MODEL, COUNT(threads),
     .value_name = "N", .least = 1, .most = PL_MAX_THREADS, .default_rule = "one for each core",
     .help = "Use this many CPU threads over all ranks. The default respects the affinity mask and the "
             "cgroup's quota."},
    {.name = "gpus", .commands = PLAN, TEXT(gpus), .value_name = "LIST", .default_rule = "this machine's",
     .help = "Plan for GPUs that are not here. Write each kind as `[Nx]NAME` or `[Nx]SIZE`, with commas "
             "between them, as in `T4,2xV100-32GB,4GiB`."},
};

static const pl_flag_choice dtypes[] = {
    {.word = "auto", .value = PL_DTYPE_AUTO},
    {.word = "bfloat16", .value = PL_BF16},
    {.word = "bf16", .value = PL_BF16, .is_alias = true},
    {.word = "float16", .value = PL_F16},
    {.word = "fp16", .value = PL_F16, .is_alias = true},
    {.word = "half", .value = PL_F16, .is_alias = true},
    {.word = "float32", .value = PL_F32},
    {.word = "fp32", .value = PL_F32, .is_alias = true},
    {.word = "float", .value = PL_F32, .is_alias = true},
    {0}};
static const pl_flag_choice quantize_modes[] = {
    {.word = "none", .value = PL_KEEP},
    {.word = "int8", .value = PL_TO_INT8},
    {.word = "int4", .value = PL_TO_INT4},
    {.word = "fp8", .value = PL_TO_FP8},
    {0}};
static const pl_flag_choice quantization_methods[] = {
    {.word = "auto", .value = PL_UNQUANTISED},
    {.word = "none", .value = PL_UNQUANTISED, .is_alias = true},
    {.word = "gptq", .value = PL_GPTQ},
    {.word = "gptq_marlin", .value = PL_GPTQ, .is_alias = true},
    {.word = "awq", .value = PL_AWQ},
    {.word = "awq_marlin", .value = PL_AWQ, .is_alias = true},
    {.word = "auto-round", .value = PL_AUTO_ROUND},
    {.word = "inc", .value = PL_AUTO_ROUND, .is_alias = true},
    {.word = "fp8", .value = PL_FP8},
    {.word = "fbgemm_fp8", .value = PL_FP8, .is_alias = true},
    {.word = "mxfp8", .value = PL_MXFP8},
    {.word = "mxfp4", .value = PL_MXFP4},
    {.word = "gpt_oss_mxfp4", .value = PL_MXFP4, .is_alias = true},
    {.word = "modelopt", .value = PL_MODELOPT},
    {.word = "modelopt_fp4", .value = PL_MODELOPT, .is_alias = true},
    {.word = "modelopt_mxfp8", .value = PL_MODELOPT, .is_alias = true},
    {.word = "modelopt_mixed", .value = PL_MODELOPT, .is_alias = true},
    {.word = "compressed-tensors", .value = PL_COMPRESSED_TENSORS},
    {.word = "gguf", .value = PL_GGUF},
    {0}};
static const pl_flag_choice kv_dtypes[] = {
    {.word = "auto", .value = PL_DTYPE_AUTO},
    {.word = "int8", .value = PL_INT8},
    {.word = "fp8", .value = PL_E4M3},
    {.word = "fp8_e4m3", .value = PL_E4M3, .is_alias = true},
    {.word = "fp8_e5m2", .is_alias = true,
     .refusal = "use fp8, which is E4M3: it is twice as precise, and its scales give it the range"},
    {.word = "bfloat16", .value = PL_BF16},
    {.word = "bf16", .value = PL_BF16, .is_alias = true},
    {.word = "float16", .value = PL_F16},
    {.word = "fp16", .value = PL_F16, .is_alias = true},
    {.word = "float32", .value = PL_F32},
    {0}};
static const pl_flag_choice offload_modes[] = {
    {.word = "off", .value = false},
    {.word = "auto", .value = true},
    {0}};
static const pl_flag_choice load_paths[] = {
    {.word = "ring", .value = false},
    {.word = "nccl", .value = true},
    {0}};

static const pl_flag memory_flags[] = {
    {.name = "dtype", .commands = LOADS_MODEL | DOCTOR, CHOICE(dtype), .choices = dtypes, .default_value = "auto",
     .help = "Set the weights' type in memory. `auto` takes one of 16 bits, and `float32` is for the CPU."},
    {.name = "quantize", .commands = LOADS_MODEL | DOCTOR, CHOICE(quantize), .choices = quantize_modes,
     .default_value = "none",
     .help = "Quantise the weights as they load."},
    {.name = "quantization", .alias = "q", .commands = LOADS_MODEL, CHOICE(quantization),
     .choices = quantization_methods, .default_value = "auto",
     .help = "Insist on a checkpoint of this kind, as vLLM's flag does. `_marlin` may follow `gptq` and "
             "`awq`, and `_fp4`, `_mxfp8` or `_mixed` may follow `modelopt`. `fp8` also quantises a checkpoint of 16 bits."},
    {.name = "kv-cache-dtype", .commands = LOADS_MODEL | DOCTOR, CHOICE(kv_dtype), .choices = kv_dtypes,
     .default_value = "auto",
     .help = "Set the KV cache's type. `int8` and `fp8` (or `fp8_e4m3`) nearly halve it, and any other must "
             "be the weights' type. `auto` takes that, or `fp8` if the checkpoint declares such a cache."},
    {.name = "memory", .commands = RUNS_MODEL, BYTES_LIST(memory),
     .value_name = "SIZE,...", .least = 1, .most = MOST_BYTES, .default_rule = "what is free",
     .help = "Set each rank's budget, its reserve included. Give one size for all ranks, or one for each."},
    {.name = "gpu-memory-utilization", .commands = RUNS_MODEL, REAL(gpu_memory_utilization),
     .value_name = "F", .least = 0.001, .most = 1,
     .help = "Set the budget as a fraction of each GPU."},
    {.name = "kv-tokens", .commands = RUNS_MODEL, COUNT(kv_tokens),
     .value_name = "N", .least = 1, .most = MOST_TOKENS, .default_rule = "what the load can use",
     .help = "Give the KV cache room for this many tokens."},
    {.name = "max-model-len", .commands = RUNS_MODEL | DOCTOR, COUNT(max_model_len),
     .value_name = "N", .least = 2, .most = MOST_TOKENS, .takes_auto = true, .default_value = "auto",
     .help = "Limit a prompt and its output together to this many tokens. `auto` takes the model's limit, or "
             "what fits."},
    {.name = "max-num-seqs", .commands = RUNS_MODEL | DOCTOR, COUNT(max_num_seqs),
     .value_name = "N", .least = 1, .most = MOST_SEQUENCES,
     .default_rule = NUMERAL(PL_DEFAULT_LARGE_GPU_MAX_NUM_SEQS) " on large GPUs, "
                     NUMERAL(PL_DEFAULT_GPU_MAX_NUM_SEQS) " on others, "
                     NUMERAL(PL_DEFAULT_CPU_MAX_NUM_SEQS) " on the CPU",
     .help = "Run at most this many sequences in a step."},
    {.name = "max-num-batched-tokens", .commands = RUNS_MODEL | DOCTOR, COUNT(max_num_batched_tokens),
     .value_name = "N", .least = 1, .most = 32768,
     .default_rule = NUMERAL(PL_DEFAULT_LARGE_GPU_MAX_NUM_BATCHED_TOKENS) " on large GPUs, "
                     NUMERAL(PL_DEFAULT_GPU_MAX_NUM_BATCHED_TOKENS) " on others, "
                     NUMERAL(PL_DEFAULT_CPU_MAX_NUM_BATCHED_TOKENS) " on the CPU",
     .help = "Run at most this many tokens in a step."},
    {.name = "offload", .commands = RUNS_MODEL, BOOL_CHOICE(offload), .choices = offload_modes,
     .default_value = "off",
     .help = "Keep on the host what a GPU cannot hold."},
    {.name = "staging", .commands = LOADS_MODEL, BYTES(staging_bytes),
     .value_name = "SIZE", .least = 1, .most = 64.0 * PL_GIB,
     .default_rule = NUMERAL(PL_DEFAULT_STAGING_MIB) " MiB, or less for a small model or host",
     .help = "Stream the weights through a ring of this size."},
    {.name = "max-parallel-loading-workers", .commands = LOADS_MODEL, COUNT(readers),
     .value_name = "N", .least = 1, .most = PL_MAX_READERS, .default_value = NUMERAL(PL_DEFAULT_READERS),
     .help = "Make this many reads of the checkpoint at once, up to " NUMERAL(PL_MAX_READERS) ". Raise it "
             "for a network file system."},
    {.name = "load-via", .commands = LOADS_MODEL, BOOL_CHOICE(loads_via_nccl), .choices = load_paths,
     .default_value = "ring",
     .help = "Choose how weights reach the ranks. With `ring`, every rank reads the staging ring. With "
             "`nccl`, only rank 0 does, and the collectives pass each chunk on."},
    {.name = "enable-prefix-caching", .commands = SERVE | RUN, SWITCH(prefix_caching), .default_value = "on",
     .help = "Reuse the KV of prompts that start alike."},
};

static const pl_flag gpu_flags[] = {
    {.name = "enforce-eager", .commands = RUNS_MODEL, SWITCH(enforce_eager),
     .help = "Launch each kernel by itself, without CUDA graphs."},
    {.name = "fp8-activations", .commands = RUNS_MODEL, SWITCH(fp8_activations), .default_value = "on",
     .help = "Multiply fp8 weights in fp8 in steps of over 16 tokens. This needs compute capability 8.9 "
             "(Ada) or later."},
    {.name = "gpu-kernels", .commands = RUNS_MODEL | DOCTOR, TEXT(gpu_kernels), .value_name = "LIST",
     .default_value = "auto",
     .help = "Choose among the GPU's kernels. `auto` checks and times the candidates on the card, `baseline` "
             "uses none of them, and `likeliest` guesses without a trial. `NAME` forces a candidate and "
             "`no-NAME` forbids it, as in `auto,no-cublaslt`."},
    {.name = "custom-all-reduce", .commands = RUNS_MODEL | DOCTOR, OPTIONAL_SWITCH(custom_all_reduce),
     .default_rule = "where it is faster",
     .help = "Sum small steps through the GPUs' mapped memory instead of NCCL."},
    {.name = "disable-custom-all-reduce", .commands = RUNS_MODEL, SWITCH(disable_custom_all_reduce),
     .help = "Sum every step through NCCL, even if `--custom-all-reduce` is given."},
    {.name = "dependent-launch", .commands = RUNS_MODEL | DOCTOR, OPTIONAL_SWITCH(dependent_launch),
     .default_rule = "where it is faster",
     .help = "Overlap a layer's kernels. This needs compute capability 9.0 (Hopper) or later."},
    {.name = "check-kernels", .commands = RUNS_MODEL, SWITCH(checks_kernels), .default_value = "on",
     .help = "Compare the GPU's baseline kernels with their references at start, and any that are named with "
             "the baseline. Those that `--gpu-kernels auto` tries are always compared."},
};

static const pl_flag serving_flags[] = {
    {.name = "host", .commands = SERVE, TEXT(host), .value_name = "ADDRESS", .default_value = "127.0.0.1",
     .help = "Listen on this address."},
    {.name = "http-port", .alias = "port", .commands = SERVE, PORT(http_port),
     .value_name = "PORT", .least = 0, .most = UINT16_MAX, .default_value = "8000",
     .help = "Serve HTTP on this port. 0 takes any free port, which is logged, and `off` opens none."},
    {.name = "grpc-port", .commands = SERVE, PORT(grpc_port),
     .value_name = "PORT", .least = 0, .most = UINT16_MAX, .default_value = "8001",
     .help = "Serve gRPC on this port. It takes 0 and `off` too."},
    {.name = "metrics-port", .commands = SERVE, PORT(metrics_port),
     .value_name = "PORT", .least = 0, .most = UINT16_MAX, .default_value = "8002",
     .help = "Serve probes and metrics on this port, without TLS. It takes 0 and `off` too."},
    {.name = "served-model-name", .commands = SERVE, NAMES(served_names), .value_name = "NAME ...",
     .default_rule = "MODEL",
     .help = "Let requests call the model by these names."},
    {.name = "max-queued-requests", .commands = SERVE, COUNT(max_queued_requests),
     .value_name = "N", .least = 1, .most = 1e6,
     .default_rule = NUMERAL(PL_DEFAULT_MAX_QUEUED_REQUESTS) ", or less where memory is short",
     .help = "Hold at most this many requests that have been accepted and have not ended."},
    {.name = "max-queued-bytes", .commands = SERVE, BYTES(max_queued_bytes),
     .value_name = "SIZE", .least = PL_MIB, .most = MOST_BYTES,
     .default_rule = NUMERAL(PL_DEFAULT_MAX_QUEUED_MIB) " MiB, or less where memory is short",
     .help = "Let the accepted requests hold this much memory in all."},
    {.name = "max-request-bytes", .commands = SERVE, BYTES(max_request_bytes),
     .value_name = "SIZE", .least = PL_KIB, .most = PL_GIB,
     .default_rule = NUMERAL(PL_DEFAULT_MAX_REQUEST_MIB) " MiB, or less where memory is short",
     .help = "Refuse a request that is larger than this."},
    {.name = "drain-timeout", .commands = SERVE, COUNT(drain_seconds),
     .value_name = "SECONDS", .least = 0, .most = MOST_SECONDS, .default_value = "20",
     .help = "Give open requests this long to end after SIGTERM."},
    {.name = "http-idle-timeout", .commands = SERVE, COUNT(idle_seconds),
     .value_name = "SECONDS", .least = 1, .most = MOST_SECONDS, .default_value = "75",
     .help = "Let a client be silent, or take to send a request, for this long."},
    {.name = "enable-log-requests", .commands = SERVE, SWITCH(log_requests),
     .help = "Log each request's counts and times, but never its text."},
    {.name = "disable-log-requests", .commands = SERVE, SWITCH(disable_log_requests),
     .help = "Log no requests, even if `--enable-log-requests` is given."},
    {.name = "demo", .commands = SERVE, SWITCH(demo),
     .help = "Once ready, stream one answer and show how to call the server."},
};

static const pl_flag access_flags[] = {
    {.name = "api-key", .commands = SERVE, NAMES(api_keys), .value_name = "KEY ...",
     .default_rule = "`VLLM_API_KEY`, if it is set", .guards_access = true, .is_secret = true,
     .help = "Require callers to send one of these keys, as a bearer token or in x-api-key."},
    {.name = "api-key-file", .commands = SERVE, TEXT(api_key_file), .value_name = "FILE",
     .guards_access = true,
     .help = "Read such keys from this file, which has one on each line."},
    {.name = "make-api-key", .commands = SERVE, TEXT(generated_key_file), .value_name = "FILE",
     .guards_access = true,
     .help = "If others could call without a key or a certificate, make a key and keep it in this file."},
    {.name = "allow-keyless", .commands = SERVE, SWITCH(allows_keyless),
     .help = "Let anyone call, and make no key even if `--make-api-key` is given."},
    {.name = "ssl-certfile", .commands = SERVE, TEXT(certificate_file), .value_name = "FILE",
     .guards_access = true,
     .help = "Serve HTTP and gRPC over TLS, with this PEM chain."},
    {.name = "ssl-keyfile", .commands = SERVE, TEXT(private_key_file), .value_name = "FILE",
     .default_rule = "the chain's file",
     .help = "Read the private key of `--ssl-certfile` from this file."},
    {.name = "ssl-ca-certs", .commands = SERVE, TEXT(authorities_file), .value_name = "FILE",
     .guards_access = true,
     .help = "Require a client certificate that one of these authorities signed."},
    {.name = "allowed-origins", .commands = SERVE, NAMES(origins), .value_name = "ORIGIN ...",
     .default_rule = "none",
     .help = "Let web pages from these origins call. `*` allows any."},
};

static const pl_flag cluster_flags[] = {
    {.name = "nnodes", .commands = SERVE, COUNT(hosts),
     .value_name = "N", .least = 1, .most = PL_MAX_RANKS, .default_rule = "1, or the tasks of `srun`",
     .help = "Share the model among this many hosts."},
    {.name = "node-rank", .commands = SERVE | JOIN, OPTIONAL_INT(node_rank),
     .value_name = "N", .least = 0, .most = PL_MAX_RANKS - 1,
     .default_rule = "0, or for `join` any that is free",
     .help = "Give this host's number. Host 0 serves, and the others join it."},
    {.name = "master-addr", .commands = SERVE | JOIN, TEXT(master_address), .value_name = "HOST",
     .default_rule = "every address",
     .help = "Give the first host's name or address. That host then listens for the others only there."},
    {.name = "master-port", .commands = SERVE | JOIN, OPTIONAL_INT(master_port),
     .value_name = "PORT", .least = 0, .most = UINT16_MAX, .default_value = "29501",
     .help = "Give the port on which the others join the first host."},
    {.name = "headless", .commands = SERVE, SWITCH(headless),
     .help = "Mark a host other than the first, as vLLM's flag does. Such hosts never serve in any case."},
    {.name = "join-secret", .commands = SERVE | JOIN, TEXT(join_secret), .value_name = "TEXT",
     .is_secret = true,
     .help = "Give the secret by which the hosts know each other and secure their link. It needs 16 "
             "characters or more."},
    {.name = "join-secret-file", .commands = SERVE | JOIN, TEXT(join_secret_file), .value_name = "FILE",
     .help = "Read the hosts' secret from this file."},
    {.name = "join-certfile", .commands = SERVE | JOIN, TEXT(join_certificate_file), .value_name = "FILE",
     .help = "Make the first host also show this PEM chain to the others."},
    {.name = "join-keyfile", .commands = SERVE | JOIN, TEXT(join_private_key_file), .value_name = "FILE",
     .default_rule = "the chain's file",
     .help = "Read the private key of `--join-certfile` from this file."},
    {.name = "join-ca-certs", .commands = SERVE | JOIN, TEXT(join_authorities_file), .value_name = "FILE",
     .default_rule = "the chain itself",
     .help = "Check the first host's chain against these authorities."},
    {.name = "join-timeout", .commands = SERVE | JOIN, COUNT(join_seconds),
     .value_name = "SECONDS", .least = 1, .most = MOST_SECONDS, .default_value = "600",
     .help = "Let the hosts wait for each other this long."},
    {.name = "host-timeout", .commands = SERVE | JOIN, COUNT(host_timeout_seconds),
     .value_name = "SECONDS", .least = 1, .most = MOST_SECONDS, .default_value = "10",
     .help = "Count a host as lost once it has been silent this long. A host that connects has as long to "
             "prove itself."},
};

static const pl_flag failure_flags[] = {
    {.name = "startup-timeout", .commands = EVERY_COMMAND, COUNT(startup_seconds),
     .value_name = "SECONDS", .least = 1, .most = MOST_SECONDS, .default_value = "300",
     .help = "Let a rank take this long over one stage of its start."},
    {.name = "step-timeout", .commands = RUNS_MODEL, COUNT(step_seconds),
     .value_name = "SECONDS", .least = 1, .most = MOST_SECONDS, .default_value = "600",
     .help = "Let a rank take this long over one step."},
    {.name = "stopped-timeout", .commands = RUNS_MODEL, COUNT(stopped_seconds),
     .value_name = "SECONDS", .least = 2, .most = MOST_SECONDS, .default_value = "3",
     .help = "Let a rank be stopped by a signal, frozen, or held by a debugger for this long."},
    {.name = "max-restarts", .commands = SERVE, COUNT(max_restarts),
     .value_name = "N", .least = 0, .most = 1e9, .default_value = "3",
     .help = "Allow this many recent restarts of ranks that die or stall."},
    {.name = "forget-restart-after", .commands = SERVE, COUNT(forget_restart_seconds),
     .value_name = "SECONDS", .least = 1, .most = MOST_SECONDS, .default_value = "60",
     .help = "Take one restart off the count of recent ones after this long in service."},
};

static const pl_flag prompt_flags[] = {
    {.name = "prompt", .commands = RUN, TEXT(prompt), .value_name = "TEXT",
     .may_be_empty = true, .is_verbatim = true,
     .help = "Complete this text instead of chatting. No chat template is applied."},
    {.name = "prompt-token-ids", .commands = RUN, TEXT(prompt_token_ids), .value_name = "ID,...",
     .help = "Complete these tokens instead of chatting."},
};

/* These rows come from the table of sampling options, when the flags are first used. */
static pl_flag sampling_flags[PL_MAX_SAMPLING_OPTIONS];

static const pl_flag benchmark_flags[] = {
    {.name = "rounds", .commands = BENCH, COUNT(rounds),
     .value_name = "N", .least = 1, .most = 1000, .default_value = "5",
     .help = "Measure this many times, and report the median."},
    {.name = "prompt-tokens", .commands = BENCH, COUNT(prompt_tokens),
     .value_name = "N", .least = 1, .most = MOST_TOKENS, .default_value = "512",
     .help = "Time a prefill of this many tokens. With `--prompt-logprobs`, one that has those is timed too."},
    {.name = "decode-tokens", .commands = BENCH, COUNT(decode_tokens),
     .value_name = "N", .least = 1, .most = MOST_TOKENS, .default_value = "32",
     .help = "Decode this many tokens in a round."},
    {.name = "streams", .commands = BENCH, COUNT(streams),
     .value_name = "N", .least = 1, .most = MOST_SEQUENCES, .default_value = "1",
     .help = "Decode this many sequences at once."},
    {.name = "context-tokens", .commands = BENCH, COUNT(context_tokens),
     .value_name = "N", .least = 1, .most = MOST_TOKENS, .default_value = "16",
     .help = "Give each sequence this many tokens before it decodes."},
    {.name = "profile", .commands = BENCH, SWITCH(profile),
     .help = "Also time each kind of operation, by running steps with the others left out."},
};

static const pl_flag_choice log_levels[] = {
    {.word = "debug", .value = PL_DEBUG},
    {.word = "info", .value = PL_INFO},
    {.word = "warning", .value = PL_WARNING},
    {.word = "error", .value = PL_ERROR},
    {0}};
static const pl_flag_choice log_formats[] = {
    {.word = "text", .value = PL_TEXT_LOG},
    {.word = "json", .value = PL_JSON_LOG},
    {0}};

static const pl_flag general_flags[] = {
    {.name = "json", .commands = PLAN | RUN | BENCH | VERIFY | DOCTOR, SWITCH(json),
     .help = "Print the result as JSON."},
    {.name = "worker-dir", .commands = EVERY_COMMAND, TEXT(worker_dir), .value_name = "DIR",
     .default_rule = "the folder of `plimsoll`",
     .help = "Look for the workers' programs in this folder."},
    {.name = "log-level", .commands = EVERY_COMMAND, CHOICE(log_level), .choices = log_levels,
     .default_value = "info",
     .help = "Log messages of this level and above."},
    {.name = "log-format", .commands = EVERY_COMMAND, CHOICE(log_format), .choices = log_formats,
     .default_value = "text",
     .help = "Log plain lines for people, or a JSON object on each line for collectors."},
    {.name = "config", .commands = EVERY_COMMAND, TEXT(config), .value_name = "FILE",
     .help = "Read options from this YAML file of `key: value` lines."},
    {.name = "help", .alias = "h", .commands = EVERY_COMMAND, SWITCH(help),
     .help = "List the command's options."},
};

static const pl_flag compatibility_flags[] = {
    {.name = "trust-remote-code", .commands = LOADS_MODEL, SWITCH(trust_remote_code),
     .help = "This changes nothing, since a model's code is never run."},
    {.name = "enable-chunked-prefill", .commands = RUNS_MODEL, SWITCH(chunked_prefill), .default_value = "on",
     .help = "Prefill is always chunked, so this cannot be turned off."},
    {.name = "enable-auto-tool-choice", .commands = SERVE, SWITCH(auto_tool_choice), .default_value = "on",
     .help = "A model may always choose to call a tool, so this cannot be turned off."},
};

#define ROWS(array) .flags = (array), .count = PL_COUNT(array)
static pl_flag_section sections[] = {
    {.title = "Model", ROWS(model_flags)},
    {.title = "Devices", ROWS(device_flags)},
    {.title = "Memory", ROWS(memory_flags)},
    {.title = "GPUs", ROWS(gpu_flags)},
    {.title = "Serving", ROWS(serving_flags)},
    {.title = "Keys and TLS", ROWS(access_flags)},
    {.title = "Several hosts", ROWS(cluster_flags)},
    {.title = "Failures", ROWS(failure_flags)},
    {.title = "Prompt", ROWS(prompt_flags)},
    {.title = "Sampling", .flags = sampling_flags},
    {.title = "Benchmark", ROWS(benchmark_flags)},
    {.title = "General", ROWS(general_flags)},
    {.title = "For vLLM's launch scripts", ROWS(compatibility_flags)},
};
/* clang-format on */

static void derive_sampling_flags(void) {
    for (size_t i = 0; i < PL_COUNT(sections); i++)
        if (sections[i].flags == sampling_flags) sections[i].count = pl_sampling_flags_derive(sampling_flags);
}

bool pl_flag_next(pl_flag_walk *w) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, derive_sampling_flags);
    if (w->section && ++w->flag < w->section->flags + w->section->count) return true;
    w->section = w->section ? w->section + 1 : sections;
    if (w->section == sections + PL_COUNT(sections)) return false;
    w->flag = w->section->flags;
    return true;
}
