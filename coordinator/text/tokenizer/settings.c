#include "coordinator/text/tokenizer/settings.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/size.h"
#include "coordinator/text/tokenizer/sentencepiece.h"

#define CONFIG_FILE "tokenizer_config.json"
#define MAP_FILE "special_tokens_map.json"
#define ADDED_FILE "added_tokens.json"
#define FOLLOWED_VERSION "5.27.1" /* of transformers, by which a folder may choose among its files */

static const char *const standard_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                             "pad_token", "cls_token", "mask_token"};

bool pl_is_special_token_key(const char *key) {
    return pl_slice_ends_with(pl_slice_of(key), pl_slice_of("_token"));
}

static bool is_standard_name(const char *key) {
    for (size_t i = 0; i < PL_COUNT(standard_names); i++)
        if (strcmp(key, standard_names[i]) == 0) return true;
    return false;
}

static bool fail_key(const char *key, const char *expected, pl_status *st) {
    return pl_fail(st, PL_INVALID, "\"%.80s\" must be %s; correct it, or download the file again", key,
                   expected);
}

static bool while_reading(const char *folder, const char *name, pl_status *st) {
    return pl_while(st, "reading %s", pl_folder_file(folder, name).text);
}

static bool has_file(const char *folder, const char *name) {
    return pl_file_exists(pl_folder_file(folder, name).text);
}

/* "fast_tokenizer_files" lists names such as tokenizer.4.0.0.json, of which the newest that is not too new is
 * taken. NULL if there is none. */
static const char *versioned_file(const json_t *config) {
    const json_t *names = json_object_get(config, "fast_tokenizer_files");
    const char *best = NULL;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = pl_slice_of_json(json_array_get(names, i)).data;
        int end = 0;
        bool versioned = sscanf(name, "tokenizer.%*[0-9.]json%n", &end) == 0 && end > 0 && !name[end];
        if (versioned && strverscmp(name, "tokenizer." FOLLOWED_VERSION ".json") <= 0 &&
            (!best || strverscmp(name, best) > 0))
            best = name;
    }
    return best;
}

/* DeepSeek's and other byte-level files name Llama's class, whose tokens they do not have. */
static bool check_llama_class(pl_tokenizer_settings *s, const char *folder, pl_status *st) {
    if (s->tokenizer_class->steps != PL_STEPS_LLAMA) return true;
    pl_buffer text = {0};
    bool ok = pl_file_read_text(pl_folder_file(folder, s->vocabulary_file).text, PL_MAX_VOCABULARY_FILE_BYTES,
                                &text, st);
    if (pl_slice_find(pl_slice_of_buffer(&text), 0, pl_slice_of("\"ByteLevel\"")) != SIZE_MAX)
        s->tokenizer_class = &pl_generic_class;
    pl_buffer_free(&text);
    return ok;
}

static bool choose_vocabulary(pl_tokenizer_settings *s, const char *folder, pl_status *st) {
    const pl_tokenizer_class *declared = pl_declared_class(s->config, s->model_config);
    const char *versioned = versioned_file(s->config);
    s->tokenizer_class = pl_chosen_class(s->config, s->model_config);
    if (versioned || has_file(folder, "tokenizer.json")) {
        s->format = PL_TOKENIZER_JSON;
        s->vocabulary_file = versioned ? versioned : "tokenizer.json";
        return check_llama_class(s, folder, st);
    }
    if (has_file(folder, "tokenizer.model")) {
        s->format = PL_SENTENCEPIECE;
        s->vocabulary_file = "tokenizer.model";
    } else if (has_file(folder, "vocab.json") && has_file(folder, "merges.txt")) {
        if (s->tokenizer_class == &pl_generic_class) s->tokenizer_class = declared;
        if (s->tokenizer_class->steps == PL_STEPS_BYTE_LEVEL) s->format = PL_VOCAB_AND_MERGES;
        s->vocabulary_file = "vocab.json";
    }
    return true;
}

static bool is_token(const json_t *value) {
    return json_is_string(value) || json_is_string(json_object_get(value, "content"));
}

/* A token that is written as a plain string is special. NULL: out of memory. */
static json_t *as_token(json_t *value) {
    return json_is_string(value) ? json_pack("{sO sb}", "content", value, "special", true) : json_copy(value);
}

/* Null means that there is no such token. It stays, so that the class's default cannot fill it. */
static bool set_named(pl_tokenizer_settings *s, const char *name, json_t *value, pl_status *st) {
    if (!json_is_null(value) && !is_token(value))
        return fail_key(name, "a string, or an object with \"content\"", st);
    return json_object_set_new(s->named, name, json_is_null(value) ? value : as_token(value)) == 0 ||
           pl_fail_memory(st);
}

/* Keys such as "add_bos_token" end like the name of a token, but do not hold one. */
static bool read_named(pl_tokenizer_settings *s, json_t *file, pl_status *st) {
    const char *key;
    json_t *value;
    json_object_foreach(file, key, value) {
        bool is_new = pl_is_special_token_key(key) && is_token(value) && !json_object_get(s->named, key);
        if ((is_standard_name(key) || is_new) && !set_named(s, key, value, st)) return false;
    }
    return true;
}

/* The value is a list of tokens, or an object that gives each a name. */
static bool read_extra(pl_tokenizer_settings *s, const json_t *file, const char *key, pl_status *st) {
    json_t *tokens = json_object_get(file, key), *value;
    const char *name;
    size_t i;
    if (tokens && !json_is_null(tokens) && !json_is_array(tokens) && !json_is_object(tokens))
        return fail_key(key, "a list of tokens", st);
    json_object_foreach(tokens, name, value) {
        if (!set_named(s, name, value, st)) return false;
    }
    json_array_foreach(tokens, i, value) {
        if (!is_token(value)) return fail_key(key, "a list of tokens", st);
        if (json_array_append_new(s->extra, as_token(value)) != 0) return pl_fail_memory(st);
    }
    return true;
}

static bool add_listed(pl_tokenizer_settings *s, json_t *token, json_int_t id, pl_status *st) {
    return (json_array_append_new(s->added, token) == 0 &&
            json_object_set_new(token, "id", json_integer(id)) == 0) ||
           pl_fail_memory(st);
}

static bool read_decoder(pl_tokenizer_settings *s, pl_status *st) {
    static const char name[] = "added_tokens_decoder", expected[] = "an object from token ids to tokens";
    json_t *decoder = json_object_get(s->config, name), *token;
    const char *key;
    if (decoder && !json_is_object(decoder)) return fail_key(name, expected, st);
    json_object_foreach(decoder, key, token) {
        char *end = NULL;
        json_int_t id = strtoll(key, &end, 10);
        if (end == key || *end || !json_is_object(token) || !is_token(token))
            return fail_key(name, expected, st);
        if (!add_listed(s, json_copy(token), id, st)) return false;
    }
    return true;
}

/* "additional_special_tokens" is the old name of "extra_special_tokens", and is read unless that is a list
 * with something in it. */
static bool read_config(pl_tokenizer_settings *s, pl_status *st) {
    return read_named(s, s->config, st) && read_extra(s, s->config, "extra_special_tokens", st) &&
           (json_array_size(s->extra) > 0 || read_extra(s, s->config, "additional_special_tokens", st)) &&
           read_decoder(s, st);
}

/* Every token that this file names is special, whatever it says. */
static bool mark_special(json_t *map) {
    const char *key;
    json_t *value, *item;
    size_t i;
    bool ok = true;
    json_object_foreach(map, key, value) {
        if (json_is_object(value) && is_token(value))
            ok = ok && json_object_set(value, "special", json_true()) == 0;
        json_array_foreach(value, i, item) {
            if (json_is_object(item)) ok = ok && json_object_set(item, "special", json_true()) == 0;
        }
    }
    return ok;
}

static bool is_listed_as_special(const pl_tokenizer_settings *s, pl_slice content) {
    for (size_t i = 0; i < PL_COUNT(standard_names); i++)
        if (pl_slice_equal(pl_field_text(json_object_get(s->named, standard_names[i]), "content"), content))
            return true;
    for (size_t i = 0; i < json_array_size(s->extra); i++)
        if (pl_slice_equal(pl_field_text(json_array_get(s->extra, i), "content"), content)) return true;
    return false;
}

static bool read_added_file(pl_tokenizer_settings *s, json_t *file, pl_status *st) {
    pl_slice content;
    json_t *id;
    json_object_keylen_foreach(file, content.data, content.size, id) {
        if (!json_is_integer(id)) return fail_key(content.data, "a token id", st);
        bool special = is_listed_as_special(s, content);
        json_t *token = json_pack("{ss% sb sb}", "content", content.data, content.size, "special", special,
                                  "normalized", !special);
        if (!add_listed(s, token, json_integer_value(id), st)) return false;
    }
    return true;
}

/* The map's "additional_special_tokens" count only where tokenizer_config.json has no such list, and they
 * come too late to make a token of added_tokens.json special. */
static bool read_old_files(pl_tokenizer_settings *s, const char *folder, pl_status *st) {
    json_t *map = pl_folder_json(folder, MAP_FILE, st);
    json_t *added = map ? pl_folder_json(folder, ADDED_FILE, st) : NULL;
    bool ok = added && (mark_special(map) || pl_fail_memory(st));
    ok = ok && ((read_named(s, map, st) && read_extra(s, map, "extra_special_tokens", st)) ||
                while_reading(folder, MAP_FILE, st));
    ok = ok && (read_added_file(s, added, st) || while_reading(folder, ADDED_FILE, st));
    bool has_list = json_array_size(s->extra) > 0 ||
                    json_object_get(s->config, "additional_special_tokens") ||
                    json_is_array(json_object_get(s->config, "extra_special_tokens"));
    ok = ok && (has_list || read_extra(s, map, "additional_special_tokens", st) ||
                while_reading(folder, MAP_FILE, st));
    json_decref(map);
    json_decref(added);
    return ok;
}

static bool set_default(pl_tokenizer_settings *s, const char *name, json_t *content, pl_status *st) {
    return !content || json_object_get(s->named, name) || set_named(s, name, content, st);
}

/* The default special tokens come from the class, or from tokenizer.model if the class is the generic one. */
static bool read_defaults(pl_tokenizer_settings *s, const char *folder, pl_status *st) {
    const pl_tokenizer_class *c = s->tokenizer_class;
    bool ok = true;
    for (size_t i = 0; ok && i < PL_COUNT(c->tokens) && c->tokens[i].key; i++) {
        json_t *content = json_string(c->tokens[i].text);
        ok = content ? set_default(s, c->tokens[i].key, content, st) : pl_fail_memory(st);
        json_decref(content);
    }
    if (!ok || c != &pl_generic_class || s->format != PL_SENTENCEPIECE) return ok;
    json_t *tokens = pl_sentencepiece_special_tokens(pl_folder_file(folder, s->vocabulary_file).text, st),
           *content;
    const char *name;
    json_object_foreach(tokens, name, content) ok = ok && set_default(s, name, content, st);
    json_decref(tokens);
    return ok && tokens;
}

/* Puts the standard names first, drops those without a token, and leaves the result in the config too. */
static bool finish_named(pl_tokenizer_settings *s) {
    json_t *ordered = json_object(), *token;
    bool ok = ordered != NULL;
    for (size_t i = 0; i < PL_COUNT(standard_names); i++)
        ok = ok && json_object_set(ordered, standard_names[i], json_null()) == 0;
    ok = ok && json_object_update(ordered, s->named) == 0;
    json_decref(s->named);
    s->named = ordered;
    const char *name;
    void *next;
    json_t *others = json_object();
    ok = json_object_set_new(s->config, "extra_special_tokens", others) == 0 && ok;
    json_object_foreach_safe(ordered, next, name, token) {
        json_t *content = json_object_get(token, "content");
        if (!content) {
            if (pl_is_special_token_key(name)) json_object_del(s->config, name);
            json_object_del(ordered, name);
        } else {
            ok =
                ok && json_object_set(pl_is_special_token_key(name) ? s->config : others, name, content) == 0;
        }
    }
    return ok;
}

static int lower_id_first(const void *left, const void *right) {
    json_int_t a = json_integer_value(json_object_get(*(json_t *const *)left, "id"));
    json_int_t b = json_integer_value(json_object_get(*(json_t *const *)right, "id"));
    return (a > b) - (a < b);
}

static bool sort_added(pl_tokenizer_settings *s) {
    size_t count = json_array_size(s->added);
    json_t **tokens = (json_t **)calloc(count + 1, sizeof *tokens);
    if (!tokens) return false;
    for (size_t i = 0; i < count; i++) tokens[i] = json_incref(json_array_get(s->added, i));
    qsort((void *)tokens, count, sizeof *tokens, lower_id_first);
    for (size_t i = 0; i < count; i++) json_array_set_new(s->added, i, tokens[i]);
    free((void *)tokens);
    return true;
}

bool pl_tokenizer_settings_read(pl_tokenizer_settings *s, const char *folder, pl_status *st) {
    *s = (pl_tokenizer_settings){.named = json_object(), .extra = json_array(), .added = json_array()};
    if (!s->named || !s->extra || !s->added) return pl_fail_memory(st);
    s->config = pl_folder_json(folder, CONFIG_FILE, st);
    s->model_config = s->config ? pl_folder_json(folder, "config.json", st) : NULL;
    s->old_style = !json_object_get(s->config, "added_tokens_decoder");
    return s->model_config && (read_config(s, st) || while_reading(folder, CONFIG_FILE, st)) &&
           (!s->old_style || read_old_files(s, folder, st)) && choose_vocabulary(s, folder, st) &&
           read_defaults(s, folder, st) && ((finish_named(s) && sort_added(s)) || pl_fail_memory(st));
}

void pl_tokenizer_settings_free(pl_tokenizer_settings *s) {
    json_decref(s->config);
    json_decref(s->model_config);
    json_decref(s->named);
    json_decref(s->extra);
    json_decref(s->added);
}

json_t *pl_folder_tokenizer_config(const char *folder, pl_status *st) {
    pl_tokenizer_settings s;
    json_t *config = pl_tokenizer_settings_read(&s, folder, st) ? json_incref(s.config) : NULL;
    pl_tokenizer_settings_free(&s);
    return config;
}
