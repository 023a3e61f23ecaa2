/* gguf_tokenizer.c: GGUF keeps a vocabulary, and only the name of the steps around it. */
#include <stdlib.h>

#include "common/base/json.h"
#include "coordinator/checkpoint/gguf.h"

enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED };

#define BYTES(regex) "{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"use_regex\":" #regex "}"
#define AFTER(step, bytes) "\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":[" step "," bytes "]}"
#define WORDS(digits)                                                                                        \
    "{\"type\":\"Split\",\"behavior\":\"Isolated\",\"pattern\":{\"Regex\":\"(?i:'s|'t|'re|'ve|'m|'ll|'d)|"   \
    "[^\\\\r\\\\n\\\\p{L}\\\\p{N}]?\\\\p{L}+|\\\\p{N}" digits "| ?[^\\\\s\\\\p{L}\\\\p{N}]+[\\\\r\\\\n]*|"   \
    "\\\\s*[\\\\r\\\\n]+|\\\\s+(?!\\\\S)|\\\\s+\"}}"
#define BYTE_LEVEL(steps, model)                                                                             \
    "{" steps ",\"decoder\":{\"type\":\"ByteLevel\"},\"model\":{\"type\":\"BPE\"" model "}}"
#define SPACES(from, to) "{\"type\":\"Replace\",\"pattern\":{\"String\":\"" from "\"},\"content\":\"" to "\"}"
#define PIECES(prepend, strip)                                                                               \
    "{\"normalizer\":{\"type\":\"Sequence\",\"normalizers\":[" prepend SPACES(                               \
        " ", "▁") "]},"                                                                                      \
                  "\"decoder\":{\"type\":\"Sequence\",\"decoders\":[" SPACES(                                \
                      "▁", " ") ",{\"type\":\"ByteFallback\"},"                                              \
                                "{\"type\":\"Fuse\"}" strip                                                  \
                                "]},\"model\":{\"type\":\"BPE\",\"byte_fallback\":true,\"fuse_unk\":true}}"

/* By tokenizer.ggml.pre. Names are separated, and surrounded, by spaces. */
static const struct {
    const char *names, *outline;
    bool adds_bos; /* unless the file says */
} byte_level_kinds[] = {
    {" gpt-2 phi-2 ", BYTE_LEVEL("\"pre_tokenizer\":" BYTES(true), ""), false},
    {" llama-bpe llama3 llama-v3 ",
     BYTE_LEVEL(AFTER(WORDS("{1,3}"), BYTES(false)), ",\"ignore_merges\":true"), true},
    {" qwen2 deepseek-r1-qwen ",
     BYTE_LEVEL("\"normalizer\":{\"type\":\"NFC\"}," AFTER(WORDS(""), BYTES(false)), ""), false},
    {" smollm starcoder refact ",
     BYTE_LEVEL(AFTER("{\"type\":\"Digits\",\"individual_digits\":true}", BYTES(true)), ""), false},
};
static const char prefixed_pieces[] =
    PIECES("{\"type\":\"Prepend\",\"prepend\":\"▁\"},",
           ",{\"type\":\"Strip\",\"content\":\" \",\"start\":1,\"stop\":0}");
static const char plain_pieces[] = PIECES("", "");

static json_t *get(const json_t *metadata, const char *name) {
    char key[64];
    snprintf(key, sizeof key, "tokenizer.ggml.%s", name);
    return json_object_get(metadata, key);
}

static const char *text_of(const json_t *metadata, const char *name) {
    return json_is_string(get(metadata, name)) ? json_string_value(get(metadata, name)) : "";
}

static json_t *token_named_by(const json_t *metadata, const char *name) {
    const json_t *id = get(metadata, name);
    return json_is_integer(id) ? json_array_get(get(metadata, "tokens"), (size_t)json_integer_value(id))
                               : NULL;
}

static const char *find_outline(const json_t *metadata, bool *adds_bos, pl_status *st) {
    const char *model = text_of(metadata, "model"), *pre = text_of(metadata, "pre");
    *adds_bos = true;
    if (strcmp(model, "llama") == 0)
        return json_is_false(get(metadata, "add_space_prefix")) ? plain_pieces : prefixed_pieces;
    char word[64];
    snprintf(word, sizeof word, " %s ", pre);
    for (size_t i = 0; i < PL_COUNT(byte_level_kinds) && strcmp(model, "gpt2") == 0; i++) {
        *adds_bos = byte_level_kinds[i].adds_bos;
        if (strstr(byte_level_kinds[i].names, word)) return byte_level_kinds[i].outline;
    }
    pl_fail(st, PL_INVALID,
            "the tokenizer \"%.40s\" with the pre-tokenizer \"%.40s\" is not supported; use the model's "
            "safetensors with --quantize",
            model, pre);
    return NULL;
}

/* Of two tokens with one text, the first is the one that text becomes. */
static bool add_tokens(const json_t *metadata, json_t *vocab, json_t *added) {
    const json_t *tokens = get(metadata, "tokens"), *types = get(metadata, "token_type");
    for (size_t id = 0; id < json_array_size(tokens); id++) {
        json_t *token = json_array_get(tokens, id);
        const char *text = json_string_value(token);
        if (!text || json_object_getn(vocab, text, json_string_length(token))) continue;
        if (json_object_setn_new_nocheck(vocab, text, json_string_length(token),
                                         json_integer((json_int_t)id)) != 0)
            return false;
        json_int_t type = json_integer_value(json_array_get(types, id));
        if (type >= UNKNOWN && type <= USER_DEFINED &&
            json_array_append_new(added, json_pack("{sO sb sb}", "content", token, "special",
                                                   type != USER_DEFINED, "normalized", false)) != 0)
            return false;
    }
    return true;
}

typedef struct {
    double score;
    uint32_t id, cut;
} split;

static int likelier_first(const void *left, const void *right) {
    const split *a = left, *b = right;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    return a->id != b->id ? (a->id < b->id ? -1 : 1) : (a->cut > b->cut) - (a->cut < b->cut);
}

/* SentencePiece joins whichever neighbours make the piece with the best score, which is BPE with a merge for
 * every way to cut every piece, in that order. */
static json_t *merges_from_scores(const json_t *metadata, const json_t *vocab) {
    const json_t *tokens = get(metadata, "tokens"), *types = get(metadata, "token_type"),
                 *scores = get(metadata, "scores");
    pl_buffer list = {0};
    for (uint32_t id = 0; id < json_array_size(tokens); id++) {
        const char *text = json_string_value(json_array_get(tokens, id));
        size_t length = json_string_length(json_array_get(tokens, id));
        if (length > 256 || (types && json_integer_value(json_array_get(types, id)) != NORMAL)) continue;
        for (uint32_t cut = 1; cut < length; cut++)
            if (json_object_getn(vocab, text, cut) && json_object_getn(vocab, text + cut, length - cut))
                pl_buffer_append(&list, &(split){json_number_value(json_array_get(scores, id)), id, cut},
                                 sizeof(split));
    }
    split *splits = (split *)list.data;
    if (splits) qsort(splits, list.size / sizeof *splits, sizeof *splits, likelier_first);
    json_t *merges = list.failed ? NULL : json_array();
    for (size_t i = 0; i < list.size / sizeof *splits; i++) {
        const json_t *token = json_array_get(tokens, splits[i].id);
        const char *text = json_string_value(token);
        pl_json_append(&merges, json_pack("[oo]", json_stringn_nocheck(text, splits[i].cut),
                                          json_stringn_nocheck(text + splits[i].cut,
                                                               json_string_length(token) - splits[i].cut)));
    }
    pl_buffer_free(&list);
    return merges;
}

static json_t *post_processor(const json_t *metadata, bool adds_bos) {
    if (get(metadata, "add_bos_token")) adds_bos = json_is_true(get(metadata, "add_bos_token"));
    const json_t *bos = adds_bos ? get(metadata, "bos_token_id") : NULL;
    const json_t *eos = json_is_true(get(metadata, "add_eos_token")) ? get(metadata, "eos_token_id") : NULL;
    return json_pack("{ss s[{s{ss}} {s{ss}} {s{ss}}] s{s{s[O*]} s{s[O*]}}}", "type", "TemplateProcessing",
                     "single", "SpecialToken", "id", "before", "Sequence", "id", "A", "SpecialToken", "id",
                     "after", "special_tokens", "before", "ids", bos, "after", "ids", eos);
}

static json_t *make_tokenizer(const json_t *metadata, pl_status *st) {
    if (!get(metadata, "tokens")) return json_null();
    bool adds_bos = false;
    const char *outline = find_outline(metadata, &adds_bos, st);
    if (!outline) return NULL;
    json_t *root = json_loads(outline, 0, NULL), *model = json_object_get(root, "model"),
           *vocab = json_object(), *added = json_array();
    json_t *unknown = token_named_by(metadata, "unknown_token_id");
    bool pieces = outline == prefixed_pieces || outline == plain_pieces;
    bool ok = json_object_set(model, "vocab", vocab) == 0 &&
              json_object_set(root, "added_tokens", added) == 0 && add_tokens(metadata, vocab, added) &&
              json_object_set_new(model, "merges",
                                  pieces ? merges_from_scores(metadata, vocab)
                                         : json_pack("O?", get(metadata, "merges"))) == 0 &&
              (!pieces || !unknown || json_object_set(model, "unk_token", unknown) == 0) &&
              json_object_set_new(root, "post_processor", post_processor(metadata, adds_bos)) == 0;
    json_decref(vocab);
    json_decref(added);
    if (ok) return root;
    json_decref(root);
    pl_fail_memory(st);
    return NULL;
}

static json_t *make_config(const json_t *metadata) {
    json_t *templates = json_pack("[{ss sO*} {ss sO*}]", "name", "default", "template",
                                  json_object_get(metadata, "tokenizer.chat_template"), "name", "tool_use",
                                  "template", json_object_get(metadata, "tokenizer.chat_template.tool_use"));
    return json_pack("{so sO* sO* sO* sO*}", "chat_template", templates, "bos_token",
                     token_named_by(metadata, "bos_token_id"), "eos_token",
                     token_named_by(metadata, "eos_token_id"), "unk_token",
                     token_named_by(metadata, "unknown_token_id"), "pad_token",
                     token_named_by(metadata, "padding_token_id"));
}

json_t *pl_gguf_text_files(const char *path, pl_status *st) {
    json_t *metadata = pl_gguf_metadata(path, true, st);
    json_t *tokenizer = metadata ? make_tokenizer(metadata, st) : NULL;
    json_t *files =
        tokenizer ? json_pack("{so so}", "tokenizer", tokenizer, "config", make_config(metadata)) : NULL;
    if (tokenizer && !files) pl_fail_memory(st);
    if (metadata && !files) pl_while(st, "reading %s", path);
    json_decref(metadata);
    return files;
}
