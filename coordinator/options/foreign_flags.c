/* foreign_flags.c: other servers' flags, which set nothing here. A command line for one of those servers
 * works if it asks for what Plimsoll does anyway. Otherwise the error says what to do instead. */
#include "coordinator/options/command_table.h"
#include "coordinator/options/flag.h"

#define VALUE .commands = PL_SERVE_COMMAND | PL_PLAN_COMMAND, .kind = PL_FLAG_TEXT
#define SWITCH .commands = PL_SERVE_COMMAND | PL_PLAN_COMMAND, .kind = PL_FLAG_SWITCH

#define NO_COMPILATION "nothing is compiled at start, and graphs choose their own sizes; leave it out"
#define EDIT_CONFIG "edit a copy of the model's config.json"
#define TEXT_ONLY "only text is taken and generated; leave it out"
#define NO_LORA "merge the adapter into the weights, and serve those"
#define NO_SPECULATION "there is no speculative decoding; leave it out"
#define NO_GUIDED_DECODING "there is no guided decoding; leave it out"
#define NO_REASONING_PARSER "a model's reasoning stays in its content; leave it out"
#define USE_PROXY "put a reverse proxy in front for that"

/* clang-format off */
static const pl_flag flags[] = {
    /* vLLM */
    {.name = "pipeline-parallel-size", .alias = "pp", VALUE, .harmless = "1",
     .remedy = "any number of GPUs works with --tp"},
    {.name = "data-parallel-size", .alias = "dp", VALUE, .harmless = "1",
     .remedy = "start a server for each copy, with its own CUDA_VISIBLE_DEVICES"},
    {.name = "enable-expert-parallel", .alias = "ep", SWITCH, .harmless = "off",
     .remedy = "every rank has a slice of every expert; leave it out"},
    {.name = "distributed-executor-backend", VALUE, .harmless = "mp uni",
     .remedy = "Plimsoll starts its own ranks; for several hosts, give --nnodes"},
    {.name = "api-server-count", VALUE, .harmless = "1",
     .remedy = "one process serves all requests; leave it out"},
    {.name = "cpu-offload-gb", VALUE, .harmless = "0", .remedy = "--offload auto works out the size"},
    {.name = "swap-space", VALUE, .harmless = "0",
     .remedy = "a preempted request is computed again, which needs no memory; leave it out"},
    {.name = "preemption-mode", VALUE, .harmless = "recompute",
     .remedy = "a preempted request is computed again; leave it out"},
    {.name = "block-size", VALUE, .harmless = "16", .remedy = "pages hold 16 tokens; leave it out"},
    {.name = "num-gpu-blocks-override", VALUE, .remedy = "size the cache with --kv-tokens"},
    {.name = "kv-cache-memory-bytes", VALUE,
     .remedy = "size the cache with --kv-tokens, or the whole rank with --memory"},
    {.name = "calculate-kv-scales", SWITCH, .harmless = "off",
     .remedy = "an 8-bit cache always finds the scales that its checkpoint lacks; leave it out"},
    {.name = "kv-transfer-config", VALUE, .remedy = "KV stays within one node; leave it out"},
    {.name = "scheduling-policy", VALUE, .harmless = "fcfs priority",
     .remedy = "requests run by their priority, and then in turn; leave it out"},
    {.name = "async-scheduling", SWITCH, .harmless = "on",
     .remedy = "the next step is always scheduled while one runs; leave it out"},
    {.name = "num-scheduler-steps", VALUE, .harmless = "1",
     .remedy = "the next step is always scheduled while one runs; leave it out"},
    {.name = "disable-sliding-window", SWITCH, .harmless = "off",
     .remedy = "a model's windows are always followed; leave it out"},
    {.name = "compilation-config", .alias = "cc", VALUE, .remedy = NO_COMPILATION},
    {.name = "max-seq-len-to-capture", VALUE, .remedy = NO_COMPILATION},
    {.name = "cuda-graph-sizes", VALUE, .remedy = NO_COMPILATION},
    {.name = "max-cudagraph-capture-size", VALUE, .remedy = NO_COMPILATION},
    {.name = "attention-backend", VALUE, .harmless = "auto",
     .remedy = "there is one attention kernel; leave it out"},
    {.name = "model-impl", VALUE, .harmless = "auto vllm",
     .remedy = "a model's code is never run; leave it out"},
    {.name = "code-revision", VALUE, .harmless = "main",
     .remedy = "a model's code is never run; leave it out"},
    {.name = "load-format", VALUE, .harmless = "auto safetensors pt gguf",
     .remedy = "the format is known from the files; leave it out"},
    {.name = "config-format", VALUE, .harmless = "auto hf",
     .remedy = "config.json is read; use the model's Hugging Face files"},
    {.name = "tokenizer-mode", VALUE, .harmless = "auto hf",
     .remedy = "tokenizer.json or tokenizer.model is read; leave it out"},
    {.name = "tokenizer-revision", VALUE,
     .remedy = "download that tokenizer, and give its folder as --tokenizer"},
    {.name = "skip-tokenizer-init", SWITCH, .harmless = "off",
     .remedy = "requests may send token ids anyway; leave it out"},
    {.name = "hf-token", VALUE, .remedy = "set HF_TOKEN"},
    {.name = "hf-overrides", VALUE, .remedy = EDIT_CONFIG},
    {.name = "hf-config-path", VALUE, .remedy = EDIT_CONFIG},
    {.name = "rope-scaling", VALUE, .remedy = EDIT_CONFIG},
    {.name = "rope-theta", VALUE, .remedy = EDIT_CONFIG},
    {.name = "override-generation-config", VALUE,
     .remedy = "edit generation_config.json, or send the values in requests"},
    {.name = "task", VALUE, .harmless = "auto generate", .remedy = TEXT_ONLY},
    {.name = "runner", VALUE, .harmless = "auto generate", .remedy = TEXT_ONLY},
    {.name = "convert", VALUE, .harmless = "auto none", .remedy = TEXT_ONLY},
    {.name = "limit-mm-per-prompt", VALUE, .remedy = TEXT_ONLY},
    {.name = "mm-processor-kwargs", VALUE, .remedy = TEXT_ONLY},
    {.name = "allowed-local-media-path", VALUE, .remedy = TEXT_ONLY},
    {.name = "enable-lora", SWITCH, .harmless = "off", .remedy = NO_LORA},
    {.name = "lora-modules", VALUE, .remedy = NO_LORA},
    {.name = "max-loras", VALUE, .remedy = NO_LORA},
    {.name = "max-lora-rank", VALUE, .remedy = NO_LORA},
    {.name = "speculative-config", VALUE, .remedy = NO_SPECULATION},
    {.name = "speculative-model", VALUE, .remedy = NO_SPECULATION},
    {.name = "num-speculative-tokens", VALUE, .remedy = NO_SPECULATION},
    {.name = "guided-decoding-backend", VALUE, .remedy = NO_GUIDED_DECODING},
    {.name = "structured-outputs-config", VALUE, .remedy = NO_GUIDED_DECODING},
    {.name = "reasoning-parser", VALUE, .remedy = NO_REASONING_PARSER},
    {.name = "enable-reasoning", SWITCH, .harmless = "off", .remedy = NO_REASONING_PARSER},
    {.name = "max-logprobs", VALUE, .harmless = "20",
     .remedy = "a request may ask for up to 20; leave it out"},
    {.name = "logprobs-mode", VALUE, .harmless = "raw_logprobs",
     .remedy = "logprobs are taken before any penalty or filter; leave it out"},
    {.name = "chat-template-content-format", VALUE, .harmless = "auto string",
     .remedy = "templates get content as a string; leave it out"},
    {.name = "response-role", VALUE, .harmless = "assistant",
     .remedy = "answers are the assistant's; leave it out"},
    {.name = "enable-sleep-mode", SWITCH, .harmless = "off", .remedy = "stop the server to free its GPUs"},
    {.name = "disable-log-stats", SWITCH, .harmless = "on",
     .remedy = "statistics are at /metrics, and are never logged; leave it out"},
    {.name = "disable-uvicorn-access-log", SWITCH, .harmless = "on", .remedy = "use --enable-log-requests"},
    {.name = "uvicorn-log-level", VALUE, .remedy = "use --log-level"},
    {.name = "max-log-len", VALUE, .harmless = "0", .remedy = "prompts are never logged; leave it out"},
    {.name = "disable-fastapi-docs", SWITCH, .harmless = "on",
     .remedy = "there are no such pages; leave it out"},
    {.name = "otlp-traces-endpoint", VALUE, .remedy = "there are metrics, but no traces; leave it out"},
    {.name = "root-path", VALUE, .remedy = USE_PROXY},
    {.name = "middleware", VALUE, .remedy = USE_PROXY},
    {.name = "uds", VALUE, .remedy = USE_PROXY},
    {.name = "allow-credentials", SWITCH, .harmless = "off", .remedy = USE_PROXY},
    {.name = "ssl-cert-reqs", VALUE, .remedy = "--ssl-ca-certs alone requires client certificates"},

    /* Triton */
    {.name = "model-repository", .alias = "model-store", VALUE,
     .remedy = "give the Hugging Face model as MODEL, and its name in the repository as --served-model-name"},
    {.name = "model-control-mode", VALUE, .harmless = "none",
     .remedy = "a server has one model, from start to end; leave it out"},
    {.name = "log-verbose", VALUE, .harmless = "0", .remedy = "use --log-level debug"},
    {.name = "allow-http", VALUE, .harmless = "true 1", .remedy = "use --http-port off"},
    {.name = "allow-grpc", VALUE, .harmless = "true 1", .remedy = "use --grpc-port off"},
    {.name = "allow-metrics", VALUE, .harmless = "true 1", .remedy = "use --metrics-port off"},
    {.name = "http-address", .alias = "grpc-address", VALUE, .remedy = "use --host"},
    {.name = "exit-timeout-secs", VALUE, .remedy = "use --drain-timeout"},

    /* llama.cpp */
    {.name = "ctx-size", .alias = "c", VALUE, .remedy = "use --max-model-len"},
    {.name = "parallel", .alias = "np", VALUE, .remedy = "use --max-num-seqs"},
    {.name = "n-gpu-layers", .alias = "ngl", VALUE,
     .remedy = "every layer goes to the GPU; see --offload auto and --device cpu"},
    {.name = "alias", VALUE, .remedy = "use --served-model-name"},
    {.name = "jinja", SWITCH, .harmless = "on",
     .remedy = "chat always goes through the model's template; leave it out"},
};
/* clang-format on */

const pl_flag_section pl_foreign_flags = {.flags = flags, .count = PL_COUNT(flags)};
