/* command_bench.c: times decode and prefill through the engine, in turn with the machine's ceilings. */
#include <math.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "common/base/wait.h"
#include "coordinator/cli/bench_report.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/configure.h"
#include "coordinator/node/blocking_call.h"
#include "coordinator/node/loading.h"
#include "coordinator/node/planning.h"

enum { DECODE, PREFILL, SCORING, SUSTAINED, MEASURES };

/* Follows the last stream to start, since from then on every step decodes them all. */
typedef struct {
    uint32_t timed_tokens, streams_left;
    uint32_t stream;
    int64_t first_ns, last_ns; /* when its tokens came */
    uint32_t first_count, last_count;
} timing;

static bool note_time(void *context, const pl_reply *reply, pl_status *st) {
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
static uint32_t head_start(const pl_bench *b) {
    size_t streams = b->options->streams, room = pl_sub(b->node->plan.settings.max_rows, streams - 1);
    size_t steps = pl_ceil_div(streams * b->options->context_tokens, PL_MAX(room, 1)) + 1;
    return streams == 1 ? 0 : (uint32_t)PL_MIN(steps, INT32_MAX);
}

static bool time_decode(pl_bench *b, const pl_prompt *prompts, uint32_t tokens, double *rate, pl_status *st) {
    uint32_t streams = b->options->streams;
    pl_request request = request_for(prompts, streams, head_start(b) + 1 + tokens);
    timing t = {.timed_tokens = tokens, .streams_left = streams};
    int64_t start_ns = pl_now_ns();
    if (!pl_blocking_call(b->node->engine, &request, note_time, &t, st)) return false;
    if (t.last_count == t.first_count) { /* all came in one reply, so the prefill cannot be left out */
        t.first_count = 0;
        t.first_ns = start_ns;
    }
    *rate = 1e9 * streams * (t.last_count - t.first_count) / (double)(t.last_ns - t.first_ns);
    return true;
}

static bool time_prefill(pl_bench *b, const int32_t *tokens, bool scores, double *rate, pl_status *st) {
    pl_prompt prompt = {.kind = PL_PROMPT_TOKENS, .tokens = tokens, .count = b->options->prompt_tokens};
    pl_request request = request_for(&prompt, 1, 1);
    request.sampling.has_prompt_logprobs = scores;
    request.sampling.prompt_logprobs = b->options->sampling.prompt_logprobs;
    timing t = {.streams_left = 1};
    int64_t start_ns = pl_now_ns();
    if (!pl_blocking_call(b->node->engine, &request, note_time, &t, st)) return false;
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
static bool read_ceilings(pl_bench *b, double *sustained, pl_status *st) {
    pl_ceilings now;
    if (!pl_ranks_ceilings(pl_leader_ranks(b->node->leader), &now, st)) return false;
    b->ceilings.bytes_per_second = fmax(b->ceilings.bytes_per_second, now.bytes_per_second);
    b->ceilings.flops = fmax(b->ceilings.flops, now.flops);
    *sustained = now.sustained_bytes_per_second;
    return true;
}

static bool time_round(pl_bench *b, const pl_prompt *prompts, double *rates, size_t stride, pl_status *st) {
    const pl_options *o = b->options;
    pl_prompt brief = {
        .kind = PL_PROMPT_TOKENS, .tokens = prompts->tokens, .count = PL_MIN(prompts->count, 16)};
    pl_request waking = request_for(&brief, 1, 2); /* the clocks and caches */
    return pl_node_start_engine(b->node, st) &&
           pl_blocking_call(b->node->engine, &waking, note_time, &(timing){.streams_left = 1}, st) &&
           time_prefill(b, prompts->tokens, false, &rates[PREFILL * stride], st) &&
           (!o->sampling.has_prompt_logprobs ||
            time_prefill(b, prompts->tokens, true, &rates[SCORING * stride], st)) &&
           time_decode(b, prompts, o->decode_tokens, &rates[DECODE * stride], st) &&
           pl_node_renew_engine(b->node, st);
}

/* The engine and the probes take turns, since a shared host's bandwidth changes from second to second. */
static bool time_rounds(pl_bench *b, const pl_prompt *prompts, double *rates, pl_status *st) {
    size_t rounds = b->options->rounds;
    if (!pl_leader_free_bytes(b->node->leader, b->free_at_ready, st)) return false;
    /* Free memory is read again before the first probe, which may load kernels of its own. */
    for (size_t round = 0; round < rounds; round++)
        if (!time_round(b, prompts, rates + round, rounds, st) ||
            (round == 0 && !pl_leader_free_bytes(b->node->leader, b->free_after, st)) ||
            !read_ceilings(b, &rates[SUSTAINED * rounds + round], st))
            return false;
    b->decode_rate = median(rates + DECODE * rounds, rounds);
    b->prefill_rate = median(rates + PREFILL * rounds, rounds);
    b->scoring_rate = median(rates + SCORING * rounds, rounds);
    b->ceilings.sustained_bytes_per_second = median(rates + SUSTAINED * rounds, rounds);
    return true;
}

static bool measure(pl_bench *b, pl_status *st) {
    const pl_options *o = b->options;
    size_t token_count = (size_t)PL_MAX(o->prompt_tokens, o->context_tokens) + o->streams;
    int32_t *tokens = calloc(token_count, sizeof *tokens);
    pl_prompt *prompts = calloc(o->streams, sizeof *prompts);
    double *rates = calloc(MEASURES * (size_t)o->rounds, sizeof *rates);
    if (tokens && prompts && rates) {
        for (size_t i = 0; i < token_count; i++)
            tokens[i] = (int32_t)(pl_random_at(1, i) % b->node->plan.settings.model.vocab);
        for (size_t i = 0; i < o->streams; i++)
            prompts[i] =
                (pl_prompt){.kind = PL_PROMPT_TOKENS, .tokens = tokens + i, .count = o->context_tokens};
        b->decode_context = o->context_tokens + (head_start(b) + o->decode_tokens) / 2.0;
        time_rounds(b, prompts, rates, st);
    } else {
        pl_fail_memory(st);
    }
    free(tokens);
    free(prompts);
    free(rates);
    return st->code == PL_OK;
}

static bool profile(pl_bench *b, pl_status *st) {
    const pl_options *o = b->options;
    b->trials[0] = (pl_trial_step){o->streams, 1, o->context_tokens};
    b->trials[1] =
        (pl_trial_step){1, PL_MIN(o->prompt_tokens, b->node->plan.settings.max_rows), o->prompt_tokens};
    return pl_ranks_profile(pl_leader_ranks(b->node->leader), b->trials[0], b->operation_seconds[0], st) &&
           pl_ranks_profile(pl_leader_ranks(b->node->leader), b->trials[1], b->operation_seconds[1], st);
}

static bool check_sizes(const pl_bench *b, pl_status *st) {
    const pl_options *o = b->options;
    const pl_settings *s = &b->node->plan.settings;
    if (!b->node->plan.fits) return true;
    size_t decoded = (size_t)o->context_tokens + head_start(b) + o->decode_tokens + 1;
    size_t longest = PL_MAX((size_t)o->prompt_tokens + 1, decoded);
    if (o->streams > s->max_spans)
        return pl_fail(st, PL_INVALID, "--streams is %u, and a step has room for %u; raise --max-num-seqs",
                       o->streams, s->max_spans);
    if (longest > s->max_model_len)
        return pl_fail(st, PL_INVALID,
                       "the benchmark needs a context of %zu tokens and has %u; lower --prompt-tokens, "
                       "--context-tokens or --decode-tokens",
                       longest, s->max_model_len);
    if (o->profile && s->offloaded_kv_layers > 0)
        return pl_fail(st, PL_INVALID,
                       "--profile cannot time operations apart from --offload's copies; leave one out");
    uint32_t room = pl_plan_concurrency(&b->node->plan, (uint32_t)decoded);
    return o->streams <= room ||
           pl_fail(st, PL_INVALID,
                   "the KV cache holds %u streams of %zu tokens; lower --streams, or raise --kv-tokens", room,
                   decoded);
}

bool pl_command_bench(const pl_options *o, pl_status *st) {
    int64_t start_ns = pl_now_ns();
    pl_node *n = pl_create_configured_node(o, st);
    pl_bench b = {.options = o, .node = n};
    if (n && pl_node_plan(n, PL_NEED_EVERYTHING, st) && check_sizes(&b, st) && pl_node_adopt_plan(n, st) &&
        pl_node_load(n, st)) {
        b.start_seconds = pl_seconds_since(start_ns);
        b.streaming_seconds = pl_leader_last_load(n->leader)->seconds;
        if (measure(&b, st) && (!o->profile || profile(&b, st))) pl_bench_print(&b, st);
    }
    return pl_node_destroy(n, st);
}
