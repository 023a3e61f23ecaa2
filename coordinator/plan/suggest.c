/* suggest.c: looks for flags that make a model fit. Those that keep the asked context come first. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "coordinator/plan/gpus.h"
#include "coordinator/plan/planner.h"

typedef struct {
    const pl_setup *asked;
    pl_plan *refused;

    /* The latest trial. */
    pl_suggestion suggestion;
    pl_options options;
    pl_machine machine;
    pl_setup setup;
    pl_plan plan;
} search;

static bool fits(search *s, const char *format, ...) PL_PRINTF(2, 3);

static bool fits(search *s, const char *format, ...) {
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

    const pl_plan_inputs *asked = &s->asked->inputs;
    pl_status refusal = {0};
    s->options = *asked->options;
    s->machine = *asked->machine;
    if (!pl_options_apply_flags(&s->options, count, words, &refusal)) return false;
    bool moved = s->options.gpus != asked->options->gpus || s->options.device != asked->options->device;
    if (moved && !pl_machine_survey(&s->options, &s->machine, &refusal)) return false;
    return pl_setup_make(&(pl_plan_inputs){&s->options, asked->config, &s->machine}, &s->setup, &refusal) &&
           pl_setup_fit(&s->setup, &s->plan, &refusal) && s->plan.fits;
}

/* Keeps the latest trial, which fitted. */
static void keep(search *s, const char *effect) {
    if (s->refused->suggestion_count == PL_MAX_SUGGESTIONS) s->refused->suggestion_count--;
    char slowdown[48] = "";
    if (s->plan.settings.offloaded_kv_layers > 0)
        snprintf(slowdown, sizeof slowdown, ", up to %.1f times slower", pl_plan_slowdown(&s->plan));
    snprintf(s->suggestion.effect, sizeof s->suggestion.effect, "%s; context %u%s", effect,
             s->plan.settings.max_model_len, slowdown);
    s->refused->suggestions[s->refused->suggestion_count++] = s->suggestion;
}

static bool has_room(const search *s) {
    return s->refused->suggestion_count < PL_MAX_SUGGESTIONS;
}

/* With --gpus, more of the last card that was named. */
static bool fits_on_more_cards(search *s, uint32_t ranks) {
    const pl_options *o = s->asked->inputs.options;
    const pl_machine *m = s->asked->inputs.machine;
    char list[sizeof s->suggestion.flags] = "";
    size_t length = 0;
    for (const char *c = o->gpus; *c && length + 1 < sizeof list; c++)
        if (*c != ' ') list[length++] = *c;
    const char *last = strrchr(list, ',') ? strrchr(list, ',') + 1 : list;
    const char *times = last + strspn(last, "0123456789");
    const char *card = times > last && (*times == 'x' || *times == 'X') ? times + 1 : last;
    if (last == list) return fits(s, "--gpus %ux%s --tp %u", ranks, card, ranks);
    return fits(s, "--gpus %s,%ux%s --tp %u", list, ranks - m->gpu_count, card, ranks);
}

static void try_more_ranks(search *s) {
    const pl_machine *m = s->asked->inputs.machine;
    uint32_t most = m->elsewhere           ? PL_MAX_RANKS
                    : m->device == PL_CUDA ? m->gpu_count
                                           : m->topology.usable_threads;
    if (m->device == PL_CPU && s->refused->short_rank < 0) return; /* they would share the same memory */
    for (uint32_t ranks = s->refused->settings.ranks + 1; ranks <= PL_MIN(most, (uint32_t)PL_MAX_RANKS);
         ranks += ranks < 8 ? 1 : 8 - ranks % 8) {
        bool buying = m->elsewhere && ranks > m->gpu_count;
        if (buying ? fits_on_more_cards(s, ranks) : fits(s, "--tp %u", ranks)) {
            keep(s, "more ranks");
            return;
        }
    }
}

static void try_larger_budget(search *s) {
    const pl_options *o = s->asked->inputs.options;
    if (!has_room(s) || s->refused->short_rank < 0) return;
    if (o->gpu_memory_utilization > 0 && fits(s, "--gpu-memory-utilization 1")) keep(s, "all of each GPU");
    size_t most = 0;
    for (const pl_rank_plan *r = s->refused->ranks; r < s->refused->ranks + s->refused->settings.ranks; r++)
        most = PL_MAX(most, pl_add(r->total_bytes, r->reserve_bytes));
    if (o->memory.count && fits(s, "--memory %zuMiB", pl_ceil_div(pl_add(most, most / 16), PL_MIB)))
        keep(s, "a larger budget");
}

static void try_smaller_steps(search *s) {
    const pl_settings *refused = &s->refused->settings;
    const pl_options *o = s->asked->inputs.options;
    if (!has_room(s) || (!o->max_num_batched_tokens && !o->max_num_seqs)) return;
    for (uint32_t rows = refused->max_rows / 2; rows >= 16; rows /= 2) {
        if (!fits(s, "--max-num-batched-tokens %u --max-num-seqs %u", rows,
                  PL_MIN(refused->max_spans, rows / 8)))
            continue;
        keep(s, "smaller steps");
        return;
    }
}

/* With 8-bit KV too, where that is what it takes. */
static void try_quantising(search *s) {
    static const struct {
        const char *mode, *effect, *effect_with_kv;
    } modes[] = {{"int8", "8-bit weights", "8-bit weights and KV"},
                 {"int4", "4-bit weights", "4-bit weights, 8-bit KV"}};
    for (size_t i = 0; i < PL_COUNT(modes) && has_room(s); i++) {
        bool alone = fits(s, "--quantize %s", modes[i].mode);
        if (!alone && (s->refused->settings.kv_dtype == PL_INT8 ||
                       !fits(s, "--quantize %s --kv-cache-dtype int8", modes[i].mode)))
            continue;
        keep(s, alone ? modes[i].effect : modes[i].effect_with_kv);
        return;
    }
}

static void try_offload(search *s) {
    if (!has_room(s) || s->refused->settings.device == PL_CPU || s->asked->inputs.options->offload) return;
    if (fits(s, "--offload auto")) keep(s, "some layers on the host");
    if (has_room(s) && s->refused->settings.kv_dtype != PL_INT8 && !fits(s, "--kv-cache-dtype int8") &&
        fits(s, "--offload auto --kv-cache-dtype int8"))
        keep(s, "both 8-bit KV and the host");
}

/* Finds the most tokens, in whole pages from `least` up to `most`, with which `flag` and `other_flag` fit. */
static bool fits_with_fewer(search *s, const char *flag, const char *other_flag, uint32_t least,
                            uint32_t most) {
    uint32_t low = (uint32_t)pl_ceil_div(least, PL_PAGE_TOKENS), high = PL_MAX(most / PL_PAGE_TOKENS, low);
    for (bool settled = false;; settled = low == high) {
        uint32_t pages = settled ? low : high - (high - low) / 2, tokens = pages * PL_PAGE_TOKENS;
        bool fitted = other_flag ? fits(s, "%s %u %s %u", flag, tokens, other_flag, tokens)
                                 : fits(s, "%s %u", flag, tokens);
        if (settled || (!fitted && pages == low)) return fitted;
        if (fitted) {
            low = pages;
        } else {
            high = pages - 1;
        }
    }
}

static void try_less_kv(search *s) {
    const pl_options *o = s->asked->inputs.options;
    uint32_t context = s->refused->settings.max_model_len;
    if (o->kv_tokens > context && fits_with_fewer(s, "--kv-tokens", NULL, context, o->kv_tokens)) {
        keep(s, "fewer requests at once");
    } else if (fits_with_fewer(s, "--max-model-len", o->kv_tokens ? "--kv-tokens" : NULL, PL_PAGE_TOKENS,
                               context)) {
        keep(s, "a shorter context");
    }
}

void pl_suggest(const pl_setup *setup, pl_plan *plan) {
    search *s = calloc(1, sizeof *s);
    if (!s) return; /* the refusal stands without them */
    s->asked = setup;
    s->refused = plan;
    plan->suggestion_count = 0;
    if (plan->settings.dtype == PL_F32 && fits(s, "--dtype auto")) keep(s, "16-bit weights");
    if (plan->settings.kv_dtype != PL_INT8 && fits(s, "--kv-cache-dtype int8")) keep(s, "8-bit KV");
    if (setup->inputs.options->staging_bytes > 16 * PL_MIB && fits(s, "--staging 16MiB"))
        keep(s, "a smaller ring");
    try_quantising(s);
    try_more_ranks(s);
    try_larger_budget(s);
    try_smaller_steps(s);
    try_offload(s);
    if (plan->short_rank < 0 && has_room(s) &&
        fits(s, "--max-queued-requests 64 --max-queued-bytes 4MiB --max-request-bytes 256KiB"))
        keep(s, "a shorter queue");
    if (plan->suggestion_count == 0 && plan->settings.device == PL_CUDA &&
        !setup->inputs.machine->elsewhere && fits(s, "--device cpu"))
        keep(s, "no GPU");
    try_less_kv(s);
    free(s);
}
