/* suggest.c: tries one kind of remedy after another, and keeps the first that fits of each kind. */
#include "coordinator/plan/suggest.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "coordinator/plan/bisection.h"

typedef struct {
    const pl_planner *original; /* for the command line as it was given */
    const pl_flag_parser *parser;
    pl_plan *refused; /* its plan, which receives the suggestions */

    /* The latest trial. */
    pl_suggestion suggestion;
    pl_planner_config config;
    pl_hardware hardware;
    pl_planner planner;
    pl_plan plan;
} search;

static bool fits_with(search *s, const char *format, ...) PL_PRINTF(2, 3);

/* Plans again with these flags added to the command line. */
static bool fits_with(search *s, const char *format, ...) {
    char *flags = s->suggestion.flags, copy[sizeof s->suggestion.flags];
    va_list args;
    va_start(args, format);
    int length = vsnprintf(flags, sizeof copy, format, args);
    va_end(args);
    if (length < 0 || (size_t)length >= sizeof copy) return false;

    char *words[16], *rest = NULL;
    int count = 0;
    memcpy(copy, flags, sizeof copy);
    for (char *word = strtok_r(copy, " ", &rest); word && count < (int)PL_COUNT(words);
         word = strtok_r(NULL, " ", &rest))
        words[count++] = word;

    pl_status refusal = {0};
    if (!s->parser->parse(s->parser->context, count, words, &s->config, &refusal)) return false;
    const pl_hardware_config *before = &s->original->config->hardware, *after = &s->config.hardware;
    bool other_hardware = after->gpus != before->gpus || after->cpu_only != before->cpu_only;
    s->hardware = *s->original->hardware;
    if (other_hardware && !pl_hardware_survey(after, &s->hardware, &refusal)) return false;
    return pl_planner_init(&s->planner, &s->config, s->original->model, &s->hardware, &refusal) &&
           pl_planner_fit(&s->planner, &s->plan, &refusal) && s->plan.fits;
}

/* Keeps the latest trial, which fitted. If the list is full, it replaces the last suggestion. */
static void keep_trial(search *s, const char *effect) {
    if (s->refused->suggestion_count == PL_MAX_SUGGESTIONS) s->refused->suggestion_count--;
    char slowdown[48] = "";
    if (s->plan.settings.offloaded_kv_layers > 0)
        snprintf(slowdown, sizeof slowdown, ", up to %.1f times slower", pl_plan_slowdown(&s->plan));
    snprintf(s->suggestion.effect, sizeof s->suggestion.effect, "%s; context %u%s", effect,
             s->plan.settings.max_model_len, slowdown);
    s->refused->suggestions[s->refused->suggestion_count++] = s->suggestion;
}

static bool wants_more(const search *s) {
    return s->refused->suggestion_count < PL_MAX_SUGGESTIONS;
}

static void try_narrower_types(search *s) {
    const pl_settings *refused = &s->refused->settings;
    if (refused->dtype == PL_F32 && fits_with(s, "--dtype auto")) keep_trial(s, "16-bit weights");
    if (!pl_is_8_bit(refused->kv_dtype) && fits_with(s, "--kv-cache-dtype int8")) keep_trial(s, "8-bit KV");
}

static void try_smaller_ring(search *s) {
    if (s->original->config->staging_bytes > 16 * PL_MIB && fits_with(s, "--staging 16MiB"))
        keep_trial(s, "a smaller ring");
}

/* Lengthens the list of --gpus with more of the last card that it names. */
static bool fits_on_more_cards(search *s, uint32_t ranks) {
    const pl_planner_config *config = s->original->config;
    const pl_hardware *hw = s->original->hardware;
    char list[sizeof s->suggestion.flags] = "";
    size_t length = 0;
    for (const char *c = config->hardware.gpus; *c && length + 1 < sizeof list; c++)
        if (*c != ' ') list[length++] = *c;
    const char *last = strrchr(list, ',') ? strrchr(list, ',') + 1 : list;
    const char *times = last + strspn(last, "0123456789");
    const char *card = times > last && (*times == 'x' || *times == 'X') ? times + 1 : last;
    if (last == list) return fits_with(s, "--gpus %ux%s --tp %u", ranks, card, ranks);
    return fits_with(s, "--gpus %s,%ux%s --tp %u", list, ranks - hw->gpu_count, card, ranks);
}

static void try_more_ranks(search *s) {
    const pl_hardware *hw = s->original->hardware;
    uint32_t most = hw->hypothetical        ? PL_MAX_RANKS
                    : hw->device == PL_CUDA ? hw->gpu_count
                                            : hw->topology.usable_threads;
    if (hw->device == PL_CPU && s->refused->short_rank < 0) return; /* More ranks would share the same RAM. */
    for (uint32_t ranks = s->refused->settings.ranks + 1; ranks <= PL_MIN(most, (uint32_t)PL_MAX_RANKS);
         ranks += ranks < 8 ? 1 : 8 - ranks % 8) {
        bool needs_cards = hw->hypothetical && ranks > hw->gpu_count;
        if (needs_cards ? fits_on_more_cards(s, ranks) : fits_with(s, "--tp %u", ranks)) {
            keep_trial(s, "more ranks");
            return;
        }
    }
}

static void try_larger_budget(search *s) {
    const pl_planner_config *config = s->original->config;
    if (!wants_more(s) || s->refused->short_rank < 0) return;
    if (config->gpu_memory_utilization > 0 && fits_with(s, "--gpu-memory-utilization 1"))
        keep_trial(s, "all of each GPU");
    size_t most = 0;
    for (const pl_rank_plan *r = s->refused->ranks; r < s->refused->ranks + s->refused->settings.ranks; r++)
        most = PL_MAX(most, pl_add(r->total_bytes, r->reserve_bytes));
    if (config->budget_count && fits_with(s, "--memory %zuMiB", pl_ceil_div(pl_add(most, most / 16), PL_MIB)))
        keep_trial(s, "a larger budget");
}

static void try_smaller_steps(search *s) {
    const pl_settings *refused = &s->refused->settings;
    const pl_planner_config *config = s->original->config;
    if (!wants_more(s) || (!config->max_num_batched_tokens && !config->max_num_seqs)) return;
    for (uint32_t rows = refused->max_rows / 2; rows >= 16; rows /= 2) {
        if (!fits_with(s, "--max-num-batched-tokens %u --max-num-seqs %u", rows,
                       PL_MIN(refused->max_spans, rows / 8)))
            continue;
        keep_trial(s, "smaller steps");
        return;
    }
}

/* It adds 8-bit KV where quantising the weights is not enough. */
static void try_quantising(search *s) {
    static const struct {
        const char *mode, *effect, *effect_with_kv;
    } modes[] = {{"int8", "8-bit weights", "8-bit weights and KV"},
                 {"int4", "4-bit weights", "4-bit weights, 8-bit KV"}};
    for (size_t i = 0; i < PL_COUNT(modes) && wants_more(s); i++) {
        bool alone = fits_with(s, "--quantize %s", modes[i].mode);
        if (!alone && (pl_is_8_bit(s->refused->settings.kv_dtype) ||
                       !fits_with(s, "--quantize %s --kv-cache-dtype int8", modes[i].mode)))
            continue;
        keep_trial(s, alone ? modes[i].effect : modes[i].effect_with_kv);
        return;
    }
}

static void try_offload(search *s) {
    if (!wants_more(s) || s->refused->settings.device == PL_CPU || s->original->config->offload) return;
    if (fits_with(s, "--offload auto")) keep_trial(s, "some layers on the host");
    if (wants_more(s) && !pl_is_8_bit(s->refused->settings.kv_dtype) &&
        !fits_with(s, "--kv-cache-dtype int8") && fits_with(s, "--offload auto --kv-cache-dtype int8"))
        keep_trial(s, "both 8-bit KV and the host");
}

static void try_shorter_queue(search *s) {
    if (s->refused->short_rank < 0 && wants_more(s) &&
        fits_with(s, "--max-queued-requests 64 --max-queued-bytes 4MiB --max-request-bytes 256KiB"))
        keep_trial(s, "a shorter queue");
}

/* The CPU is far slower, so it is suggested only if nothing else keeps the context. */
static void try_cpu(search *s) {
    bool has_live_gpus = s->refused->settings.device == PL_CUDA && !s->original->hardware->hypothetical;
    if (s->refused->suggestion_count == 0 && has_live_gpus && fits_with(s, "--device cpu"))
        keep_trial(s, "no GPU");
}

/* Tries `flag`, and `other_flag` unless it is NULL, with the tokens of this many pages. */
static bool fits_with_pages(search *s, const char *flag, const char *other_flag, uint32_t pages) {
    uint32_t tokens = pages * PL_PAGE_TOKENS;
    return other_flag ? fits_with(s, "%s %u %s %u", flag, tokens, other_flag, tokens)
                      : fits_with(s, "%s %u", flag, tokens);
}

/* Finds the most tokens, in whole pages from `least` up to `most`, with which those flags fit. */
static bool fits_with_fewer(search *s, const char *flag, const char *other_flag, uint32_t least,
                            uint32_t most) {
    pl_bisection range = {.least = (uint32_t)pl_ceil_div(least, PL_PAGE_TOKENS),
                          .most = most / PL_PAGE_TOKENS};
    for (uint32_t pages; pl_bisection_next(&range, &pages);)
        pl_bisection_record(&range, pages, fits_with_pages(s, flag, other_flag, pages));
    return fits_with_pages(s, flag, other_flag, range.least);
}

static void try_less_kv(search *s) {
    const pl_planner_config *config = s->original->config;
    uint32_t context = s->refused->settings.max_model_len;
    if (config->kv_tokens > context && fits_with_fewer(s, "--kv-tokens", NULL, context, config->kv_tokens)) {
        keep_trial(s, "fewer requests at once");
    } else if (fits_with_fewer(s, "--max-model-len", config->kv_tokens ? "--kv-tokens" : NULL, PL_PAGE_TOKENS,
                               context)) {
        keep_trial(s, "a shorter context");
    }
}

void pl_suggest(const pl_planner *planner, const pl_flag_parser *parser, pl_plan *plan) {
    search *s = calloc(1, sizeof *s);
    if (!s) return; /* The refusal is still reported, without suggestions. */
    s->original = planner;
    s->parser = parser;
    s->refused = plan;
    plan->suggestion_count = 0;
    try_narrower_types(s);
    try_smaller_ring(s);
    try_quantising(s);
    try_more_ranks(s);
    try_larger_budget(s);
    try_smaller_steps(s);
    try_offload(s);
    try_shorter_queue(s);
    try_cpu(s);
    try_less_kv(s);
    free(s);
}
