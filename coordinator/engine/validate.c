#include "coordinator/engine/validate.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/base/size.h"

/* Real text takes 3 to 5 bytes a token, so no prompt that could fit is refused for its bytes. */
enum { PROMPT_BYTES_PER_TOKEN = 16 };

pl_request pl_request_defaults(void) {
    return (pl_request){.sampling = pl_sampling_params_default(), .add_special_tokens = true};
}

size_t pl_prompt_byte_limit(const pl_settings *settings) {
    return PL_MAX(PL_MIB, (size_t)settings->max_model_len * PROMPT_BYTES_PER_TOKEN);
}

size_t pl_prompt_text_bytes(const pl_prompt *prompt) {
    if (prompt->kind == PL_PROMPT_TEXT || prompt->kind == PL_PROMPT_CONVERSATION) return prompt->text.size;
    size_t bytes = 0;
    for (size_t i = 0; prompt->kind == PL_PROMPT_MESSAGES && i < prompt->count; i++)
        bytes = pl_add(bytes, pl_add(prompt->messages[i].role.size, prompt->messages[i].content.size));
    return bytes;
}

size_t pl_kept_tokens(const pl_request *r, size_t prompt_tokens, const pl_settings *settings) {
    if (r->sampling.truncate_prompt_tokens == 0) return prompt_tokens;
    if (r->sampling.truncate_prompt_tokens > 0)
        return PL_MIN(prompt_tokens, (size_t)r->sampling.truncate_prompt_tokens);
    /* The request did not ask for the default length, so that may take at most half of the context. */
    size_t default_output = PL_MIN(r->sampling.default_max_tokens, settings->max_model_len / 2);
    size_t output = r->sampling.has_max_tokens ? (size_t)r->sampling.max_tokens
                                               : PL_MAX(default_output, (size_t)r->sampling.min_tokens);
    size_t room = pl_sub(settings->max_model_len, r->sampling.has_max_tokens ? output : PL_MAX(output, 1));
    return PL_MIN(prompt_tokens, PL_MAX(room, 1));
}

size_t pl_min_tokens(const pl_request *r, size_t prompt_tokens) {
    return PL_MAX((size_t)r->sampling.min_tokens, pl_sub((size_t)r->min_length, prompt_tokens));
}

bool pl_has_own_stops(const pl_request *r, const pl_served_model *served) {
    const pl_request *defaults = served->text.defaults;
    return r->sampling.stop.count > 0 &&
           !(defaults && r->sampling.stop.items == defaults->sampling.stop.items);
}

pl_sampling_tokens pl_further_end_tokens(const pl_request *r, const pl_served_model *served) {
    const pl_infill *infill = served->text.infill;
    if (r->suffix.size > 0 && infill)
        return (pl_sampling_tokens){infill->end_tokens, infill->end_token_count};
    const pl_guidance *guidance = &served->guidance;
    return (pl_sampling_tokens){guidance->format_end_tokens,
                                r->splits_reply ? guidance->format_end_token_count : 0};
}

size_t pl_end_token_limit(const pl_request *r, const pl_served_model *served) {
    return r->sampling.stop_token_ids.count + served->text.end_token_count +
           pl_further_end_tokens(r, served).count;
}

bool pl_while_prompt(pl_status *st, const pl_request *r, size_t index) {
    return r->prompt_count > 1 && pl_while(st, "reading the batch's prompt at index %zu", index);
}

static bool check_not_negative(const char *name, int64_t value, pl_status *st) {
    return value >= 0 || pl_fail(st, PL_INVALID, "%s is %" PRId64 ", but must be 0 or more", name, value);
}

static bool check_length(const char *name, size_t count, size_t limit, pl_status *st) {
    return count <= limit ||
           pl_fail(st, PL_INVALID, "%s has %zu entries, but may have at most %zu", name, count, limit);
}

bool pl_validate_ids(const char *name, const int32_t *ids, size_t count, uint32_t vocab, pl_status *st) {
    for (size_t i = 0; i < count; i++) {
        if (ids[i] >= 0 && (uint32_t)ids[i] < vocab) continue;
        return pl_fail(st, PL_INVALID, "%s holds token id %d, but this model's vocabulary is from 0 to %u",
                       name, ids[i], vocab - 1);
    }
    return true;
}

bool pl_validate_tokenizer(const char *needed_for, const pl_served_model *served, pl_status *st) {
    return served->text.tokenizer ||
           pl_fail(st, PL_INVALID,
                   "%s needs a tokenizer, and this model has none; use token ids, or add a tokenizer.json to "
                   "the model's folder",
                   needed_for);
}

static bool check_biases(const pl_request *r, const pl_served_model *served, pl_status *st) {
    const pl_sampling_biases *biases = &r->sampling.logit_bias;
    size_t bans = pl_end_token_limit(r, served);
    if (pl_has_min_tokens(r) && biases->count + bans > PL_MAX_BIASES)
        return pl_fail(st, PL_INVALID,
                       "logit_bias has %zu entries and min_tokens bans %zu end tokens, but together they may "
                       "be at most %d",
                       biases->count, bans, PL_MAX_BIASES);
    for (size_t i = 0; i < biases->count; i++)
        if (!pl_validate_ids("logit_bias", &biases->items[i].token, 1, served->settings.model.vocab, st))
            return false;
    return true;
}

static bool check_stops(const pl_sampling_params *p, const pl_served_model *served, pl_status *st) {
    return (p->stop.count == 0 || pl_validate_tokenizer("stop", served, st)) &&
           pl_validate_ids("stop_token_ids", p->stop_token_ids.items, p->stop_token_ids.count,
                           served->settings.model.vocab, st);
}

static bool check_chat(const pl_prompt *prompt, const pl_served_model *served, pl_status *st) {
    const char *reason = served->text.no_chat_reason;
    if (!served->text.chat_template)
        return pl_fail(st, PL_INVALID, "messages cannot be used with this model: %s",
                       reason ? reason : "it has no chat template; send a prompt instead");
    return check_length("messages", prompt->count, PL_MAX_MESSAGES, st);
}

static bool check_text_bytes(size_t bytes, const pl_served_model *served, pl_status *st) {
    size_t limit = pl_prompt_byte_limit(&served->settings);
    return bytes <= limit ||
           pl_fail(
               st, PL_INVALID,
               PL_CONTEXT_REFUSAL
               " %u tokens. However, the prompt has %zu bytes of text, and at most %zu are "
               "read, even to be truncated; shorten it, or start the server with a larger --max-model-len",
               served->settings.max_model_len, bytes, limit);
}

bool pl_validate_prompt(const pl_prompt *prompt, const pl_served_model *served, pl_status *st) {
    if (prompt->kind == PL_PROMPT_TOKENS) return true;
    bool chat = pl_is_chat(prompt->kind);
    if (!pl_validate_tokenizer(chat ? "messages" : "a text prompt", served, st)) return false;
    if (chat && !check_chat(prompt, served, st)) return false;
    return check_text_bytes(pl_prompt_text_bytes(prompt), served, st);
}

/* Some clients also read the three counts, so the sentence keeps OpenAI's form. */
static bool check_fit(const pl_request *r, pl_prompt_kind kind, size_t prompt_tokens,
                      const pl_settings *settings, pl_status *st) {
    size_t output = r->sampling.has_max_tokens ? (size_t)r->sampling.max_tokens
                                               : PL_MAX(pl_min_tokens(r, prompt_tokens), 1);
    size_t total = pl_add(prompt_tokens, output);
    if (total <= settings->max_model_len) return true;

    char remedy[128];
    if (total > settings->model.max_positions) {
        snprintf(remedy, sizeof remedy, " (--max-model-len cannot pass the model's own %u)",
                 settings->model.max_positions);
    } else if (total > (size_t)settings->page_counts[PL_MAIN_POOL] * PL_PAGE_TOKENS) {
        snprintf(remedy, sizeof remedy, ", or start the server with --max-model-len %zu --kv-tokens %zu",
                 total, pl_round_up(total, PL_PAGE_TOKENS));
    } else {
        snprintf(remedy, sizeof remedy, ", or start the server with --max-model-len %zu", total);
    }
    const char *change = prompt_tokens >= settings->max_model_len   ? "shorten the prompt"
                         : r->sampling.has_max_tokens               ? "lower max_tokens"
                         : output == (size_t)r->sampling.min_tokens ? "lower min_tokens"
                                                                    : "lower min_length";
    return pl_fail(st, PL_INVALID,
                   PL_CONTEXT_REFUSAL
                   " %u tokens. However, you requested %zu tokens (%zu in the %s, %zu in the "
                   "completion); %s%s",
                   settings->max_model_len, total, prompt_tokens, pl_is_chat(kind) ? "messages" : "prompt",
                   output, change, remedy);
}

static bool check_max_length(const pl_request *r, size_t prompt_tokens, pl_status *st) {
    return r->sampling.has_max_tokens || r->max_length == 0 || (size_t)r->max_length > prompt_tokens ||
           pl_fail(st, PL_INVALID,
                   "max_length is %" PRId64
                   ", which the prompt's %zu tokens fill; raise it, or use max_new_tokens",
                   r->max_length, prompt_tokens);
}

static bool refuse_empty_prompt(pl_status *st) {
    return pl_fail(st, PL_INVALID, "the prompt is empty; give it some text, token ids or messages");
}

bool pl_validate_tokens(const pl_request *r, pl_prompt_kind kind, const int32_t *tokens, size_t count,
                        const pl_served_model *served, pl_status *st) {
    if (count == 0) return refuse_empty_prompt(st);
    size_t kept = pl_kept_tokens(r, count, &served->settings);
    return check_fit(r, kind, kept, &served->settings, st) && check_max_length(r, kept, st) &&
           pl_validate_ids("the prompt", tokens, count, served->settings.model.vocab, st);
}

static bool check_suffix(const pl_request *r, const pl_served_model *served, pl_status *st) {
    if (r->suffix.size == 0) return true;
    if (!pl_infill_check(served->text.infill ? served->text.infill : &(pl_infill){0}, st)) return false;
    const char *rival = r->echo                              ? "echo"
                        : r->sampling.truncate_prompt_tokens ? "truncate_prompt_tokens"
                                                             : NULL;
    return !rival || pl_fail(st, PL_INVALID, "suffix cannot be used with %s; leave out one of them", rival);
}

static bool check_tools(const pl_request *r, const pl_served_model *served, pl_status *st) {
    if (r->tool_use.count == 0)
        return !r->tool_use.required ||
               pl_fail(st, PL_INVALID,
                       "a tool call is required, but no tools are offered; offer at least one");
    if (!served->text.format.calls)
        return pl_fail(
            st, PL_INVALID,
            "tools cannot be used with this model, since its chat template shows no known format of "
            "tool calls; start the server with --tool-call-parser to name the format, or with a "
            "--chat-template that teaches one");
    return r->splits_reply || pl_fail(st, PL_INVALID, "tools can be used only in a chat; send messages");
}

/* A stop token can come only after a complete answer, which its text would then spoil. */
static bool check_constraint(const pl_request *r, const pl_served_model *served, pl_status *st) {
    if (r->constraint.kind == PL_ANY_ANSWER) return true;
    if (!pl_validate_tokenizer("a constraint", served, st)) return false;
    const pl_sampling_params *p = &r->sampling;
    for (size_t i = 0; p->include_stop_str_in_output && i < p->stop_token_ids.count; i++) {
        int32_t token = p->stop_token_ids.items[i];
        if (p->skip_special_tokens && pl_tokenizer_is_special(served->text.tokenizer, token)) continue;
        return pl_fail(st, PL_INVALID,
                       "include_stop_str_in_output would add the text of stop token %d to a constrained "
                       "answer, which would then be invalid; leave out one of them",
                       token);
    }
    return true;
}

static bool check_prompt(const pl_request *r, const pl_prompt *p, const pl_served_model *served,
                         pl_status *st) {
    if (r->tool_use.count > 0 && !pl_is_chat(p->kind))
        return pl_fail(st, PL_INVALID, "tools can be used only in a chat; send messages instead of a prompt");
    /* The gap may be at the very start of a text, so this prompt may be empty. */
    if (r->suffix.size > 0)
        return p->kind == PL_PROMPT_TEXT
                   ? check_text_bytes(pl_add(p->text.size, r->suffix.size), served, st)
                   : pl_fail(st, PL_INVALID, "suffix needs a prompt of text; send one, or leave out suffix");
    if (p->kind == PL_PROMPT_TOKENS) return pl_validate_tokens(r, p->kind, p->tokens, p->count, served, st);
    if ((p->kind == PL_PROMPT_MESSAGES ? p->count : p->text.size) == 0) return refuse_empty_prompt(st);
    return pl_validate_prompt(p, served, st);
}

static bool has_one_plain_choice(const pl_request *r) {
    const pl_sampling_params *p = &r->sampling;
    return r->prompt_count <= 1 && p->n == 1 && p->best_of <= 1 && !r->echo && !p->has_prompt_logprobs;
}

bool pl_validate_request(const pl_request *r, const pl_served_model *served, pl_status *st) {
    if (!pl_sampling_check(&r->sampling, st) || !check_not_negative("max_length", r->max_length, st) ||
        !check_not_negative("min_length", r->min_length, st) || !check_stops(&r->sampling, served, st) ||
        !check_biases(r, served, st))
        return false;
    if (!check_suffix(r, served, st) || !check_tools(r, served, st) || !check_constraint(r, served, st) ||
        (r->has_thinking_budget && !check_not_negative("the thinking budget", r->thinking_budget, st)))
        return false;
    if (r->replayable && !has_one_plain_choice(r))
        return pl_fail(st, PL_INVALID,
                       "a replayable request may have only one choice, and no echo or prompt logprobs");
    if (r->prompt_count == 0)
        return pl_fail(st, PL_INVALID, "the request has no prompt; give it text, token ids or messages");
    if (!check_length("the batch of prompts", r->prompt_count, PL_MAX_PROMPTS, st)) return false;
    for (size_t i = 0; i < r->prompt_count; i++)
        if (!check_prompt(r, &r->prompts[i], served, st)) return pl_while_prompt(st, r, i);
    return true;
}
