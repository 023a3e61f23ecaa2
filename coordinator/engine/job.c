#include "coordinator/engine/job.h"

#include <float.h>
#include <gnutls/crypto.h>
#include <math.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "common/base/wait.h"

/* A lower temperature would overflow the logits, and is treated as greedy, which picks the same token. */
#define LOWEST_TEMPERATURE 1e-5

/* A job is one block, with a region for each type. Each pointer is to the unused part of its region. */
typedef struct {
    pl_job *job;
    pl_prompt *prompts;
    int32_t **encoded;
    pl_message *messages;
    int32_t *tokens;
    char *text;
    pl_bias *biases;
    pl_tool *tools;
    uint8_t *starts;
} regions;

static size_t option_text_bytes(const pl_request *r) {
    size_t bytes = r->chat_echo.size + r->suffix.size + r->constraint.text.size;
    for (size_t i = 0; i < r->tool_use.count; i++)
        bytes += r->tool_use.tools[i].name.size + r->tool_use.tools[i].parameters.size;
    return bytes;
}

static void lay_out(pl_arena *a, const pl_request *r, const pl_served_model *served, regions *p) {
    size_t messages = 0;
    size_t tokens = pl_end_token_limit(r, served);
    size_t text_bytes = option_text_bytes(r);
    for (size_t i = 0; i < r->prompt_count; i++) {
        const pl_prompt *prompt = &r->prompts[i];
        if (prompt->kind == PL_PROMPT_MESSAGES) messages += prompt->count;
        if (prompt->kind == PL_PROMPT_TOKENS) tokens += pl_kept_tokens(r, prompt->count, &served->settings);
        text_bytes += pl_prompt_text_bytes(prompt);
    }
    size_t early_biases =
        pl_has_min_tokens(r) ? r->sampling.logit_bias.count + pl_end_token_limit(r, served) : 0;
    p->job = pl_take(a, 1, sizeof *p->job);
    p->prompts = pl_take(a, r->prompt_count, sizeof *p->prompts);
    p->encoded = pl_take(a, r->prompt_count, sizeof *p->encoded);
    p->messages = pl_take(a, messages, sizeof *p->messages);
    p->tokens = pl_take(a, tokens, sizeof *p->tokens);
    p->text = pl_take(a, text_bytes, 1);
    p->biases = pl_take(a, r->sampling.logit_bias.count + early_biases, sizeof *p->biases);
    p->tools = pl_take(a, r->tool_use.count, sizeof *p->tools);
    p->starts = pl_take(a, r->splits_reply ? r->prompt_count : 0, sizeof *p->starts);
}

static size_t block_bytes(const pl_request *r, const pl_served_model *served) {
    pl_arena count = {0};
    lay_out(&count, r, served, &(regions){0});
    return count.used;
}

size_t pl_job_bytes(const pl_request *r, const pl_served_model *served) {
    size_t stop_bytes = 0;
    for (size_t i = 0; i < r->sampling.stop.count; i++) stop_bytes += r->sampling.stop.items[i].size;
    return pl_add(block_bytes(r, served), r->sampling.stop.count > 0 ? pl_stops_host_bytes(stop_bytes) : 0);
}

static pl_slice copy_text(regions *p, pl_slice text) {
    if (text.size == 0) return (pl_slice){"", 0};
    pl_slice copy = {memcpy(p->text, text.data, text.size), text.size};
    p->text += text.size;
    return copy;
}

static int32_t *copy_tokens(regions *p, const int32_t *tokens, size_t count) {
    int32_t *copy = p->tokens;
    for (size_t i = 0; i < count; i++) *p->tokens++ = tokens[i];
    return copy;
}

static pl_prompt copy_prompt(regions *p, const pl_prompt *from) {
    const pl_request *r = &p->job->request;
    pl_prompt to = {.kind = from->kind,
                    .opens_message = from->opens_message || from->kind == PL_PROMPT_MESSAGES,
                    .count = from->count};
    switch (from->kind) {
    case PL_PROMPT_TEXT:
    case PL_PROMPT_CONVERSATION: to.text = copy_text(p, from->text); break;
    case PL_PROMPT_TOKENS:
        to.count = pl_kept_tokens(r, from->count, &p->job->served->settings);
        to.tokens = copy_tokens(
            p, from->tokens + (r->sampling.truncation_side == PL_TRUNCATE_RIGHT ? 0 : from->count - to.count),
            to.count);
        break;
    case PL_PROMPT_MESSAGES:
        to.messages = p->messages;
        for (size_t i = 0; i < from->count; i++, p->messages++) {
            p->messages->role = copy_text(p, from->messages[i].role);
            p->messages->content = copy_text(p, from->messages[i].content);
        }
        break;
    }
    return to;
}

static void copy_option_texts(regions *p, pl_request *r) {
    r->chat_echo = copy_text(p, r->chat_echo);
    r->suffix = copy_text(p, r->suffix);
    r->constraint.text = copy_text(p, r->constraint.text);
    for (size_t i = 0; i < r->tool_use.count; i++) {
        p->tools[i] = r->tool_use.tools[i];
        p->tools[i].name = copy_text(p, p->tools[i].name);
        p->tools[i].parameters = copy_text(p, p->tools[i].parameters);
    }
    r->tool_use.tools = p->tools;
}

static pl_bias_list copy_biases(regions *p, const pl_request *r) {
    pl_bias_list list = {p->biases, (uint32_t)r->sampling.logit_bias.count};
    for (size_t i = 0; i < r->sampling.logit_bias.count; i++) *p->biases++ = r->sampling.logit_bias.items[i];
    return list;
}

/* The list must be the last one copied, so that it can grow in place. */
static void ban(regions *p, pl_bias_list *list, int32_t token) {
    pl_bias *bias = p->biases - list->count;
    while (bias < p->biases && bias->token != token) bias++;
    *bias = (pl_bias){token, -INFINITY};
    if (bias < p->biases) return;
    p->biases++;
    list->count++;
}

/* As in vLLM, min_tokens bans the model's end tokens even where ignore_eos makes them end nothing. */
static void copy_end_tokens_and_biases(regions *p, const pl_request *r, pl_job *job) {
    const pl_engine_text *text = &job->served->text;
    job->end_tokens = copy_tokens(p, r->sampling.stop_token_ids.items, r->sampling.stop_token_ids.count);
    copy_tokens(p, text->end_tokens, text->end_token_count);
    pl_sampling_tokens further = pl_further_end_tokens(r, job->served);
    copy_tokens(p, further.items, further.count);
    size_t count = job->early_ban_count = pl_end_token_limit(r, job->served);
    job->end_token_count = r->sampling.ignore_eos ? r->sampling.stop_token_ids.count : count;
    job->biases = copy_biases(p, r);
    if (!pl_has_min_tokens(r)) return;
    job->early_biases = copy_biases(p, r);
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)job->end_tokens[i] < job->served->settings.model.vocab)
            ban(p, &job->early_biases, job->end_tokens[i]);
}

/* This is where a sampling option that the kernels act on reaches them. */
static pl_sampler sampler_of(const pl_sampling_params *p, const pl_job *job) {
    bool scored = p->has_logprobs || pl_job_picks_best(job);
    return (pl_sampler){
        .temperature = p->temperature < LOWEST_TEMPERATURE ? 0 : (float)p->temperature,
        .top_p = fmaxf((float)p->top_p, FLT_MIN),
        .min_p = (float)p->min_p,
        .top_k = p->top_k > 0 && p->top_k < job->served->settings.model.vocab ? (uint32_t)p->top_k : 0,
        .repetition_penalty = (float)p->repetition_penalty,
        .presence_penalty = (float)p->presence_penalty,
        .frequency_penalty = (float)p->frequency_penalty,
        .logprobs = (int16_t)(scored ? (int)job->alternatives : -1)};
}

static pl_request without_lists(pl_request r) {
    r.prompts = NULL;
    r.sampling.logit_bias.items = NULL;
    r.sampling.stop.items = NULL;
    r.sampling.cache_salt = (pl_slice){0};
    r.sampling.stop_token_ids.items = NULL;
    return r;
}

static bool compile_stops(const pl_request *r, pl_job *job, pl_status *st) {
    if (r->sampling.stop.count == 0) return true;
    job->stops = pl_stops_create(r->sampling.stop.items, r->sampling.stop.count, st);
    return job->stops != NULL;
}

/* The salt is hashed to a fixed length first, so that no salt can imitate part of another tenant's digest. */
static bool find_cache_scope(const pl_request *r, pl_cache_scope *scope, pl_status *st) {
    struct {
        pl_tenant tenant;
        uint8_t salt[sizeof *scope];
    } parts = {.tenant = r->tenant};
    pl_slice salt = r->sampling.cache_salt;
    return ((salt.size == 0 || gnutls_hash_fast(GNUTLS_DIG_SHA256, salt.data, salt.size, parts.salt) == 0) &&
            gnutls_hash_fast(GNUTLS_DIG_SHA256, &parts, sizeof parts, scope) == 0) ||
           pl_fail(st, PL_INTERNAL, "GnuTLS cannot compute the SHA-256 that keeps callers' caches apart");
}

pl_job *pl_job_create(const pl_request *r, const pl_served_model *served, uint64_t nonce, bool prefix_caching,
                      pl_status *st) {
    pl_arena block = {.size = block_bytes(r, served)};
    block.base = aligned_alloc(PL_ARENA_ALIGN, block.size);
    if (!block.base) {
        pl_fail_memory(st);
        return NULL;
    }
    regions p;
    lay_out(&block, r, served, &p);
    int64_t vocab = served->settings.model.vocab;
    pl_job *job = p.job;
    *job = (pl_job){
        .request = without_lists(*r),
        .served = served,
        .block_bytes = block.size,
        .prompts = p.prompts,
        .encoded = p.encoded,
        .n = (uint32_t)r->sampling.n,
        .best_of = (uint32_t)PL_MAX(r->sampling.best_of, r->sampling.n),
        .alternatives = r->sampling.has_logprobs ? (uint32_t)PL_MIN(r->sampling.logprobs, vocab) : 0,
        .prompt_alternatives =
            r->sampling.has_prompt_logprobs ? (uint32_t)PL_MIN(r->sampling.prompt_logprobs, vocab) : 0,
        .has_own_stops = pl_has_own_stops(r, served),
        .format = r->splits_reply ? served->text.format : (pl_reply_format){0},
        .starts = p.starts,
        .submitted_ns = pl_now_ns(),
        .nonce = nonce,
        .prefix_caching = prefix_caching};
    copy_option_texts(&p, &job->request);
    job->sampler = sampler_of(&r->sampling, job);
    for (size_t i = 0; i < r->prompt_count; i++) {
        job->prompts[i] = copy_prompt(&p, &r->prompts[i]);
        job->encoded[i] = NULL;
        if (job->starts) job->starts[i] = PL_IN_CONTENT;
    }
    copy_end_tokens_and_biases(&p, r, job);
    if (find_cache_scope(r, &job->cache_scope, st) && compile_stops(r, job, st)) return job;
    pl_job_free(job);
    return NULL;
}

void pl_job_free(pl_job *job) {
    if (!job) return;
    for (size_t i = 0; i < job->request.prompt_count; i++) free(job->encoded[i]);
    pl_buffer_free(&job->rendered_chat);
    if (job->stops) pl_stops_free(job->stops);
    pl_arena_forget(job, job->block_bytes);
    free(job);
}

/* As in the `tokenizers` library, the tokens that were added around a text, such as BOS, are kept. */
static void copy_kept(const pl_job *job, bool has_added, const int32_t *tokens, size_t count, int32_t *copy,
                      size_t kept) {
    size_t leading = job->served->leading_tokens, trailing = job->served->trailing_tokens;
    if (!has_added || leading + trailing >= kept) leading = trailing = 0;
    size_t head = job->request.sampling.truncation_side == PL_TRUNCATE_RIGHT ? kept - trailing : leading,
           tail = kept - head;
    memcpy(copy, tokens, head * sizeof *copy);
    memcpy(copy + head, tokens + count - tail, tail * sizeof *copy);
}

bool pl_job_set_tokens(pl_job *job, size_t prompt, const int32_t *tokens, size_t count, pl_status *st) {
    const pl_request *r = &job->request;
    pl_prompt *p = &job->prompts[prompt];
    size_t kept = pl_kept_tokens(r, count, &job->served->settings);
    int32_t *copy = job->encoded[prompt] = malloc(kept * sizeof *copy);
    if (!copy) return pl_fail_memory(st);
    copy_kept(job, p->kind != PL_PROMPT_MESSAGES && r->add_special_tokens, tokens, count, copy, kept);
    if (p->kind != PL_PROMPT_TEXT) {
        p->text = r->chat_echo;
    } else if (kept < count && !r->echoes_uncut) {
        p->text = (pl_slice){0};
    }
    *p = (pl_prompt){.kind = PL_PROMPT_TOKENS,
                     .opens_message = p->opens_message,
                     .text = p->text,
                     .tokens = copy,
                     .count = kept};
    return true;
}

uint32_t pl_job_max_tokens(const pl_job *job, size_t prompt) {
    const pl_request *r = &job->request;
    if (r->sampling.has_max_tokens) return (uint32_t)r->sampling.max_tokens;
    size_t count = job->prompts[prompt].count, room = job->served->settings.max_model_len - count;
    if (r->max_length > 0) return (uint32_t)PL_MIN((size_t)r->max_length - count, room);
    if (r->sampling.default_max_tokens == 0) return (uint32_t)room;
    return (uint32_t)PL_MIN(PL_MAX(r->sampling.default_max_tokens, pl_min_tokens(r, count)), room);
}

uint32_t pl_job_min_tokens(const pl_job *job, size_t prompt) {
    return (uint32_t)PL_MIN(pl_min_tokens(&job->request, job->prompts[prompt].count), UINT32_MAX);
}

/* A seeded prompt draws the same numbers at any position in a batch. Without prefix caching, a prompt
 * has a cache scope of its own, in which its choices still share its pages. */
pl_sequence pl_job_sequence(const pl_job *job, size_t prompt, uint32_t choice) {
    const pl_request *r = &job->request;
    uint64_t unique = pl_random_at(job->nonce, prompt);
    bool scores = r->sampling.has_prompt_logprobs && choice == 0;
    pl_sequence seq = {.prompt = job->prompts[prompt].tokens,
                       .prompt_tokens = (uint32_t)job->prompts[prompt].count,
                       .max_tokens = pl_job_max_tokens(job, prompt),
                       .prompt_logprobs = scores ? (int32_t)job->prompt_alternatives : -1,
                       .sampler = job->sampler,
                       .biases = job->biases,
                       .early_biases = job->early_biases,
                       .min_tokens = pl_job_min_tokens(job, prompt),
                       .cache_scope = job->cache_scope};
    if (!job->prefix_caching) seq.cache_scope.words[0] ^= unique;
    seq.sampler.key = pl_random_at(r->sampling.has_seed ? (uint64_t)r->sampling.seed : unique, choice);
    return seq;
}

bool pl_job_is_end_token(const pl_job *job, int32_t token) {
    for (size_t i = 0; i < job->end_token_count; i++)
        if (job->end_tokens[i] == token) return true;
    return false;
}

pl_decoder pl_job_decoder(const pl_job *job, size_t prompt) {
    bool has_markup = job->format.reasoning || job->request.tool_use.count > 0;
    pl_decoder_options options = {.stops = job->stops,
                                  .keeps_stop_string = job->request.sampling.include_stop_str_in_output,
                                  .skip_special_tokens = job->request.sampling.skip_special_tokens,
                                  .fences_skipped = has_markup,
                                  .continues = !job->prompts[prompt].opens_message};
    return pl_decoder_start(job->served->text.tokenizer, options);
}

pl_decoder pl_job_echo_decoder(const pl_job *job) {
    return pl_decoder_start(job->served->text.tokenizer, (pl_decoder_options){0});
}
