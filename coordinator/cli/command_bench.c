/* command_bench.c: times one stream through the engine, and sets it against the machine's measured ceilings.
 * Decode must read every matrix and the cached KV once for each token, so its ceiling is memory bandwidth.
 * Prefill must do two operations for each weight and token, and causal attention's, so its ceiling is
 * arithmetic. Only that necessary work is counted. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/codes.h"
#include "common/base/random.h"
#include "common/base/wait.h"
#include "coordinator/cli/ask.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/node.h"
#include "coordinator/cli/terminal.h"

enum { DECODE_PROMPT_TOKENS = 16 };

typedef struct {
    pl_ceilings ceilings;
    double decode_rate, prefill_rate; /* tokens a second */
    size_t free_at_ready[PL_MAX_RANKS], free_after[PL_MAX_RANKS];
} figures;

static double layer_weights(const pl_model *m) {
    double attention = 2.0 * (m->heads + m->kv_heads) * m->head_size,
           mlp = (m->gated_mlp ? 3.0 : 2.0) * (m->mlp_width + (double)m->experts_used * m->expert_width) +
                 m->experts;
    return (attention + mlp) * m->hidden * m->layers;
}

static double matrix_bytes(const pl_settings *s, uint32_t layer, pl_role role) {
    pl_tensor t;
    if (!pl_model_tensor(&s->model, role, false, &t) || t.vector || pl_first_part(role) != role) return 0;
    pl_coding c = pl_coding_of(&s->codings, layer, role);
    double each = c.bits ? c.bits / 8.0 + (double)(pl_scale_bytes(c) + pl_extra_bytes(c)) / c.group
                         : (double)pl_dtype_bytes(s->dtype);
    return each * t.rows * t.cols * (role >= PL_EXPERT_GATE ? s->model.experts_used : 1);
}

static double weight_bytes(const pl_settings *s) {
    double bytes = matrix_bytes(s, 0, s->model.tied_head ? PL_EMBEDDING : PL_HEAD);
    for (uint32_t layer = 0; layer < s->model.layers; layer++)
        for (pl_role role = PL_ATTENTION_NORM; role < PL_ROLE_COUNT; role++)
            bytes += matrix_bytes(s, layer, role);
    return bytes;
}

static double decode_share(const pl_node *n, const figures *f, double bytes_per_second) {
    const pl_settings *s = &n->plan.settings;
    const pl_model *m = &s->model;
    double mean_context = DECODE_PROMPT_TOKENS + n->options->decode_tokens / 2.0;
    double kv = 2.0 * m->layers * m->kv_heads * m->head_size * mean_context;
    double bytes = weight_bytes(s) + kv * (double)pl_dtype_bytes(s->kv_dtype);
    return bytes * f->decode_rate / bytes_per_second;
}

static double prefill_share(const pl_node *n, const figures *f) {
    const pl_model *m = &n->plan.settings.model;
    double tokens = n->options->prompt_tokens;
    double attention = 2.0 * m->layers * m->heads * m->head_size * (tokens + 1),
           head = 2.0 * m->vocab * m->hidden / tokens;
    return (2 * layer_weights(m) + attention + head) * f->prefill_rate / f->ceilings.flops;
}

typedef struct {
    int64_t first_ns, last_ns; /* when tokens came */
    uint32_t first_count, last_count;
} timing;

static bool note_time(void *context, const pl_reply *reply, pl_status *st) {
    (void)st;
    timing *t = context;
    if (reply->token_count == 0) return true;
    t->last_ns = pl_now_ns();
    t->last_count = reply->completion_tokens;
    if (t->first_count == 0) *t = (timing){t->last_ns, t->last_ns, t->last_count, t->last_count};
    return true;
}

/* Gives the rate of decoding if more than one token is generated, and otherwise that of the prefill. */
static bool time_request(pl_node *n, const int32_t *tokens, uint32_t prompt_tokens, uint32_t max_tokens,
                         double *rate, pl_status *st) {
    pl_request request = pl_request_defaults();
    request.prompts = &(pl_prompt){.kind = PL_PROMPT_TOKENS, .tokens = tokens, .count = prompt_tokens};
    request.prompt_count = 1;
    request.has_max_tokens = request.ignore_eos = true;
    request.max_tokens = max_tokens;
    request.temperature = 0;
    timing t = {0};
    int64_t start_ns = pl_now_ns();
    if (!pl_ask(n->engine, &request, note_time, &t, st)) return false;
    if (max_tokens == 1) {
        *rate = prompt_tokens * 1e9 / (double)(t.last_ns - start_ns);
    } else if (t.last_count > t.first_count) {
        *rate = (t.last_count - t.first_count) * 1e9 / (double)(t.last_ns - t.first_ns);
    } else { /* all came in one reply, so the short prefill cannot be left out */
        *rate = max_tokens * 1e9 / (double)(t.last_ns - start_ns);
    }
    return true;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, uint32_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* The best of all readings is the peak, so that a disturbed one cannot flatter the shares. */
static bool read_ceilings(pl_node *n, figures *f, double *sustained, pl_status *st) {
    pl_ceilings now;
    if (!pl_ranks_ceilings(n->ranks, &now, st)) return false;
    f->ceilings.bytes_per_second = fmax(f->ceilings.bytes_per_second, now.bytes_per_second);
    f->ceilings.flops = fmax(f->ceilings.flops, now.flops);
    *sustained = now.sustained_bytes_per_second;
    return true;
}

static bool time_round(pl_node *n, const int32_t *tokens, double *prefill, double *decode, pl_status *st) {
    const pl_options *o = n->options;
    return pl_node_start_engine(n, st) &&
           time_request(n, tokens, DECODE_PROMPT_TOKENS, 2, decode, st) && /* wakes the clocks and caches */
           time_request(n, tokens, o->prompt_tokens, 1, prefill, st) &&
           time_request(n, tokens, DECODE_PROMPT_TOKENS, o->decode_tokens + 1, decode, st) &&
           pl_node_renew_engine(n, st);
}

/* The engine and the probes take turns, since a shared host's bandwidth changes from second to second. */
static bool measure(pl_node *n, figures *f, pl_status *st) {
    const pl_options *o = n->options;
    uint32_t token_count = PL_MAX(o->prompt_tokens, (uint32_t)DECODE_PROMPT_TOKENS);
    int32_t *tokens = calloc(token_count, sizeof *tokens);
    double *prefill = calloc(3 * (size_t)o->rounds, sizeof *prefill);
    bool timed = tokens && prefill;
    if (timed) {
        double *decode = prefill + o->rounds, *sustained = decode + o->rounds;
        for (uint32_t i = 0; i < token_count; i++)
            tokens[i] = (int32_t)(pl_random_at(1, i) % n->config.model.vocab);
        timed = pl_ranks_free_bytes(n->ranks, f->free_at_ready, st);
        /* Free memory is read again before the first probe, which may load kernels of its own. */
        for (uint32_t round = 0; round < o->rounds && timed; round++)
            timed = time_round(n, tokens, &prefill[round], &decode[round], st) &&
                    (round > 0 || pl_ranks_free_bytes(n->ranks, f->free_after, st)) &&
                    read_ceilings(n, f, &sustained[round], st);
        f->prefill_rate = median(prefill, o->rounds);
        f->decode_rate = median(decode, o->rounds);
        f->ceilings.sustained_bytes_per_second = median(sustained, o->rounds);
    } else {
        pl_fail_memory(st);
    }
    free(tokens);
    free(prefill);
    return timed;
}

static json_t *describe_free(size_t bytes) {
    return bytes == SIZE_MAX ? json_null() : json_integer(pl_json_size(bytes));
}

static bool print_as_json(const pl_node *n, const figures *f, pl_status *st) {
    json_t *ranks = json_array();
    /* clang-format off */
    for (uint32_t r = 0; r < n->plan.settings.ranks; r++)
        pl_json_append(&ranks, json_pack("{ss si so so}",
                                         "device_name", n->plan.ranks[r].device.name,
                                         "threads", (int)n->plan.ranks[r].threads,
                                         "free_bytes_at_ready", describe_free(f->free_at_ready[r]),
                                         "free_bytes_after", describe_free(f->free_after[r])));
    return pl_print_json(json_pack("{ss si s{sf sf sf} s{si sf sf sf} s{si sf sf} so}",
        "dtype", pl_dtype_name(n->plan.settings.dtype),
        "rounds", (int)n->options->rounds,
        "ceilings", "bytes_per_second", f->ceilings.bytes_per_second, "flops", f->ceilings.flops,
                    "sustained_bytes_per_second", f->ceilings.sustained_bytes_per_second,
        "decode", "tokens", (int)n->options->decode_tokens, "tokens_per_second", f->decode_rate,
                  "share", decode_share(n, f, f->ceilings.bytes_per_second),
                  "sustained_share", decode_share(n, f, f->ceilings.sustained_bytes_per_second),
        "prefill", "tokens", (int)n->options->prompt_tokens, "tokens_per_second", f->prefill_rate, "share", prefill_share(n, f),
        "ranks", ranks), st);
    /* clang-format on */
}

static void print_as_text(const pl_node *n, const figures *f) {
    const pl_settings *s = &n->plan.settings;
    bool on_cpu = s->device == PL_CPU;
    printf("%u x %s", s->ranks, n->plan.ranks[0].device.name);
    if (on_cpu) printf(", %u threads in all", n->setup.threads);
    printf(", %s; the median of %u rounds\n", pl_dtype_name(s->dtype), n->options->rounds);
    printf("  decode, one stream   %10.1f tokens/s  %3.0f%% of %.1f GB/s at peak, %.0f%% of %.1f sustained\n",
           f->decode_rate, 100 * decode_share(n, f, f->ceilings.bytes_per_second),
           f->ceilings.bytes_per_second / 1e9,
           100 * decode_share(n, f, f->ceilings.sustained_bytes_per_second),
           f->ceilings.sustained_bytes_per_second / 1e9);
    printf("  prefill of %-10u%10.1f tokens/s  %3.0f%% of %.0f GFLOP/s in %s\n", n->options->prompt_tokens,
           f->prefill_rate, 100 * prefill_share(n, f), f->ceilings.flops / 1e9,
           pl_dtype_name(on_cpu ? PL_F32 : s->dtype));
}

static bool check_lengths(const pl_node *n, pl_status *st) {
    const pl_options *o = n->options;
    uint32_t longest = PL_MAX(o->prompt_tokens, DECODE_PROMPT_TOKENS + o->decode_tokens) + 1;
    return !n->plan.fits || longest <= n->plan.settings.max_model_len ||
           pl_fail(st, PL_INVALID,
                   "the benchmark needs a context of %u tokens and has %u; lower --prompt-tokens or "
                   "--decode-tokens",
                   longest, n->plan.settings.max_model_len);
}

bool pl_command_bench(const pl_options *o, pl_status *st) {
    pl_node *n = pl_node_create(o, st);
    figures f = {0};
    if (n && pl_node_plan(n, PL_NEED_EVERYTHING, st) && check_lengths(n, st) &&
        pl_node_prepare(n, false, st) && pl_node_load(n, st) && measure(n, &f, st)) {
        if (o->json) {
            print_as_json(n, &f, st);
        } else {
            print_as_text(n, &f);
        }
    }
    return pl_node_destroy(n, st);
}
