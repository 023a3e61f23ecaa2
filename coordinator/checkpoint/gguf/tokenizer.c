#include "coordinator/checkpoint/gguf/tokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "coordinator/checkpoint/formats/gguf.h"
#include "coordinator/checkpoint/gguf/pretokenizers.h"
#include "coordinator/checkpoint/gguf/special_tokens.h"
#include "coordinator/util/json.h"

#define NO_TOKEN (-1)

/* The ids that llama.cpp assumes: Llama 2's for SentencePiece, and Falcon's for byte-level BPE. */
enum { LLAMA2_UNKNOWN = 0, LLAMA2_BOS = 1, LLAMA2_EOS = 2, FALCON_BOS_AND_EOS = 11 };

typedef struct {
    pl_gguf_section keys;
    const pl_gguf_pretokenizer *pretokenizer; /* NULL for SentencePiece */
    json_t *tokens;                           /* the metadata's */
    size_t count;
    uint8_t *types;      /* [count] of pl_gguf_token_type */
    json_t *ids_by_text; /* of two tokens with one text, the first */
    json_t *ends;
    json_int_t bos, eos, unknown;
    bool adds_bos, adds_eos;
} vocabulary;

static bool flag_or(const vocabulary *v, const char *name, bool otherwise) {
    const json_t *value = pl_gguf_value(&v->keys, name);
    return value ? json_is_true(value) : otherwise;
}

/* An id outside the vocabulary counts as absent. */
static json_int_t id_or(const vocabulary *v, const char *name, json_int_t otherwise) {
    if (pl_gguf_value(&v->keys, name) && pl_gguf_count(&v->keys, name) < v->count)
        return pl_gguf_count(&v->keys, name);
    return otherwise < (json_int_t)v->count ? otherwise : NO_TOKEN;
}

static json_t *text_of(const vocabulary *v, json_int_t id) {
    return id == NO_TOKEN ? NULL : json_array_get(v->tokens, (size_t)id);
}

static bool read_kind(vocabulary *v, pl_status *st) {
    const char *model = pl_gguf_text(&v->keys, "ggml.model"), *pre = pl_gguf_text(&v->keys, "ggml.pre");
    const char *scheme = pl_gguf_text(&v->keys, "ggml.metaspace.prepend_scheme");
    bool is_pieces = strcmp(model, "llama") == 0, is_gemma4 = strcmp(model, "gemma4") == 0;
    if (*scheme && strcmp(scheme, "never") != 0 &&
        !(is_pieces && (strcmp(scheme, "first") == 0 || strcmp(scheme, "always") == 0)))
        return pl_gguf_refuse(&v->keys, "ggml.metaspace.prepend_scheme", "in this kind of tokenizer", st);
    if ((is_pieces || is_gemma4) && flag_or(v, "ggml.normalizer.nfc", false))
        return pl_gguf_refuse(&v->keys, "ggml.normalizer.nfc", "in this kind of tokenizer", st);
    if (is_pieces) return true;
    if (!is_gemma4 && strcmp(model, "gpt2") != 0) return pl_gguf_refuse(&v->keys, "ggml.model", "", st);
    if (!pl_gguf_value(&v->keys, "ggml.merges")) return pl_gguf_refuse(&v->keys, "ggml.merges", "", st);
    if (is_gemma4) {
        v->pretokenizer = &pl_gguf_gemma4_pretokenizer;
        return true;
    }
    if (!*pre)
        pl_log(PL_WARNING,
               "the GGUF file names no pre-tokenizer, so texts are cut by llama.cpp's default one; "
               "for the model's own, name the original model with --tokenizer");
    v->pretokenizer = pl_gguf_pretokenizer_named(*pre ? pre : "default");
    return v->pretokenizer || pl_gguf_refuse(&v->keys, "ggml.pre", "", st);
}

static bool check_lists(const vocabulary *v, pl_status *st) {
    static const char *const names[] = {"ggml.token_type", "ggml.scores"};
    for (size_t i = 0; i < PL_COUNT(names); i++) {
        const json_t *list = pl_gguf_value(&v->keys, names[i]);
        if (list && (json_array_size(list) < v->count || !json_is_number(json_array_get(list, 0))))
            return pl_fail(st, PL_INVALID,
                           "tokenizer.%s does not have a number for each of the %zu tokens; " PL_FETCH_AGAIN,
                           names[i], v->count);
    }
    return json_is_string(json_array_get(v->tokens, 0)) ||
           pl_fail(st, PL_INVALID, "tokenizer.ggml.tokens holds no texts; " PL_FETCH_AGAIN);
}

static bool read_tokens(vocabulary *v, pl_status *st) {
    const json_t *types = pl_gguf_value(&v->keys, "ggml.token_type");
    v->types = malloc(v->count);
    v->ids_by_text = json_object();
    v->ends = json_array();
    if (!v->types || !v->ids_by_text) return pl_fail_memory(st);
    for (size_t id = 0; id < v->count; id++) {
        json_int_t type = json_integer_value(json_array_get(types, id));
        v->types[id] = type >= PL_GGUF_NORMAL && type <= PL_GGUF_BYTE ? (uint8_t)type : PL_GGUF_NORMAL;
        const char *text = json_string_value(json_array_get(v->tokens, id));
        size_t length = json_string_length(json_array_get(v->tokens, id));
        if (length > 0 && !json_object_getn(v->ids_by_text, text, length) &&
            json_object_setn_new_nocheck(v->ids_by_text, text, length, json_integer((json_int_t)id)) != 0)
            return pl_fail_memory(st);
    }
    pl_gguf_find_special_tokens(&v->keys, v->ids_by_text, v->types, &v->ends);
    return true;
}

static bool read_special_ids(vocabulary *v, pl_status *st) {
    const pl_gguf_pretokenizer *p = v->pretokenizer;
    bool is_gemma4 = p == &pl_gguf_gemma4_pretokenizer;
    v->bos = id_or(v, "ggml.bos_token_id", !p ? LLAMA2_BOS : p->lacks_bos ? NO_TOKEN : FALCON_BOS_AND_EOS);
    v->eos = id_or(v, "ggml.eos_token_id", !p ? LLAMA2_EOS : is_gemma4 ? NO_TOKEN : FALCON_BOS_AND_EOS);
    v->unknown = id_or(v, "ggml.unknown_token_id", p ? NO_TOKEN : LLAMA2_UNKNOWN);
    /* Gemma 4's first files say that it takes no BOS, without which it answers badly. */
    v->adds_bos = is_gemma4 || flag_or(v, "ggml.add_bos_token", !p || p->adds_bos);
    v->adds_eos = flag_or(v, "ggml.add_eos_token", false);
    if (v->adds_bos && v->bos == NO_TOKEN)
        return pl_gguf_refuse(&v->keys, "ggml.bos_token_id", "where each text starts with that token", st);
    if (v->adds_eos && v->eos == NO_TOKEN)
        return pl_gguf_refuse(&v->keys, "ggml.eos_token_id", "where each text ends with that token", st);
    pl_json_append(&v->ends, json_integer(v->eos));
    return true;
}

/* GGUF has no place for a token's flags, so llama.cpp goes by the model's name: Phi-3's added tokens take the
 * white space that follows them. */
static bool is_phi3(const vocabulary *v) {
    const char *name = json_string_value(json_object_get(v->keys.metadata, "general.name"));
    return name && (strcasestr(name, "phi-3") || strcasestr(name, "phi3"));
}

static bool keeps_spaces_in_phi3(const char *text) {
    return strcmp(text, "<unk>") == 0 || strcmp(text, "<s>") == 0 || strcmp(text, "<|endoftext|>") == 0;
}

/* Added tokens are all matched in the text as it was given, before any space is marked. */
static json_t *added_tokens(const vocabulary *v) {
    json_t *list = json_array();
    bool phi3 = is_phi3(v);
    for (size_t id = 0; id < v->count; id++) {
        json_t *token = json_array_get(v->tokens, id);
        uint8_t type = v->types[id];
        if (type != PL_GGUF_UNKNOWN && type != PL_GGUF_CONTROL && type != PL_GGUF_USER_DEFINED) continue;
        pl_json_append(&list, json_pack("{sO sb sb sb}", "content", token, "special",
                                        type != PL_GGUF_USER_DEFINED, "normalized", false, "rstrip",
                                        phi3 && !keeps_spaces_in_phi3(json_string_value(token))));
    }
    return list;
}

static json_t *id_list(bool wanted, json_int_t id) {
    return wanted ? json_pack("[I]", id) : json_array();
}

static json_t *pretokenizer_json(const pl_gguf_pretokenizer *p) {
    json_t *steps = json_array();
    for (size_t i = 0; i < PL_COUNT(p->patterns) && p->patterns[i]; i++)
        pl_json_append(&steps, json_pack("{ss ss s{ss}}", "type", "Split", "behavior", "Isolated", "pattern",
                                         "Regex", p->patterns[i]));
    if (!p->marks_spaces)
        pl_json_append(&steps, json_pack("{ss sb sb}", "type", "ByteLevel", "add_prefix_space", false,
                                         "use_regex", false));
    return json_pack("{ss so}", "type", "Sequence", "pretokenizers", steps);
}

static json_t *replacement(const char *from, const char *to) {
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", from, "content", to);
}

static json_t *decoder_json(const pl_gguf_pretokenizer *p) {
    if (!p->marks_spaces) return json_pack("{ss}", "type", "ByteLevel");
    return json_pack("{ss s[o {ss} {ss}]}", "type", "Sequence", "decoders", replacement("▁", " "), "type",
                     "ByteFallback", "type", "Fuse");
}

/* Unused tokens, which pad the vocabulary to the embedding's size, are left out here and below, so that they
 * have no text. */
static json_t *tokenizer_of_merges(const vocabulary *v) {
    for (size_t id = 0; id < v->count; id++) {
        const json_t *token = json_array_get(v->tokens, id);
        const json_t *first =
            json_object_getn(v->ids_by_text, json_string_value(token), json_string_length(token));
        if (v->types[id] == PL_GGUF_UNUSED && first && json_integer_value(first) == (json_int_t)id)
            json_object_deln(v->ids_by_text, json_string_value(token), json_string_length(token));
    }
    bool marks_spaces = v->pretokenizer->marks_spaces;
    json_t *normalizer = marks_spaces                               ? replacement(" ", "▁")
                         : flag_or(v, "ggml.normalizer.nfc", false) ? json_pack("{ss}", "type", "NFC")
                                                                    : json_null();
    /* clang-format off */
    return json_pack("{so so so s{ss sO sO sb sb} so s{ss s[{s{ss}} {s{ss}} {s{ss}}] s{s{so} s{so}}}}",
        "normalizer", normalizer,
        "pre_tokenizer", pretokenizer_json(v->pretokenizer),
        "decoder", decoder_json(v->pretokenizer),
        "model", "type", "BPE", "vocab", v->ids_by_text, "merges", pl_gguf_value(&v->keys, "ggml.merges"),
                 "ignore_merges", v->pretokenizer->ignore_merges, "byte_fallback", marks_spaces,
        "added_tokens", added_tokens(v),
        "post_processor", "type", "TemplateProcessing",
            "single", "SpecialToken", "id", "before", "Sequence", "id", "A", "SpecialToken", "id", "after",
            "special_tokens", "before", "ids", id_list(v->adds_bos, v->bos),
                              "after", "ids", id_list(v->adds_eos, v->eos));
    /* clang-format on */
}

/* Unlike SentencePiece itself, llama.cpp also reaches a user-defined piece by merging. */
static json_t *vocabulary_of_pieces(const vocabulary *v) {
    json_t *types = json_array();
    for (size_t id = 0; id < v->count; id++) {
        pl_json_append(&types,
                       json_integer(v->types[id] == PL_GGUF_USER_DEFINED ? PL_GGUF_NORMAL : v->types[id]));
        if (v->types[id] == PL_GGUF_UNUSED) json_array_set_new(v->tokens, id, json_null());
    }
    bool only_first = strcmp(pl_gguf_text(&v->keys, "ggml.metaspace.prepend_scheme"), "first") == 0;
    /* clang-format off */
    return json_pack("{sO sO* so so sb sb so so}",
        "pieces", v->tokens, "scores", pl_gguf_value(&v->keys, "ggml.scores"), "types", types,
        "added_tokens", added_tokens(v),
        "adds_prefix", flag_or(v, "ggml.add_space_prefix", true), "prefix_only_first", only_first,
        "before", id_list(v->adds_bos, v->bos), "after", id_list(v->adds_eos, v->eos));
    /* clang-format on */
}

/* clang-format off */
static const char chatml_template[] =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
/* Gemma has no system turn, so that message opens the user's. */
static const char gemma_template[] =
    "{% for m in messages %}"
        "{% if loop.first or messages[loop.index0 - 1].role != 'system' %}"
            "<start_of_turn>{{ 'model' if m.role == 'assistant' else 'user' }}\n"
        "{% endif %}"
        "{{ m.content | trim }}{{ '\\n\\n' if m.role == 'system' else '<end_of_turn>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}";
/* clang-format on */

/* Without a template llama.cpp writes ChatML, whatever the model. That is followed where the vocabulary has
 * ChatML's tokens. Ollama keeps its templates outside the file, so Gemma's tokens get Gemma's turns. For any
 * other model a guess would give wrong answers, and chat is refused. */
static const char *default_template(const vocabulary *v) {
    const char *own = pl_gguf_text(&v->keys, "chat_template");
    const char *tool_use = pl_gguf_text(&v->keys, "chat_template.tool_use");
    if (strchr(own, '{')) return own; /* else it is empty, or names one that is built into llama.cpp */
    if (*tool_use) return tool_use;
    if (strcmp(own, "chatml") == 0 || json_object_get(v->ids_by_text, "<|im_start|>")) return chatml_template;
    return json_object_get(v->ids_by_text, "<start_of_turn>") ? gemma_template : "";
}

static json_t *named_template(const char *name, const char *source) {
    return json_pack("{ss so}", "name", name, "template", *source ? json_string(source) : json_null());
}

static json_t *make_config(const vocabulary *v) {
    json_t *templates =
        json_pack("[oo]", named_template("default", default_template(v)),
                  named_template("tool_use", pl_gguf_text(&v->keys, "chat_template.tool_use")));
    return json_pack("{so sb sO* sO* sO* sO*}", "chat_template", templates, "chat_starts_with_bos",
                     v->adds_bos, "bos_token", text_of(v, v->bos), "eos_token", text_of(v, v->eos),
                     "unk_token", text_of(v, v->unknown), "pad_token",
                     text_of(v, id_or(v, "ggml.padding_token_id", NO_TOKEN)));
}

static json_t *make_files(vocabulary *v, pl_status *st) {
    json_t *files = NULL;
    if (!v->tokens) {
        files = json_pack("{sn so}", "tokenizer", "config", make_config(v));
    } else {
        if (!pl_gguf_check(&v->keys, st) || !read_kind(v, st) || !check_lists(v, st) || !read_tokens(v, st) ||
            !read_special_ids(v, st))
            return NULL;
        json_t *config = make_config(v); /* while every token still has its text */
        files = json_pack("{so so sO}", "config", config, "tokenizer",
                          v->pretokenizer ? tokenizer_of_merges(v) : vocabulary_of_pieces(v), "end_tokens",
                          v->ends);
    }
    if (!files) pl_fail_memory(st);
    return files;
}

/* The tokenizer's kind is not checked, since an unsupported kind is the usual reason to give --tokenizer. */
static json_t *find_end_tokens(vocabulary *v, pl_status *st) {
    if (v->count > 0 && !read_tokens(v, st)) return NULL;
    json_t *ends = v->count > 0 ? json_incref(v->ends) : json_array();
    if (!ends) pl_fail_memory(st);
    return ends;
}

static json_t *read_vocabulary(const char *path, pl_gguf_extent extent,
                               json_t *(*reader)(vocabulary *, pl_status *), pl_status *st) {
    json_t *metadata = pl_gguf_metadata(path, extent, st);
    if (!metadata) return NULL;
    vocabulary v = {.keys = {metadata, &pl_gguf_tokenizer_keys, "tokenizer"}};
    v.tokens = pl_gguf_value(&v.keys, "ggml.tokens");
    v.count = json_array_size(v.tokens);
    json_t *result = pl_gguf_add_assumed_keys(metadata, st) ? reader(&v, st) : NULL;
    if (!result) pl_while(st, "reading %s", path);
    free(v.types);
    json_decref(v.ids_by_text);
    json_decref(v.ends);
    json_decref(metadata);
    return result;
}

json_t *pl_gguf_text_files(const char *path, pl_status *st) {
    return read_vocabulary(path, PL_GGUF_VALID_TOKENIZER, make_files, st);
}

json_t *pl_gguf_end_tokens(const char *path, pl_status *st) {
    return read_vocabulary(path, PL_GGUF_ALL_LISTS, find_end_tokens, st);
}
