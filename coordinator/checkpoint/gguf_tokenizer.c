/* gguf_tokenizer.c: GGUF keeps a vocabulary, and only the name of the steps around it. */
#include <string.h>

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

/* By tokenizer.ggml.pre. Names are separated, and surrounded, by spaces. */
static const struct {
    const char *names, *outline;
    bool adds_bos; /* unless the file says */
} byte_level_kinds[] = {
    {" gpt-2 phi-2 ", BYTE_LEVEL("\"pre_tokenizer\":" BYTES(true), ""), false},
    {" llama-bpe llama3 llama-v3 ",
     BYTE_LEVEL(AFTER(WORDS("{1,3}"), BYTES(false)), ",\"ignore_merges\":true"), true},
    {" glm4 chatglm-bpe ", BYTE_LEVEL(AFTER(WORDS("{1,3}"), BYTES(false)), ",\"ignore_merges\":true"), false},
    {" qwen2 deepseek-r1-qwen ",
     BYTE_LEVEL("\"normalizer\":{\"type\":\"NFC\"}," AFTER(WORDS(""), BYTES(false)), ""), false},
    {" smollm starcoder refact ",
     BYTE_LEVEL(AFTER("{\"type\":\"Digits\",\"individual_digits\":true}", BYTES(true)), ""), false},
};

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

static json_t *added_ids(const json_t *metadata, const char *flag, bool otherwise, const char *id) {
    bool adds = get(metadata, flag) ? json_is_true(get(metadata, flag)) : otherwise;
    return json_pack("[O*]", adds ? get(metadata, id) : NULL);
}

static json_t *post_processor(const json_t *metadata, bool adds_bos) {
    return json_pack("{ss s[{s{ss}} {s{ss}} {s{ss}}] s{s{so} s{so}}}", "type", "TemplateProcessing", "single",
                     "SpecialToken", "id", "before", "Sequence", "id", "A", "SpecialToken", "id", "after",
                     "special_tokens", "before", "ids",
                     added_ids(metadata, "add_bos_token", adds_bos, "bos_token_id"), "after", "ids",
                     added_ids(metadata, "add_eos_token", false, "eos_token_id"));
}

static json_t *make_byte_level(const json_t *metadata, pl_status *st) {
    bool adds_bos = false;
    const char *outline = find_outline(metadata, &adds_bos, st);
    if (!outline) return NULL;
    json_t *root = pl_json_parse_object(outline, strlen(outline), "the outline", st);
    json_t *model = json_object_get(root, "model"), *vocab = json_object(), *added = json_array();
    bool ok = json_object_set(model, "vocab", vocab) == 0 &&
              json_object_set(root, "added_tokens", added) == 0 && add_tokens(metadata, vocab, added) &&
              json_object_set_new(model, "merges", json_pack("O?", get(metadata, "merges"))) == 0 &&
              json_object_set_new(root, "post_processor", post_processor(metadata, adds_bos)) == 0;
    json_decref(vocab);
    json_decref(added);
    if (ok) return root;
    json_decref(root);
    pl_fail_memory(st);
    return NULL;
}

static json_t *make_tokenizer(const json_t *metadata, pl_status *st) {
    if (!get(metadata, "tokens")) return json_null();
    if (strcmp(text_of(metadata, "model"), "llama") != 0) return make_byte_level(metadata, st);
    json_t *pieces = json_pack("{sO sO* sO* sO* so so}", "pieces", get(metadata, "tokens"), "scores",
                               get(metadata, "scores"), "types", get(metadata, "token_type"), "adds_prefix",
                               get(metadata, "add_space_prefix"), "before",
                               added_ids(metadata, "add_bos_token", true, "bos_token_id"), "after",
                               added_ids(metadata, "add_eos_token", false, "eos_token_id"));
    if (!pieces) pl_fail_memory(st);
    return pieces;
}

static json_t *make_config(const json_t *metadata) {
    json_t *templates = json_pack("[{ss sO*} {ss sO*}]", "name", "default", "template",
                                  json_object_get(metadata, "tokenizer.chat_template"), "name", "tool_use",
                                  "template", json_object_get(metadata, "tokenizer.chat_template.tool_use"));
    return json_pack("{so sb sO* sO* sO* sO*}", "chat_template", templates, "add_eos_token",
                     json_is_true(get(metadata, "add_eos_token")), "bos_token",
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
