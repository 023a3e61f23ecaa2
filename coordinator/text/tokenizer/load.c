/* load.c: builds a tokenizer from a parsed tokenizer.json, and answers questions about its tokens. */
#include <stdlib.h>

#include "common/base/size.h"
#include "coordinator/text/tokenizer/pieces.h"
#include "coordinator/text/tokenizer/pipeline.h"

static bool read_stages(pl_tokenizer *t, const json_t *root, pl_status *st) {
    const json_t *model = json_object_get(root, "model");
    if (!pl_normalizer_read(&t->normalizer, json_object_get(t->sections, "normalizer"), st) ||
        !pl_pretokenizer_read(&t->pretokenizer, json_object_get(t->sections, "pre_tokenizer"), st) ||
        !pl_bpe_read(&t->bpe, model, t->pretokenizer.byte_level, st) ||
        !pl_token_texts_read(&t->texts, json_object_get(t->sections, "decoder"), st))
        return false;
    pl_slice token;
    json_t *id;
    json_t *vocab = json_object_get(model, "vocab");
    json_object_keylen_foreach(vocab, token.data, token.size, id) {
        if (!pl_token_texts_set(&t->texts, (int32_t)json_integer_value(id), token, false, st)) return false;
    }
    return true;
}

/* As in `tokenizers`, the id in the file is not consulted: a token that is new takes the next id, which is
 * the size of `vocab`, where it is then entered. */
static bool read_added_token(pl_tokenizer *t, const json_t *json, json_t *vocab, pl_taint_buffer scratch[2],
                             pl_status *st) {
    pl_slice content = pl_field_text(json, "content");
    if (content.size == 0) return true;
    const json_t *known = json_object_getn(vocab, content.data, content.size);
    json_int_t id = known ? json_integer_value(known) : (json_int_t)json_object_size(vocab);
    if (id >= PL_MAX_TOKEN_IDS) return pl_unsupported(st, "a vocabulary of over %d tokens", PL_MAX_TOKEN_IDS);
    if (!known && json_object_setn_new(vocab, content.data, content.size, json_integer(id)) != 0)
        return pl_fail_memory(st);

    pl_added_token token = {.id = (int32_t)id,
                            .single_word = pl_field_flag(json, "single_word", false),
                            .lstrip = pl_field_flag(json, "lstrip", false),
                            .rstrip = pl_field_flag(json, "rstrip", false)};
    bool special = pl_field_flag(json, "special", false);
    token.stays_text = special && t->splits_special_tokens;
    bool normalized = pl_field_flag(json, "normalized", !special);
    pl_slice spelling = content;
    if (normalized && json_object_get(json, "normal_form")) {
        spelling = pl_field_text(json, "normal_form");
    } else if (normalized && !pl_normalize(&t->normalizer, &spelling, &PL_ALL_TAINTED, true, scratch, st)) {
        return false;
    }
    if (spelling.size && !pl_added_insert(normalized ? &t->added_normalized : &t->added_raw, spelling, token))
        return pl_fail_memory(st);
    if (!pl_token_texts_set(&t->texts, token.id, spelling, special, st)) return false;
    ((pl_token_text *)t->texts.tokens.data)[token.id].rstrip = token.rstrip;
    return true;
}

static bool read_added_tokens(pl_tokenizer *t, const json_t *list, json_t *vocab, pl_status *st) {
    pl_taint_buffer scratch[2] = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(list); i++)
        ok = read_added_token(t, json_array_get(list, i), vocab, scratch, st);
    pl_taint_buffer_free(&scratch[0]);
    pl_taint_buffer_free(&scratch[1]);
    return ok;
}

static bool add_special_id(const pl_tokenizer *t, pl_buffer *side, const json_t *json, pl_status *st) {
    json_int_t id = json_is_integer(json) ? json_integer_value(json) : -1;
    if (id < 0 || id >= pl_tokenizer_id_count(t))
        return pl_damaged(st, "the post-processor adds a token that is not in the vocabulary");
    pl_buffer_append(side, &(int32_t){(int32_t)id}, sizeof(int32_t));
    return !side->failed || pl_fail_memory(st);
}

static bool read_template(pl_tokenizer *t, const json_t *step, pl_status *st) {
    const json_t *pieces = json_object_get(step, "single");
    size_t texts = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *special = json_object_get(json_array_get(pieces, i), "SpecialToken");
        texts += !special;
        if (!special) continue;
        const char *name = pl_field_text(special, "id").data;
        const json_t *ids =
            json_object_get(json_object_get(json_object_get(step, "special_tokens"), name), "ids");
        if (!ids) return pl_damaged(st, "the post-processor has no id for \"%s\"", name);
        for (size_t k = 0; k < json_array_size(ids); k++)
            if (!add_special_id(t, texts ? &t->after : &t->before, json_array_get(ids, k), st)) return false;
    }
    return texts == 1 || pl_unsupported(st, "a post-processor template that holds the text %zu times", texts);
}

static bool read_post_processor(void *context, const json_t *step, pl_status *st) {
    pl_tokenizer *t = context;
    if (pl_step_is(step, "ByteLevel")) return true; /* it only moves offsets */
    if (t->before.size || t->after.size)
        return pl_unsupported(st, "a second post-processor that adds tokens");
    if (pl_step_is(step, "TemplateProcessing")) return read_template(t, step, st);
    if (pl_step_is(step, "RobertaProcessing") || pl_step_is(step, "BertProcessing"))
        return add_special_id(t, &t->before, json_array_get(json_object_get(step, "cls"), 1), st) &&
               add_special_id(t, &t->after, json_array_get(json_object_get(step, "sep"), 1), st);
    return pl_unsupported(st, "the post-processor \"%s\"", pl_field_text(step, "type").data);
}

static bool keep_sections(pl_tokenizer *t, json_t *root, pl_status *st) {
    t->sections = json_copy(root);
    if (json_object_size(t->sections) != json_object_size(root)) return pl_fail_memory(st);
    json_object_del(t->sections, "model");
    json_object_del(t->sections, "added_tokens");
    return true;
}

/* "truncation" and "padding" are not read. They record how the tokenizer was last called, and transformers
 * too turns them off unless it is asked for them. */
static bool read_pipeline(pl_tokenizer *t, json_t *root, const json_t *config, pl_status *st) {
    json_t *vocab = json_object_get(json_object_get(root, "model"), "vocab");
    t->splits_special_tokens = pl_field_flag(config, "split_special_tokens", false);
    if (!keep_sections(t, root, st) || !read_stages(t, root, st) ||
        !read_added_tokens(t, json_object_get(root, "added_tokens"), vocab, st) ||
        !pl_each_step(json_object_get(root, "post_processor"), "processors", read_post_processor, t, st))
        return false;
    pl_slice end = pl_field_text(config, "eos_token");
    const json_t *end_id = json_object_getn(vocab, end.data, end.size);
    t->end_token = end.size && end_id ? (int32_t)json_integer_value(end_id) : -1;
    return true;
}

pl_tokenizer *pl_tokenizer_from_json(json_t *root, const json_t *config, pl_status *st) {
    root = json_object_get(root, "pieces") ? pl_pieces_as_tokenizer(root, st) : json_incref(root);
    pl_tokenizer *t = root ? calloc(1, sizeof *t) : NULL;
    if (root && !t) pl_fail_memory(st);
    bool ok = t && read_pipeline(t, root, config, st);
    json_decref(root);
    if (ok) return t;
    pl_tokenizer_free(t);
    return NULL;
}

void pl_tokenizer_free(pl_tokenizer *t) {
    if (!t) return;
    pl_added_free(&t->added_raw);
    pl_added_free(&t->added_normalized);
    pl_pretokenizer_free(&t->pretokenizer);
    pl_bpe_free(&t->bpe);
    pl_buffer_free(&t->before);
    pl_buffer_free(&t->after);
    pl_token_texts_free(&t->texts);
    json_decref(t->sections);
    free(t);
}

/* Nearly all of it is the parsed file: about 250 bytes for a token and 420 for a merge, with their text and
 * their tables. A vocabulary that was converted from another format has up to 2.3 merges for each token. A
 * template's markers take one bit for each token, once the file has been freed. */
size_t pl_tokenizer_host_bytes(size_t vocab_size) {
    return pl_add(pl_mul(vocab_size, 1400), 2 * PL_MIB);
}

/* The tables that stay take under 300 bytes for each token. */
size_t pl_tokenizer_freed_bytes(size_t vocab_size) {
    return pl_mul(vocab_size, 1000);
}

uint32_t pl_tokenizer_id_count(const pl_tokenizer *t) {
    return pl_token_texts_count(&t->texts);
}

static const char *pooled_bytes(const pl_tokenizer *t, pl_text_range place, size_t *size) {
    *size = place.size;
    return pl_buffer_text(&t->texts.pool) + place.offset;
}

const char *pl_tokenizer_token_bytes(const pl_tokenizer *t, int32_t id, size_t *size) {
    return pooled_bytes(t, pl_token_texts_get(&t->texts, id).text, size);
}

const char *pl_tokenizer_opening_bytes(const pl_tokenizer *t, int32_t id, size_t *size) {
    return pooled_bytes(t, pl_token_texts_get(&t->texts, id).opening, size);
}

bool pl_tokenizer_is_special(const pl_tokenizer *t, int32_t id) {
    return pl_token_texts_get(&t->texts, id).special;
}

bool pl_tokenizer_strips_after(const pl_tokenizer *t, int32_t id) {
    return pl_token_texts_get(&t->texts, id).rstrip;
}

bool pl_tokenizer_lacks(const pl_tokenizer *t, pl_slice character) {
    return pl_bpe_lacks(&t->bpe, character);
}

int32_t pl_tokenizer_unknown_token(const pl_tokenizer *t) {
    return t->bpe.unknown;
}

int32_t pl_tokenizer_end_token(const pl_tokenizer *t) {
    return t->end_token;
}
