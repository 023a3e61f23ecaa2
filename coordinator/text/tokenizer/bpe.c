#include "coordinator/text/tokenizer/bpe.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/utf8.h"
#include "coordinator/text/tokenizer/byte_level.h"

struct pl_bpe_entry {
    uint32_t offset, size; /* in `spellings`; the size is 0 in an empty slot */
    int32_t id;
    bool whole; /* a word of this spelling is this one token, as most words are */
};

static uint64_t hash(pl_slice text) {
    uint64_t state = 0;
    for (size_t i = 0; i < text.size; i++)
        state = (state + (uint8_t)text.data[i] + 1) * 0x9E3779B97F4A7C15ULL;
    return pl_mix64(state);
}

static pl_slice spelling_of(const pl_bpe *b, const pl_bpe_entry *entry) {
    return (pl_slice){b->spellings.data + entry->offset, entry->size};
}

static pl_bpe_entry *slot_for(const pl_bpe *b, pl_slice spelling) {
    size_t at = hash(spelling) & b->mask;
    while (b->slots[at].size && !pl_slice_equal(spelling_of(b, &b->slots[at]), spelling))
        at = (at + 1) & b->mask;
    return &b->slots[at];
}

static int32_t find_id(const pl_bpe *b, pl_slice spelling) {
    const pl_bpe_entry *entry = slot_for(b, spelling);
    return entry->size ? entry->id : -1;
}

static bool has_byte_ids(const pl_bpe *b, pl_slice text) {
    for (size_t i = 0; i < text.size; i++)
        if (b->byte_ids[(uint8_t)text.data[i]] < 0) return false;
    return true;
}

bool pl_bpe_lacks(const pl_bpe *b, pl_slice character) {
    return !has_byte_ids(b, character) && (b->byte_level || find_id(b, character) < 0);
}

/* An unknown token is held back, so that the next one can fuse with it. As in `tokenizers`, byte tokens that
 * follow it are emitted first. */
static bool push_symbol(const pl_bpe *b, pl_slice symbol, int32_t id, bool *unknown_held, pl_merger *merger,
                        pl_status *st) {
    if (id < 0 && has_byte_ids(b, symbol)) {
        for (size_t i = 0; i < symbol.size; i++)
            if (!pl_merger_push(merger, b->byte_ids[(uint8_t)symbol.data[i]], st)) return false;
        return true;
    }
    if (*unknown_held && (id >= 0 || !b->fuse_unknown) && !pl_merger_push(merger, b->unknown, st))
        return false;
    *unknown_held = id < 0 && b->unknown >= 0;
    return id < 0 || pl_merger_push(merger, id, st);
}

static bool are_neighbours(const pl_bpe *b, const char *pair) {
    return b->neighbours[(uint8_t)pair[0]][(uint8_t)pair[1] / 8] >> (uint8_t)pair[1] % 8 & 1;
}

/* Nothing merges across two symbols that no token has side by side, so the merging can end there. That
 * matters where the whole text is one word, as it is for Llama 2 and Gemma. */
static bool merge_word(const pl_bpe *b, pl_slice word, pl_merger *merger, size_t max_bytes, pl_status *st) {
    bool unknown_held = false, last_known = false;
    for (size_t at = 0, size = 0; at < word.size; at += size) {
        if (merger->ids->size > max_bytes) return true;
        size = b->byte_level ? 1 : pl_utf8_size((uint8_t)word.data[at]);
        pl_slice symbol = {word.data + at, size};
        int32_t id = b->byte_level ? b->byte_ids[(uint8_t)symbol.data[0]] : find_id(b, symbol);
        if (id >= 0 && pl_is_control(merger->banned, id) && has_byte_ids(b, symbol)) id = -1;
        bool apart = last_known && id >= 0 && !are_neighbours(b, symbol.data - 1);
        if (apart && !pl_merger_end_word(merger, st)) return false;
        if (!push_symbol(b, symbol, id, &unknown_held, merger, st)) return false;
        last_known = id >= 0;
    }
    return (!unknown_held || pl_merger_push(merger, b->unknown, st)) && pl_merger_end_word(merger, st);
}

bool pl_bpe_encode(const pl_bpe *b, pl_slice word, pl_merger *merger, size_t max_bytes, pl_status *st) {
    const pl_bpe_entry *entry = slot_for(b, word);
    if (!entry->whole || pl_is_control(merger->banned, entry->id))
        return merge_word(b, word, merger, max_bytes, st);
    pl_buffer_append(merger->ids, &entry->id, sizeof entry->id);
    return !merger->ids->failed || pl_fail_memory(st);
}

static bool check_options(const json_t *model, pl_status *st) {
    /* Old files leave the type out, and only BPE has merges. */
    bool typed = json_object_get(model, "type") != NULL;
    if (typed && !pl_step_is(model, "BPE"))
        return pl_unsupported(st, "the model type \"%s\"", pl_field_text(model, "type").data);
    if (!json_is_object(model)) return pl_damaged(st, "there is no \"model\"");
    if (!typed && !json_object_get(model, "merges")) return pl_unsupported(st, "a model other than BPE");
    if (json_number_value(json_object_get(model, "dropout")) != 0) return pl_unsupported(st, "BPE dropout");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < PL_COUNT(affixes); i++)
        if (pl_field_text(model, affixes[i]).size) return pl_unsupported(st, "BPE's %s", affixes[i]);
    if (!json_is_object(json_object_get(model, "vocab")) || !json_is_array(json_object_get(model, "merges")))
        return pl_damaged(st, "the model lacks its \"vocab\" or its \"merges\"");
    return true;
}

static bool read_vocabulary(pl_bpe *b, json_t *vocab, pl_status *st) {
    size_t slots = 2;
    while (slots < 2 * json_object_size(vocab)) slots *= 2;
    b->mask = slots - 1;
    b->slots = calloc(slots, sizeof *b->slots);
    if (!b->slots) return pl_fail_memory(st);
    pl_slice token;
    json_t *value;
    json_object_keylen_foreach(vocab, token.data, token.size, value) {
        json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
        if (id < 0 || id >= PL_MAX_TOKEN_IDS)
            return pl_damaged(st, "the id of \"%s\" is not an integer from 0 to %d", token.data,
                              PL_MAX_TOKEN_IDS - 1);
        size_t offset = b->spellings.size;
        if (b->byte_level)
            pl_append_byte_level(&b->spellings, token);
        else
            pl_buffer_append_slice(&b->spellings, token);
        if (b->spellings.failed) return pl_fail_memory(st);
        pl_bpe_entry entry = {
            .offset = (uint32_t)offset, .size = (uint32_t)(b->spellings.size - offset), .id = (int32_t)id};
        if (entry.size > 0) *slot_for(b, spelling_of(b, &entry)) = entry; /* else no word can spell it */
        const uint8_t *bytes = (const uint8_t *)b->spellings.data;
        for (size_t i = offset + 1; i < b->spellings.size; i++)
            b->neighbours[bytes[i - 1]][bytes[i] / 8] |= (uint8_t)(1U << bytes[i] % 8);
    }
    return true;
}

static int32_t id_in(const json_t *vocab, pl_slice token) {
    const json_t *id = json_object_getn(vocab, token.data, token.size);
    return id ? (int32_t)json_integer_value(id) : -1;
}

static bool read_fallbacks(pl_bpe *b, const json_t *model, const json_t *vocab, pl_status *st) {
    pl_slice unknown = pl_field_text(model, "unk_token");
    b->unknown = unknown.size ? id_in(vocab, unknown) : -1;
    b->fuse_unknown = pl_field_flag(model, "fuse_unk", false);
    bool byte_fallback = pl_field_flag(model, "byte_fallback", false);
    bool complete = true;
    for (unsigned byte = 0; byte < PL_COUNT(b->byte_ids); byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        if (b->byte_level)
            b->byte_ids[byte] = find_id(b, (pl_slice){&(char){(char)byte}, 1});
        else
            b->byte_ids[byte] = byte_fallback ? find_id(b, pl_slice_of(name)) : -1;
        complete = complete && b->byte_ids[byte] >= 0;
    }
    if (complete) return true;
    if (b->byte_level && byte_fallback)
        return pl_unsupported(st, "byte_fallback in a byte-level vocabulary that lacks bytes");
    return unknown.size == 0 || b->unknown >= 0 ||
           pl_damaged(st, "the unk_token \"%s\" is not in the vocabulary", unknown.data);
}

/* A merge is written ["left", "right"], or in older files "left right". */
static bool read_pair(const json_t *merge, pl_slice *left, pl_slice *right) {
    *left = pl_slice_of_json(json_array_get(merge, 0));
    *right = pl_slice_of_json(json_array_get(merge, 1));
    if (json_is_array(merge)) return json_array_size(merge) == 2U + json_is_true(json_array_get(merge, 2));
    pl_slice line = pl_slice_of_json(merge);
    size_t space = pl_slice_find(line, 0, pl_slice_of(" "));
    if (space == SIZE_MAX) return false;
    *left = pl_slice_between(line, 0, space);
    *right = pl_slice_between(line, space + 1, line.size);
    return true;
}

static bool read_merge(pl_bpe *b, const json_t *vocab, const json_t *merge, pl_buffer *joined,
                       pl_status *st) {
    if (pl_slice_starts_with(pl_slice_of_json(merge), pl_slice_of("#version"))) return true;
    pl_slice left, right;
    if (!read_pair(merge, &left, &right))
        return pl_damaged(st, "merge %u is not a pair of tokens", b->merges.count);
    pl_buffer_truncate(joined, 0);
    pl_buffer_append_slice(joined, left);
    pl_buffer_append_slice(joined, right);
    if (joined->failed) return pl_fail_memory(st);
    int32_t ids[] = {id_in(vocab, left), id_in(vocab, right), id_in(vocab, pl_slice_of_buffer(joined))};
    if (ids[0] < 0 || ids[1] < 0 || ids[2] < 0)
        return pl_damaged(st, "the merge into \"%s\" names a token that is not in the vocabulary",
                          pl_buffer_text(joined));
    pl_merges_add(&b->merges, ids[0], ids[1], ids[2], json_array_size(merge) > 2);
    return true;
}

static bool read_merges(pl_bpe *b, const json_t *vocab, const json_t *merges, pl_status *st) {
    pl_buffer joined = {0};
    bool ok = pl_merges_reserve(&b->merges, json_array_size(merges), st);
    for (size_t i = 0; ok && i < json_array_size(merges); i++)
        ok = read_merge(b, vocab, json_array_get(merges, i), &joined, st);
    pl_buffer_free(&joined);
    return ok;
}

/* Finds the tokens whose own spelling merges into just that token, so that common words can skip the merging.
 * With ignore_merges, that is true of every token by definition. */
static bool find_whole_tokens(pl_bpe *b, bool ignore_merges, pl_status *st) {
    pl_buffer ids = {0};
    pl_merger merger = {.merges = &b->merges, .ids = &ids};
    bool ok = true;
    for (pl_bpe_entry *entry = b->slots; ok && entry <= b->slots + b->mask; entry++) {
        if (entry->size == 0) continue;
        pl_buffer_truncate(&ids, 0);
        ok = ignore_merges || merge_word(b, spelling_of(b, entry), &merger, SIZE_MAX, st);
        entry->whole =
            ignore_merges ||
            pl_slice_equal(pl_slice_of_buffer(&ids), (pl_slice){(const char *)&entry->id, sizeof entry->id});
    }
    pl_merger_free(&merger);
    pl_buffer_free(&ids);
    return ok;
}

bool pl_bpe_read(pl_bpe *b, const json_t *section, bool byte_level, pl_status *st) {
    json_t *vocab = json_object_get(section, "vocab");
    b->byte_level = byte_level;
    return check_options(section, st) && read_vocabulary(b, vocab, st) &&
           read_fallbacks(b, section, vocab, st) &&
           read_merges(b, vocab, json_object_get(section, "merges"), st) &&
           find_whole_tokens(b, pl_field_flag(section, "ignore_merges", false), st);
}

void pl_bpe_free(pl_bpe *b) {
    free(b->slots);
    pl_buffer_free(&b->spellings);
    pl_merges_free(&b->merges);
}
