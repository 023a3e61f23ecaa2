/* foreign_options.c: other servers' flags that set nothing here. A command line that was written for one of
 * them thus works if it asks for what Plimsoll does anyway, and is otherwise told what to do instead. */
#include "coordinator/options/option_table.h"

#define ROW(name, alias, kind, words, instead)                                                               \
    {name, alias, PL_SERVE_COMMAND | PL_PLAN_COMMAND, kind, .help = (instead), .harmless = " " words " "}
#define VALUE(name, alias, words, instead) ROW(name, alias, PL_TEXT, words, instead)
#define SWITCH(name, alias, word, instead) ROW(name, alias, PL_SWITCH, word, instead)

#define GRAPHS "nothing is compiled at start, and graphs choose their own sizes; leave it out"
#define EDIT "edit a copy of the model's config.json"
#define TEXT "only text is taken and generated; leave it out"
#define LORA "merge the adapter into the weights, and serve those"
#define SPEC "there is no speculative decoding; leave it out"
#define GUIDED "there is no guided decoding; leave it out"
#define THINK "a model's reasoning stays in its content; leave it out"
#define PROXY "put a reverse proxy in front for that"

/* clang-format off */
const pl_option pl_foreign_options[] = {
    /* vLLM */
    VALUE("pipeline-parallel-size", "pp", "1", "any number of GPUs works with --tp"),
    VALUE("data-parallel-size", "dp", "1", "start a server for each copy, with its own CUDA_VISIBLE_DEVICES"),
    SWITCH("enable-expert-parallel", "ep", "off", "every rank has a slice of every expert; leave it out"),
    VALUE("distributed-executor-backend", NULL, "mp uni", "Plimsoll starts its own ranks; for several hosts, give --nnodes"),
    VALUE("api-server-count", NULL, "1", "one process serves all requests; leave it out"),
    VALUE("cpu-offload-gb", NULL, "0", "--offload auto works out the size"),
    VALUE("swap-space", NULL, "0", "a preempted request is computed again, which needs no memory; leave it out"),
    VALUE("preemption-mode", NULL, "recompute", "a preempted request is computed again; leave it out"),
    VALUE("block-size", NULL, "16", "pages hold 16 tokens; leave it out"),
    VALUE("num-gpu-blocks-override", NULL, "", "size the cache with --kv-tokens"),
    VALUE("kv-cache-memory-bytes", NULL, "", "size the cache with --kv-tokens, or the whole rank with --memory"),
    SWITCH("calculate-kv-scales", NULL, "off", "--kv-cache-dtype int8 finds its own scales"),
    VALUE("kv-transfer-config", NULL, "", "KV stays within one node; leave it out"),
    VALUE("scheduling-policy", NULL, "fcfs priority", "requests run by their priority, and then in turn; leave it out"),
    SWITCH("async-scheduling", NULL, "on", "the next step is always scheduled while one runs; leave it out"),
    VALUE("num-scheduler-steps", NULL, "1", "the next step is always scheduled while one runs; leave it out"),
    SWITCH("disable-sliding-window", NULL, "off", "a model's windows are always followed; leave it out"),
    VALUE("compilation-config", "cc", "", GRAPHS),
    VALUE("max-seq-len-to-capture", NULL, "", GRAPHS),
    VALUE("cuda-graph-sizes", NULL, "", GRAPHS),
    VALUE("max-cudagraph-capture-size", NULL, "", GRAPHS),
    VALUE("attention-backend", NULL, "auto", "there is one attention kernel; leave it out"),
    VALUE("model-impl", NULL, "auto vllm", "a model's code is never run; leave it out"),
    VALUE("code-revision", NULL, "main", "a model's code is never run; leave it out"),
    VALUE("load-format", NULL, "auto safetensors pt gguf", "the format is known from the files; leave it out"),
    VALUE("config-format", NULL, "auto hf", "config.json is read; use the model's Hugging Face files"),
    VALUE("tokenizer-mode", NULL, "auto hf", "tokenizer.json or tokenizer.model is read; leave it out"),
    VALUE("tokenizer-revision", NULL, "", "download that tokenizer, and give its folder as --tokenizer"),
    SWITCH("skip-tokenizer-init", NULL, "off", "requests may send token ids anyway; leave it out"),
    VALUE("hf-token", NULL, "", "set HF_TOKEN"),
    VALUE("hf-overrides", NULL, "", EDIT),
    VALUE("hf-config-path", NULL, "", EDIT),
    VALUE("rope-scaling", NULL, "", EDIT),
    VALUE("rope-theta", NULL, "", EDIT),
    VALUE("override-generation-config", NULL, "", "edit generation_config.json, or send the values in requests"),
    VALUE("task", NULL, "auto generate", TEXT),
    VALUE("runner", NULL, "auto generate", TEXT),
    VALUE("convert", NULL, "auto none", TEXT),
    VALUE("limit-mm-per-prompt", NULL, "", TEXT),
    VALUE("mm-processor-kwargs", NULL, "", TEXT),
    VALUE("allowed-local-media-path", NULL, "", TEXT),
    SWITCH("enable-lora", NULL, "off", LORA),
    VALUE("lora-modules", NULL, "", LORA),
    VALUE("max-loras", NULL, "", LORA),
    VALUE("max-lora-rank", NULL, "", LORA),
    VALUE("speculative-config", NULL, "", SPEC),
    VALUE("speculative-model", NULL, "", SPEC),
    VALUE("num-speculative-tokens", NULL, "", SPEC),
    VALUE("guided-decoding-backend", NULL, "", GUIDED),
    VALUE("structured-outputs-config", NULL, "", GUIDED),
    VALUE("reasoning-parser", NULL, "", THINK),
    SWITCH("enable-reasoning", NULL, "off", THINK),
    VALUE("max-logprobs", NULL, "20", "a request may ask for up to 20; leave it out"),
    VALUE("logprobs-mode", NULL, "raw_logprobs", "logprobs are taken before any penalty or filter; leave it out"),
    VALUE("chat-template-content-format", NULL, "auto string", "templates get content as a string; leave it out"),
    VALUE("response-role", NULL, "assistant", "answers are the assistant's; leave it out"),
    SWITCH("enable-sleep-mode", NULL, "off", "stop the server to free its GPUs"),
    SWITCH("disable-log-stats", NULL, "on", "statistics are at /metrics, and are never logged; leave it out"),
    SWITCH("disable-uvicorn-access-log", NULL, "on", "use --enable-log-requests"),
    VALUE("uvicorn-log-level", NULL, "", "use --log-level"),
    VALUE("max-log-len", NULL, "0", "prompts are never logged; leave it out"),
    SWITCH("disable-fastapi-docs", NULL, "on", "there are no such pages; leave it out"),
    VALUE("otlp-traces-endpoint", NULL, "", "there are metrics, but no traces; leave it out"),
    VALUE("root-path", NULL, "", PROXY),
    VALUE("middleware", NULL, "", PROXY),
    VALUE("uds", NULL, "", PROXY),
    SWITCH("allow-credentials", NULL, "off", PROXY),
    VALUE("ssl-cert-reqs", NULL, "", "--ssl-ca-certs alone requires client certificates"),

    /* Triton */
    VALUE("model-repository", "model-store", "", "give the Hugging Face model as MODEL, and its name in the repository as --served-model-name"),
    VALUE("model-control-mode", NULL, "none", "a server has one model, from start to end; leave it out"),
    VALUE("log-verbose", NULL, "0", "use --log-level debug"),
    VALUE("allow-http", NULL, "true 1", "use --http-port off"),
    VALUE("allow-grpc", NULL, "true 1", "use --grpc-port off"),
    VALUE("allow-metrics", NULL, "true 1", "use --metrics-port off"),
    VALUE("http-address", "grpc-address", "", "use --host"),
    VALUE("exit-timeout-secs", NULL, "", "use --drain-timeout"),

    /* llama.cpp */
    VALUE("ctx-size", "c", "", "use --max-model-len"),
    VALUE("parallel", "np", "", "use --max-num-seqs"),
    VALUE("n-gpu-layers", "ngl", "", "every layer goes to the GPU; see --offload auto and --device cpu"),
    VALUE("alias", NULL, "", "use --served-model-name"),
    SWITCH("jinja", NULL, "on", "chat always goes through the model's template; leave it out"),
};
/* clang-format on */
const size_t pl_foreign_option_count = PL_COUNT(pl_foreign_options);
