/* configured_tokens.c: merges the tokens of a folder's settings with those of its vocabulary file, in the
 * order in which transformers adds them. That order matters, because a token that is new takes the next id,
 * whatever id the settings give it. */
#include "coordinator/text/tokenizer/settings.h"

/* The added tokens of the tokenizer that is being built. */
typedef struct {
    const pl_tokenizer_settings *settings;
    json_t *list;       /* the root's "added_tokens" */
    json_t *by_content; /* the same objects */
    size_t listed;      /* how many of them came before the special tokens */
    bool never_normalized;
} added_tokens;

static json_t *find(const added_tokens *added, const json_t *token) {
    pl_slice content = pl_field_text(token, "content");
    return json_object_getn(added->by_content, content.data, content.size);
}

static bool remember(added_tokens *added, json_t *token) {
    pl_slice content = pl_field_text(token, "content");
    return json_object_setn_nocheck(added->by_content, content.data, content.size, token) == 0;
}

static bool set_flag(json_t *token, const char *name, bool value) {
    return json_object_set(token, name, json_boolean(value)) == 0;
}

/* A token that is there already takes the new flags, but never stops being special. A user-defined piece of
 * SentencePiece's is left beside the new entry, since it is also found where spaces have been marked. */
static bool add(added_tokens *added, const json_t *given, bool named) {
    json_t *known = find(added, given), *token = json_copy((json_t *)given);
    bool special = named || pl_field_flag(given, "special", false);
    bool normalized = !added->never_normalized && pl_field_flag(given, "normalized", !special);
    bool ok = token && set_flag(token, "normalized", normalized) &&
              set_flag(token, "special", special || pl_field_flag(known, "special", false));
    if (known && !json_object_get(known, "normal_form"))
        ok = ok && json_object_clear(known) == 0 && json_object_update(known, token) == 0;
    else
        ok = ok && json_array_append(added->list, token) == 0 && remember(added, token);
    json_decref(token);
    return ok;
}

static bool is_named(const added_tokens *added, const json_t *token) {
    const char *name;
    json_t *named;
    json_object_foreach(added->settings->named, name, named) {
        if (json_equal(json_object_get(named, "content"), json_object_get(token, "content"))) return true;
    }
    return false;
}

static bool has_id(const json_t *list, size_t count, const json_t *token) {
    for (size_t i = 0; i < count; i++)
        if (json_equal(json_object_get(json_array_get(list, i), "id"), json_object_get(token, "id")))
            return true;
    return false;
}

/* "added_tokens_decoder" overrides tokenizer.json, which in turn overrides added_tokens.json. */
static bool add_listed(added_tokens *added) {
    const pl_tokenizer_settings *s = added->settings;
    size_t overriding = s->old_style && s->format == PL_TOKENIZER_JSON ? json_array_size(added->list) : 0;
    for (size_t i = 0; i < json_array_size(s->added); i++) {
        const json_t *token = json_array_get(s->added, i);
        if (!has_id(added->list, overriding, token) && !add(added, token, is_named(added, token)))
            return false;
    }
    return true;
}

/* Whether a token came from a list of added tokens, and was not added only for being special. */
static bool is_listed(const added_tokens *added, const json_t *known) {
    for (size_t i = added->listed; i < json_array_size(added->list); i++)
        if (json_array_get(added->list, i) == known) return false;
    return known != NULL;
}

/* A special token's own flags count only if no list of added tokens has it. If two special tokens have the
 * same text, the flags of the later one win. */
static bool add_special(added_tokens *added, const json_t *token, bool named) {
    json_t *known = find(added, token);
    const pl_tokenizer_class *c = added->settings->tokenizer_class;
    if (!is_listed(added, known)) return add(added, token, named || c->all_special);
    /* Only the generic class can leave a named token plain: when "added_tokens_decoder" omits it. */
    bool left_alone = c == &pl_generic_class && !added->settings->old_style;
    if (!c->all_special && (!named || left_alone)) return true;
    bool normalized = pl_field_flag(known, "normalized", !pl_field_flag(known, "special", false));
    return set_flag(known, "special", true) && set_flag(known, "normalized", normalized && !c->all_special);
}

/* With tokenizer.model, tokens are found before the text is normalized, so that the space that is put before
 * a text does not become part of them. */
bool pl_add_configured_tokens(const pl_tokenizer_settings *s, json_t *root) {
    if (!json_is_array(json_object_get(root, "added_tokens")) &&
        json_object_set_new(root, "added_tokens", json_array()) != 0)
        return false;
    added_tokens added = {.settings = s,
                          .list = json_object_get(root, "added_tokens"),
                          .by_content = json_object(),
                          .never_normalized = s->format == PL_SENTENCEPIECE};
    bool ok = added.by_content != NULL;
    const char *name;
    json_t *token;
    size_t i;
    json_array_foreach(added.list, i, token) ok = ok && (!json_is_object(token) || remember(&added, token));
    ok = ok && add_listed(&added);
    added.listed = json_array_size(added.list);
    json_object_foreach(s->named, name, token) ok = ok && add_special(&added, token, true);
    json_array_foreach(s->extra, i, token) ok = ok && add_special(&added, token, false);
    json_decref(added.by_content);
    return ok;
}
