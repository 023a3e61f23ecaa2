/* benchmark.c: sends requests through the engine, and times their replies. */
#include "coordinator/node/benchmark.h"

#include <math.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "common/base/wait.h"
#include "coordinator/node/blocking_call.h"
#include "coordinator/node/loading.h"
#include "coordinator/node/planning.h"
#include "coordinator/plan/caches.h"

typedef struct {
    pl_node *node;
    const pl_benchmark_config *config;
    pl_benchmark_result *result;
    /* Each of these has a value for every round. */
    double *decode_rates, *prefill_rates, *scoring_rates, *sustained_bandwidths;
} benchmark;

/* Follows the last stream to start, since from then on every step decodes them all. */
typedef struct {
    uint32_t timed_tokens, streams_left;
    uint32_t stream;
    int64_t first_ns, last_ns; /* when its tokens came */
    uint32_t first_count, last_count;
} timing;

static bool record_time(void *context, const pl_reply *reply, pl_status *st) {
    (void)st;
    timing *t = context;
    if (reply->token_count == 0) return true;
    bool starts = reply->completion_tokens == reply->token_count;
    if (starts && --t->streams_left == 0) {
        t->stream = reply->index;
        t->first_ns = t->last_ns = pl_now_ns();
        t->first_count = t->last_count = reply->completion_tokens;
    } else if (t->streams_left == 0 && reply->index == t->stream && t->last_count <= t->timed_tokens) {
        t->last_ns = pl_now_ns();
        t->last_count = reply->completion_tokens;
    }
    return true;
}

static pl_request request_for(const pl_prompt *prompts, uint32_t count, uint32_t max_tokens) {
    pl_request request = pl_request_defaults();
    request.prompts = prompts;
    request.prompt_count = count;
    request.sampling.has_max_tokens = request.sampling.ignore_eos = true;
    request.sampling.max_tokens = max_tokens;
    request.sampling.temperature = 0;
    return request;
}

/* The most tokens that the first stream decodes while the others' prompts are computed. */
static uint32_t head_start(const benchmark *b) {
    size_t streams = b->config->streams, room = pl_sub(b->node->plan.settings.max_rows, streams - 1);
    size_t steps = pl_ceil_div(streams * b->config->context_tokens, PL_MAX(room, 1)) + 1;
    return streams == 1 ? 0 : (uint32_t)PL_MIN(steps, INT32_MAX);
}

static bool time_decode(benchmark *b, const pl_prompt *prompts, uint32_t tokens, double *rate,
                        pl_status *st) {
    uint32_t streams = b->config->streams;
    pl_request request = request_for(prompts, streams, head_start(b) + 1 + tokens);
    timing t = {.timed_tokens = tokens, .streams_left = streams};
    int64_t start_ns = pl_now_ns();
    if (!pl_blocking_call(b->node->engine, &request, record_time, &t, st)) return false;
    if (t.last_count == t.first_count) {
        /* All tokens came in one reply, so the prefill's time cannot be left out. */
        t.first_count = 0;
        t.first_ns = start_ns;
    }
    *rate = 1e9 * streams * (t.last_count - t.first_count) / (double)(t.last_ns - t.first_ns);
    return true;
}

static bool time_prefill(benchmark *b, const int32_t *tokens, bool scores, double *rate, pl_status *st) {
    pl_prompt prompt = {.kind = PL_PROMPT_TOKENS, .tokens = tokens, .count = b->config->prompt_tokens};
    pl_request request = request_for(&prompt, 1, 1);
    request.sampling.has_prompt_logprobs = scores;
    request.sampling.prompt_logprobs = b->config->prompt_logprobs;
    timing t = {.streams_left = 1};
    int64_t start_ns = pl_now_ns();
    if (!pl_blocking_call(b->node->engine, &request, record_time, &t, st)) return false;
    *rate = (double)prompt.count * 1e9 / (double)(t.last_ns - start_ns);
    return true;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* The best of all readings is the peak, so that a disturbed one cannot flatter the shares. */
static bool read_ceilings(benchmark *b, double *sustained, pl_status *st) {
    pl_ceilings now;
    if (!pl_ranks_ceilings(pl_leader_ranks(b->node->leader), &now, st)) return false;
    b->result->ceilings.bytes_per_second = fmax(b->result->ceilings.bytes_per_second, now.bytes_per_second);
    b->result->ceilings.flops = fmax(b->result->ceilings.flops, now.flops);
    b->result->ceilings.fp8_flops = fmax(b->result->ceilings.fp8_flops, now.fp8_flops);
    *sustained = now.sustained_bytes_per_second;
    return true;
}

static bool time_round(benchmark *b, const pl_prompt *prompts, size_t round, pl_status *st) {
    const pl_benchmark_config *c = b->config;
    pl_prompt brief = {
        .kind = PL_PROMPT_TOKENS, .tokens = prompts->tokens, .count = PL_MIN(prompts->count, 16)};
    pl_request warm_up = request_for(&brief, 1, 2); /* It raises the clock rates and fills the caches. */
    return pl_node_start_engine(b->node, st) &&
           pl_blocking_call(b->node->engine, &warm_up, record_time, &(timing){.streams_left = 1}, st) &&
           time_prefill(b, prompts->tokens, false, &b->prefill_rates[round], st) &&
           (!c->times_scoring || time_prefill(b, prompts->tokens, true, &b->scoring_rates[round], st)) &&
           time_decode(b, prompts, c->decode_tokens, &b->decode_rates[round], st) &&
           pl_node_renew_engine(b->node, st);
}

/* The engine and the probes take turns, since a shared host's bandwidth changes from second to second. */
static bool time_rounds(benchmark *b, const pl_prompt *prompts, pl_status *st) {
    size_t rounds = b->config->rounds;
    if (!pl_leader_free_bytes(b->node->leader, b->result->free_at_ready, st)) return false;
    /* Free memory is read again before the first probe, which may load kernels of its own. */
    for (size_t round = 0; round < rounds; round++)
        if (!time_round(b, prompts, round, st) ||
            (round == 0 && !pl_leader_free_bytes(b->node->leader, b->result->free_after, st)) ||
            !read_ceilings(b, &b->sustained_bandwidths[round], st))
            return false;
    b->result->decode_rate = median(b->decode_rates, rounds);
    b->result->prefill_rate = median(b->prefill_rates, rounds);
    b->result->scoring_rate = median(b->scoring_rates, rounds);
    b->result->ceilings.sustained_bytes_per_second = median(b->sustained_bandwidths, rounds);
    return true;
}

static bool measure(benchmark *b, pl_status *st) {
    const pl_benchmark_config *c = b->config;
    size_t token_count = (size_t)PL_MAX(c->prompt_tokens, c->context_tokens) + c->streams;
    int32_t *tokens = calloc(token_count, sizeof *tokens);
    pl_prompt *prompts = calloc(c->streams, sizeof *prompts);
    double **series[] = {&b->decode_rates, &b->prefill_rates, &b->scoring_rates, &b->sustained_bandwidths};
    double *values = calloc(PL_COUNT(series) * c->rounds, sizeof *values);
    if (tokens && prompts && values) {
        for (size_t i = 0; i < PL_COUNT(series); i++) *series[i] = values + i * c->rounds;
        for (size_t i = 0; i < token_count; i++)
            tokens[i] = (int32_t)(pl_random_at(1, i) % b->node->plan.settings.model.vocab);
        for (size_t i = 0; i < c->streams; i++)
            prompts[i] =
                (pl_prompt){.kind = PL_PROMPT_TOKENS, .tokens = tokens + i, .count = c->context_tokens};
        b->result->decode_context = c->context_tokens + (head_start(b) + c->decode_tokens) / 2.0;
        time_rounds(b, prompts, st);
    } else {
        pl_fail_memory(st);
    }
    free(tokens);
    free(prompts);
    free(values);
    return st->code == PL_OK;
}

static bool profile(benchmark *b, pl_status *st) {
    const pl_benchmark_config *c = b->config;
    pl_step_profile *decode = &b->result->decode_profile, *prefill = &b->result->prefill_profile;
    decode->step = (pl_profile_step){.spans = c->streams, .rows = 1, .context = c->context_tokens};
    prefill->step = (pl_profile_step){.spans = 1,
                                      .rows = PL_MIN(c->prompt_tokens, b->node->plan.settings.max_rows),
                                      .context = c->prompt_tokens};
    pl_ranks *ranks = pl_leader_ranks(b->node->leader);
    return pl_ranks_profile(ranks, decode->step, decode->seconds, st) &&
           pl_ranks_profile(ranks, prefill->step, prefill->seconds, st);
}

static bool check_sizes(const benchmark *b, pl_status *st) {
    const pl_benchmark_config *c = b->config;
    const pl_settings *s = &b->node->plan.settings;
    if (!b->node->plan.fits) return true;
    size_t decoded = (size_t)c->context_tokens + head_start(b) + c->decode_tokens + 1;
    size_t longest = PL_MAX((size_t)c->prompt_tokens + 1, decoded);
    if (c->streams > s->max_spans)
        return pl_fail(st, PL_INVALID, "--streams is %u, and a step has room for %u; raise --max-num-seqs",
                       c->streams, s->max_spans);
    if (longest > s->max_model_len)
        return pl_fail(st, PL_INVALID,
                       "the benchmark needs a context of %zu tokens and has %u; lower --prompt-tokens, "
                       "--context-tokens or --decode-tokens",
                       longest, s->max_model_len);
    if (c->profiles && s->offloaded_kv_layers > 0)
        return pl_fail(st, PL_INVALID,
                       "--profile cannot time operations apart from --offload's copies; leave one out");
    uint32_t room = pl_plan_concurrency(&b->node->plan, (uint32_t)decoded);
    if (c->streams > pl_most_sequences(s))
        return pl_fail(
            st, PL_INVALID,
            "there is recurrent state for %u streams; lower --streams, or lower --kv-tokens to make room",
            pl_most_sequences(s));
    return c->streams <= room ||
           pl_fail(st, PL_INVALID,
                   "the KV cache holds %u streams of %zu tokens; lower --streams, or raise --kv-tokens", room,
                   decoded);
}

bool pl_benchmark_run(pl_node *n, const pl_benchmark_config *config, pl_benchmark_result *result,
                      pl_status *st) {
    int64_t start_ns = pl_now_ns();
    *result = (pl_benchmark_result){0};
    benchmark b = {.node = n, .config = config, .result = result};
    if (!pl_node_plan(n, PL_NEED_EVERYTHING, st) || !check_sizes(&b, st) || !pl_node_adopt_plan(n, st) ||
        !pl_node_load(n, st))
        return false;
    result->start_seconds = pl_seconds_since(start_ns);
    result->streaming_seconds = pl_leader_last_load(n->leader)->seconds;
    return measure(&b, st) && (!config->profiles || profile(&b, st));
}
