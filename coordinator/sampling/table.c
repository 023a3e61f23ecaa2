/* table.c: the rows of the sampling options, in the order in which the manual lists them. */
#include "coordinator/sampling/table.h"

#include <math.h>

#include "common/base/size.h"
#include "coordinator/text/stops.h"

/* A row takes its name, its place and its kind from its field, so that they cannot disagree. */
/* clang-format off */
#define KIND_OF(field) _Generic((pl_sampling_params){0}.field,                                               \
    bool: PL_SAMPLING_FLAG,                                                                                  \
    int64_t: PL_SAMPLING_INTEGER,                                                                            \
    double: PL_SAMPLING_REAL,                                                                                \
    unsigned: PL_SAMPLING_WORD,                                                                              \
    pl_slice: PL_SAMPLING_TEXT,                                                                              \
    pl_sampling_strings: PL_SAMPLING_STRINGS,                                                                \
    pl_sampling_tokens: PL_SAMPLING_TOKENS,                                                                  \
    pl_sampling_biases: PL_SAMPLING_BIASES)
#define FIELD(field) .name = #field, .kind = KIND_OF(field), .offset = offsetof(pl_sampling_params, field)
#define OPTIONAL_FIELD(field) FIELD(field), .has_offset = offsetof(pl_sampling_params, has_##field)
#define RANGE(from, to) .low = (from), .high = (to)

const pl_sampling_option pl_sampling_options[] = {
    /* The outer limits of temperature and repetition_penalty keep the logits within fp32. */
    {FIELD(temperature), RANGE(0, 1000), .default_value = 1,
     .generation_config_key = "temperature", .gguf_key = "sampling.temp", .on_command_line = true,
     .help = "Divides the logits. At 0, the likeliest token is always taken."},
    {FIELD(top_p), RANGE(0, 1), .excludes_low = true, .default_value = 1,
     .generation_config_key = "top_p", .gguf_key = "sampling.top_p", .on_command_line = true,
     .help = "Keeps the fewest tokens whose probabilities sum to this."},
    {FIELD(top_k), RANGE(-1, INFINITY),
     .generation_config_key = "top_k", .gguf_key = "sampling.top_k", .on_command_line = true,
     .help = "Keeps this many of the likeliest tokens. Both 0 and -1 keep all."},
    {FIELD(min_p), RANGE(0, 1),
     .generation_config_key = "min_p", .gguf_key = "sampling.min_p",
     .help = "Drops tokens whose probability is below this share of the likeliest one's."},
    {OPTIONAL_FIELD(seed), RANGE(-INFINITY, INFINITY), .takes_unsigned = true, .default_text = "a fresh one",
     .aliases[PL_OPEN_INFERENCE_API] = {"random_seed"}, .on_command_line = true,
     .help = "Makes the draws repeatable."},
    {FIELD(repetition_penalty), RANGE(0.001, 1000), .default_value = 1,
     .generation_config_key = "repetition_penalty", .gguf_key = "sampling.penalty_repeat",
     .help = "Above 1, it discourages tokens that are in the prompt or the output."},
    {FIELD(presence_penalty), RANGE(-2, 2),
     .help = "It is subtracted from the logit of each token that is in the output."},
    {FIELD(frequency_penalty), RANGE(-2, 2),
     .help = "It is subtracted from a token's logit once for each time that the token is in the output."},
    {FIELD(logit_bias), RANGE(-100, 100), .max_items = PL_MAX_BIASES,
     .help = "Maps token ids to numbers that are added to their logits."},

    {FIELD(n), RANGE(1, PL_MAX_CHOICES), .default_value = 1,
     .aliases[PL_OPEN_INFERENCE_API] = {"num_return_sequences"},
     .help = "Gives this many choices for each prompt."},
    {FIELD(best_of), RANGE(1, PL_MAX_CHOICES), .default_text = "n",
     .help = "Makes this many choices, at least n, and then sends the n with the highest mean logprob."},
    {OPTIONAL_FIELD(max_tokens), RANGE(0, INFINITY), .default_text = "the rest of the context",
     .aliases = {[PL_CHAT_API] = {"max_completion_tokens"}, [PL_OPEN_INFERENCE_API] = {"max_new_tokens"}},
     .generation_config_key = "max_new_tokens", .on_command_line = true,
     .help = "Ends a choice at this many tokens. At 0, the prompt is only scored."},
    {FIELD(min_tokens), RANGE(0, INFINITY),
     .aliases[PL_OPEN_INFERENCE_API] = {"min_new_tokens"},
     .help = "Keeps a choice from stopping before it has this many tokens, which is at most max_tokens."},
    {FIELD(stop), RANGE(1, PL_MAX_STOP_BYTES), .max_items = PL_MAX_STOPS,
     .aliases[PL_OPEN_INFERENCE_API] = {"stop_words", "stop_sequence", "stop_strings"},
     .generation_config_key = "stop_strings", .on_command_line = true,
     .help = "Ends a choice before the first match, of which no part is streamed. It may spell a special "
             "token, even a skipped one."},
    {FIELD(stop_token_ids), .max_items = PL_MAX_STOPS,
     .help = "Ends a choice at any of these tokens, as at the model's own end tokens."},
    {FIELD(ignore_eos), .on_command_line = true,
     .help = "Generates past the model's end tokens."},
    {FIELD(include_stop_str_in_output), .on_command_line = true,
     .help = "Ends the text after the stop string or the end token, not before. Special tokens are still "
             "skipped."},
    {FIELD(skip_special_tokens), .default_value = 1,
     .help = "Leaves special tokens out of the text."},
    /* In a chat, `logprobs` is a flag, which that route reads before the table. */
    {OPTIONAL_FIELD(logprobs), RANGE(0, PL_MAX_LOGPROBS), .default_text = "off",
     .aliases[PL_CHAT_API] = {"top_logprobs"}, .on_command_line = true,
     .help = "Gives each generated token's logprob, and this many of the likeliest tokens at its position."},
    {OPTIONAL_FIELD(prompt_logprobs), RANGE(0, PL_MAX_LOGPROBS), .default_text = "off", .on_command_line = true,
     .help = "Gives each prompt token's logprob, and this many of the likeliest tokens at its position."},

    {FIELD(truncate_prompt_tokens), RANGE(-1, INFINITY), .default_text = "0, which never cuts",
     .on_command_line = true,
     .help = "Cuts a longer prompt to this many tokens, or with -1 to as many as leave room for the output. "
             "A BOS that the tokenizer added stays."},
    {FIELD(truncation_side), .words = {[PL_TRUNCATE_LEFT] = "left", [PL_TRUNCATE_RIGHT] = "right"},
     .help = "Says which end of a prompt is cut off."},
    {FIELD(cache_salt),
     .help = "Requests share cached prefixes only if they have the same key, client certificate and salt."},
    {FIELD(priority), RANGE(-INFINITY, INFINITY),
     .help = "A request with a lower number runs sooner, and may take the place of one with a higher."},
};
/* clang-format on */

const size_t pl_sampling_option_count = PL_COUNT(pl_sampling_options);
_Static_assert(PL_COUNT(pl_sampling_options) <= PL_MAX_SAMPLING_OPTIONS, "raise PL_MAX_SAMPLING_OPTIONS");
