/* encode.c: runs a text through a tokenizer's stages. Each hands its pieces straight to the next, so that the
 * limit on tokens stops them all. */
#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/text/tokenizer/pipeline.h"
#include "coordinator/text/tokenizer/unicode.h"

typedef struct {
    const pl_tokenizer *tokenizer;
    pl_buffer *ids;
    size_t max_tokens;
    size_t max_ids_bytes; /* including the ids that were there before */
    pl_controls controls;
    pl_taint_slice raw, normalized; /* the whole text, and the normal form of the part at hand */
    pl_taint_buffer scratch[2];
    pl_pretokenizing pretokenizing;
    pl_merger merger;
} encoding;

static bool check_limit(const encoding *e, pl_status *st) {
    if (e->ids->failed) return pl_fail_memory(st);
    return e->ids->size <= e->max_ids_bytes ||
           pl_fail(st, PL_EXHAUSTED, "the text is over %zu tokens long; shorten it", e->max_tokens);
}

static bool encode_word(void *context, pl_slice word, pl_status *st) {
    encoding *e = context;
    return pl_bpe_encode(&e->tokenizer->bpe, word, &e->merger, e->max_ids_bytes, st) && check_limit(e, st);
}

static bool encode_normalized(encoding *e, pl_slice text, bool first, pl_status *st) {
    return pl_pretokenize(&e->pretokenizing, text, first, st);
}

/* A control token needs trusted text. So does an added token without an id, which only divides a text
 * (custom_code.h). */
static bool is_allowed(const encoding *e, pl_taint_slice taint, int32_t id, pl_slice spelling) {
    return (id >= 0 && !pl_is_control(e->controls, id)) || pl_is_trusted(taint, spelling);
}

static bool allows_raw(const void *context, int32_t id, pl_slice spelling) {
    const encoding *e = context;
    return is_allowed(e, e->raw, id, spelling);
}

/* A normalizer may have put a space before the token's spelling. That space need not be trusted. */
static bool allows_normalized(const void *context, int32_t id, pl_slice spelling) {
    const encoding *e = context;
    pl_slice space = pl_slice_of(PL_SPACE_MARK);
    if (spelling.size > space.size && pl_slice_starts_with(spelling, space))
        spelling = pl_slice_between(spelling, space.size, spelling.size);
    return is_allowed(e, e->normalized, id, spelling);
}

/* Emits the added tokens in a text, and gives what lies between them to the next stage. */
static bool take_added(encoding *e, pl_added_scan scan, bool first,
                       bool (*next_stage)(encoding *, pl_slice, bool, pl_status *), pl_status *st) {
    pl_slice plain;
    for (int32_t id; pl_added_next(&scan, &plain, &id); first = false) {
        if (plain.size > 0 && !next_stage(e, plain, first, st)) return false;
        if (id >= 0) pl_buffer_append(e->ids, &id, sizeof id);
        if (!check_limit(e, st)) return false;
    }
    return true;
}

static bool encode_raw(encoding *e, pl_slice text, bool first, pl_status *st) {
    e->normalized = e->raw;
    if (!pl_normalize(&e->tokenizer->normalizer, &text, &e->normalized, first, e->scratch, st)) return false;
    pl_added_scan scan = {
        .set = &e->tokenizer->added_normalized, .text = text, .allows = allows_normalized, .context = e};
    return take_added(e, scan, first, encode_normalized, st);
}

static bool encode(const pl_tokenizer *t, pl_taint_slice raw, pl_controls controls, bool add_special_tokens,
                   size_t max_tokens, pl_buffer *ids, pl_status *st) {
    size_t valid = pl_utf8_valid_size(raw.text);
    if (valid < raw.text.size)
        return pl_fail(st, PL_INVALID, "the text is not valid UTF-8 at byte %zu; convert it to UTF-8", valid);

    size_t start = ids->size;
    encoding e = {
        .tokenizer = t,
        .ids = ids,
        .max_tokens = max_tokens,
        .max_ids_bytes = pl_add(start, pl_mul(max_tokens, sizeof(int32_t))),
        .controls = controls,
        .raw = raw,
        .pretokenizing = {.pretokenizer = &t->pretokenizer, .take_word = encode_word, .context = &e},
        .merger = {.merges = &t->bpe.merges, .ids = ids, .banned = controls},
    };
    if (add_special_tokens) pl_buffer_append(ids, t->before.data, t->before.size);
    pl_added_scan scan = {.set = &t->added_raw, .text = raw.text, .allows = allows_raw, .context = &e};
    bool ok = take_added(&e, scan, true, encode_raw, st);
    if (add_special_tokens) pl_buffer_append(ids, t->after.data, t->after.size);
    ok = ok && check_limit(&e, st);

    if (!ok) pl_buffer_truncate(ids, start);
    pl_taint_buffer_free(&e.scratch[0]);
    pl_taint_buffer_free(&e.scratch[1]);
    pl_pretokenizing_free(&e.pretokenizing);
    pl_merger_free(&e.merger);
    return ok;
}

bool pl_tokenizer_encode(const pl_tokenizer *t, const char *text, size_t size, bool add_special_tokens,
                         size_t max_tokens, pl_buffer *ids, pl_status *st) {
    pl_slice whole = size ? (pl_slice){text, size} : pl_slice_of("");
    return encode(t, pl_all_trusted(whole), (pl_controls){0}, add_special_tokens, max_tokens, ids, st);
}

bool pl_tokenizer_encode_chat(const pl_tokenizer *t, pl_taint_slice prompt, pl_controls controls,
                              bool add_special_tokens, pl_buffer *ids, pl_status *st) {
    return encode(t, prompt, controls, add_special_tokens, SIZE_MAX, ids, st);
}

/* NFC and the marking of spaces can each triple a text, but not the same bytes. The costliest text is one run
 * of combining marks, which NFC holds whole beside its output; spaces cost three tripled copies. Two
 * of the copies have taint bitmaps, in buffers that double. */
size_t pl_tokenizer_encode_bytes(size_t text_bytes, size_t max_tokens) {
    size_t tokens = PL_MIN(max_tokens, pl_mul(text_bytes, 3));
    size_t ids_bytes = pl_mul(pl_add(tokens, PL_MERGE_WINDOW), 2 * sizeof(int32_t)); /* buffers double */
    size_t taint_bytes = pl_mul(pl_taint_bitmap_bytes(pl_mul(text_bytes, 3)), 4);
    size_t normal_bytes = pl_add(pl_mul(text_bytes, PL_NFC_WORKING_BYTES + 4), taint_bytes);
    return pl_add(pl_add(normal_bytes, ids_bytes), pl_merger_max_bytes());
}
