/* unsupported.c: the table of other servers' options, each with its harmless values and a remedy. */
#include "coordinator/api/unsupported.h"

#include "coordinator/api/frontend.h"
#include "coordinator/text/folder.h"

/* The values that change nothing. NOTHING is false, 0, "", [] or {}. Null is always neutral. */
enum { ONLY_NULL = 0, NOTHING = 1, ONE = 2, MINUS_ONE = 4, PLAIN_TEXT = 8, MEDIUM = 16, ANYTHING = 32 };

#define CHATS_ONLY "only the answer to a chat has its reasoning apart; send it to /v1/chat/completions"

/* Names are separated, and surrounded, by spaces. */
static const struct {
    const char *names;
    unsigned neutral;
    const char *reason;
} options[] = {
    /* Who asks, and what becomes of the request. */
    {" user safety_identifier metadata request_id session_id store content_type headers ", ANYTHING, NULL},
    /* Speed and caching. */
    {" service_tier timeout prediction stream_interval use_cache cache_implementation batch_size "
     "num_workers prompt_cache_key prompt_cache_retention prompt_cache_options skip_reading_prefix_cache "
     "num_draft_tokens use_draft_logits prompt_lookup_num_tokens ",
     ANYTHING, NULL},
    /* Settings of what does not happen here: padding, beam search, images and vLLM's other routes. */
    {" spaces_between_special_tokens padding pad_id pad_token_id bos_token_id length_penalty len_penalty "
     "early_stopping beam_search_diversity_rate diversity_penalty media_io_kwargs mm_processor_kwargs "
     "return_token_offsets return_mm_kwargs routed_experts_prompt_start ",
     ANYTHING, NULL},
    {" use_beam_search ", NOTHING, "there is no beam search; use n and best_of"},
    {" beam_width num_beams num_beam_groups ", NOTHING | ONE, "there is no beam search; use n and best_of"},
    {" modalities ", NOTHING | PLAIN_TEXT, "answers are text"},
    /* Constraints: those that another route takes, and those that none does. */
    {" response_format ", NOTHING | PLAIN_TEXT, "send it to /v1/chat/completions or /v1/completions"},
    {" structured_outputs guided_json guided_regex guided_choice guided_decoding guided_decoding_guide_type "
     "guided_decoding_guide ",
     NOTHING, "send structured_outputs to /v1/chat/completions or /v1/completions"},
    {" guided_decoding_backend disable_fallback ", ANYTHING, NULL}, /* There is one, which is exact. */
    {" grammar guided_grammar ", NOTHING, "use a JSON schema, a regex or a choice"},
    {" structural_tag ", NOTHING, "use tools, whose calls are held to their schemas"},
    {" whitespace_pattern guided_whitespace_pattern disable_any_whitespace ", NOTHING,
     "JSON may always have a bounded amount of white space; use a regex for an exact layout"},
    {" disable_additional_properties ", NOTHING, "set additionalProperties to false in the schema"},
    {" bad_words allowed_token_ids embedding_bias_words embedding_bias_weights logits_processors "
     "no_repeat_ngram_size bad_words_ids suppress_tokens begin_suppress_tokens sequence_bias "
     "repetition_detection ",
     NOTHING, "use logit_bias or the penalties"},
    {" typical_p ", ONE, "use top_p, top_k or min_p"},
    {" epsilon_cutoff eta_cutoff penalty_alpha ", NOTHING, "use top_p, top_k or min_p"},
    {" logprob_token_ids ", NOTHING,
     "ask for the likeliest tokens, or score each candidate with prompt_logprobs"},
    {" verbosity ", MEDIUM, "ask for the length in the prompt, or set max_tokens"},
    {" watermarking watermarking_config ", NOTHING, "text is never watermarked"},
    {" moderation ", ONLY_NULL, "there is no moderation model; check the text yourself"},
    {" web_search_options ", ONLY_NULL, "there is no web search; offer one in tools"},
    {" kv_transfer_params ec_transfer_params ", NOTHING, "each request runs wholly on this server"},
    {" vllm_xargs extra_args ", NOTHING, "there are no extensions to take it"},
    {" prefix ", NOTHING, "put it before the prompt"},
    {" suffix ", NOTHING, "send it to /v1/completions"},
    {" echo ", NOTHING, "use exclude_input_in_output or return_full_text"},
    {" details ", NOTHING, "use return_finish_reason and return_logprobs"},
    {" chat_template ", NOTHING, "start the server with --chat-template"},
    {" reasoning_effort ", NOTHING, CHATS_ONLY},
    {" include_reasoning ", ONE, CHATS_ONLY},
    {" thinking_token_budget ", MINUS_ONE, CHATS_ONLY},
    {" reasoning thinking enable_thinking ", ONLY_NULL,
     "use reasoning_effort, which may be \"none\", or thinking_token_budget"},
    {" lora_name lora_task_id lora_weights lora_config prompt_embedding_table prompt_vocab_size "
     "prompt_table_extra_id prompt_embeds ",
     NOTHING, "there are no adapters; merge them into the checkpoint"},
    {" image images image_input image_data image_url pixel_values audio audio_data video videos video_data "
     "multi_modal_data decoder_text_input embedding_request ",
     NOTHING, "only text is continued"},
    {" return_context_logits return_generation_logits ", NOTHING,
     "logits are never kept; ask for logprobs or prompt_logprobs"},
    {" return_perf_metrics return_kv_cache_reuse_stats ", NOTHING, "read /metrics"},
    {" sequence_id sequence_start sequence_end ", NOTHING,
     "requests keep no state; send the whole prompt each time"},
    {" clean_up_tokenization_spaces return_tensors ", NOTHING, "the answer is the tokens' text as it is"},
    {" detokenize return_text ", ONE, "the answer always has its text"},
};

static bool lists(const char *names, const char *name) {
    size_t length = strlen(name);
    if (length == 0 || strchr(name, ' ')) return false;
    for (const char *at = names; (at = strstr(at + 1, name));)
        if (at[-1] == ' ' && at[length] == ' ') return true;
    return false;
}

static bool is_nothing(const json_t *value) {
    if (json_is_array(value)) return json_array_size(value) == 0;
    if (json_is_object(value)) return json_object_size(value) == 0;
    if (json_is_string(value)) return json_string_length(value) == 0;
    return !json_is_true(value) && json_number_value(value) == 0;
}

/* {"type": "text"} or ["text"]. */
static bool is_plain_text(const json_t *value) {
    const json_t *kind =
        json_array_size(value) == 1 ? json_array_get(value, 0) : json_object_get(value, "type");
    return pl_slice_is(pl_slice_of_json(kind), "text");
}

static bool is_neutral(const json_t *value, unsigned neutral) {
    return neutral & ANYTHING || (neutral & NOTHING && is_nothing(value)) ||
           (neutral & ONE && (json_is_true(value) || json_number_value(value) == 1)) ||
           (neutral & MINUS_ONE && json_number_value(value) == -1) ||
           (neutral & MEDIUM && pl_slice_is(pl_slice_of_json(value), "medium")) ||
           (neutral & PLAIN_TEXT && is_plain_text(value));
}

bool pl_check_unsupported(const char *name, const json_t *value, pl_status *st) {
    for (size_t i = 0; i < PL_COUNT(options); i++)
        if (lists(options[i].names, name))
            return is_neutral(value, options[i].neutral) ||
                   pl_fail(st, PL_INVALID, "%s is not supported with this value: %s", name,
                           options[i].reason);
    return pl_fail(st, PL_INVALID, "\"%.*s\" is not an option here; check its spelling, or leave it out",
                   PL_QUOTE(pl_slice_of(name)));
}
