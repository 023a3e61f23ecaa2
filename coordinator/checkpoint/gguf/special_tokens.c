#include "coordinator/checkpoint/gguf/special_tokens.h"

#include "common/base/size.h"
#include "coordinator/util/json.h"

/* clang-format off */
static const char *const end_texts[] = {
    "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>", "<end_of_turn>",
    "<end_of_utterance>", "<eos>", "</s>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]", "<｜end▁of▁sentence｜>",
    "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<turn|>", "<|tool_response>",
};

/* The markers of fill-in-the-middle. Each is sought only if its key is absent. */
static const struct {
    const char *key;
    bool ends;
    const char *texts[8];
} markers[] = {
    {.key = "ggml.fim_pre_token_id",
     .texts = {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>",
               "▁<PRE>", "<|code_prefix|>", "<|prefix|>"}},
    {.key = "ggml.fim_suf_token_id",
     .texts = {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>",
               "▁<SUF>", "<|code_suffix|>", "<|suffix|>"}},
    {.key = "ggml.fim_mid_token_id",
     .texts = {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>",
               "▁<MID>", "<|code_middle|>", "<|middle|>"}},
    {.key = "ggml.fim_pad_token_id", .ends = true,
     .texts = {"<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"}},
    {.key = "ggml.fim_rep_token_id", .ends = true,
     .texts = {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"}},
    {.key = "ggml.fim_sep_token_id", .ends = true,
     .texts = {"<|file_sep|>"}},
};

/* `text` is not an end token in a vocabulary that has both of the `others`, and has this type instead. */
typedef struct {
    const char *text, *others[2];
    pl_gguf_token_type type;
} exception;

static const exception exceptions[] = {
    {"<|end|>", {"<|return|>", "<|call|>"},   PL_GGUF_USER_DEFINED},
    {"<|end|>", {"<|calls|>", "<|flush|>"},   PL_GGUF_USER_DEFINED},
    {"</s>",    {"<|tool_response>", "</s>"}, PL_GGUF_NORMAL},
};

/* The markers of Harmony, gpt-oss's format, are shown in an answer, so that a client can take it apart. */
static const char *const shown_texts[] = {"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>"};
/* clang-format on */

static const exception *exception_for(const json_t *ids_by_text, const char *text) {
    for (size_t i = 0; i < PL_COUNT(exceptions); i++)
        if (strcmp(exceptions[i].text, text) == 0 && json_object_get(ids_by_text, exceptions[i].others[0]) &&
            json_object_get(ids_by_text, exceptions[i].others[1]))
            return &exceptions[i];
    return NULL;
}

/* Returns the token's id, or NULL if the vocabulary lacks the text. */
static json_t *set_type(const json_t *ids_by_text, const char *text, pl_gguf_token_type type,
                        uint8_t *types) {
    json_t *id = json_object_get(ids_by_text, text);
    if (id) types[json_integer_value(id)] = (uint8_t)type;
    return id;
}

/* Returns whether the vocabulary has the text. `ends` is NULL if it is not an end token. */
static bool make_control(const json_t *ids_by_text, const char *text, uint8_t *types, json_t **ends) {
    json_t *id = set_type(ids_by_text, text, PL_GGUF_CONTROL, types);
    if (id && ends) pl_json_append(ends, json_incref(id));
    return id;
}

void pl_gguf_find_special_tokens(const pl_gguf_section *s, const json_t *ids_by_text, uint8_t *types,
                                 json_t **ends) {
    for (size_t i = 0; i < PL_COUNT(end_texts); i++) {
        const exception *e = exception_for(ids_by_text, end_texts[i]);
        if (e)
            set_type(ids_by_text, e->text, e->type, types);
        else
            make_control(ids_by_text, end_texts[i], types, ends);
    }
    for (size_t i = 0; i < PL_COUNT(shown_texts); i++)
        set_type(ids_by_text, shown_texts[i], PL_GGUF_USER_DEFINED, types);
    for (size_t i = 0; i < PL_COUNT(markers); i++) {
        bool found = pl_gguf_value(s, markers[i].key);
        for (size_t k = 0; !found && k < PL_COUNT(markers[i].texts) && markers[i].texts[k]; k++)
            found = make_control(ids_by_text, markers[i].texts[k], types, markers[i].ends ? ends : NULL);
    }
}
