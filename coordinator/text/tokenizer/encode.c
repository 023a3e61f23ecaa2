/* Runs a text through a tokenizer's stages. Each hands its pieces straight to the next, so that the limit on
 * tokens stops them all. */
#include "common/base/size.h"
#include "coordinator/text/tokenizer/pipeline.h"
#include "coordinator/text/tokenizer/unicode.h"
#include "coordinator/text/utf8.h"

typedef struct {
    const pl_tokenizer *tokenizer;
    pl_buffer *ids;
    size_t max_tokens;
    size_t max_ids_bytes; /* with what was there before */
    pl_buffer normalized[2];
    pl_splitting splitting;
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
    return pl_split(&e->splitting, text, first, st);
}

/* Emits the added tokens in a text, and gives what lies between them to the next stage. */
static bool take_added(encoding *e, const pl_added_set *set, pl_slice text, bool first,
                       bool (*next_stage)(encoding *, pl_slice, bool, pl_status *), pl_status *st) {
    pl_added_scan scan = {.set = set, .text = text};
    pl_slice plain;
    for (int32_t id; pl_added_next(&scan, &plain, &id); first = false) {
        if (plain.size > 0 && !next_stage(e, plain, first, st)) return false;
        if (id >= 0) pl_buffer_append(e->ids, &id, sizeof id);
        if (!check_limit(e, st)) return false;
    }
    return true;
}

static bool encode_raw(encoding *e, pl_slice text, bool first, pl_status *st) {
    return pl_normalize(&e->tokenizer->normalizer, &text, first, e->normalized, st) &&
           take_added(e, &e->tokenizer->added_normalized, text, first, encode_normalized, st);
}

bool pl_tokenizer_encode(const pl_tokenizer *t, const char *text, size_t size, bool add_special_tokens,
                         size_t max_tokens, pl_buffer *ids, pl_status *st) {
    pl_slice whole = size ? (pl_slice){text, size} : pl_slice_of("");
    size_t valid = pl_utf8_valid_size(whole);
    if (valid < size)
        return pl_fail(st, PL_INVALID, "the text is not valid UTF-8 at byte %zu; convert it to UTF-8", valid);

    size_t start = ids->size;
    encoding e = {
        .tokenizer = t,
        .ids = ids,
        .max_tokens = max_tokens,
        .max_ids_bytes = pl_add(start, pl_mul(max_tokens, sizeof(int32_t))),
        .splitting = {.splitter = &t->splitter, .take_word = encode_word, .context = &e},
        .merger = {.merges = &t->bpe.merges, .ids = ids},
    };
    if (add_special_tokens) pl_buffer_append(ids, t->before.data, t->before.size);
    bool ok = take_added(&e, &t->added_raw, whole, true, encode_raw, st);
    if (add_special_tokens) pl_buffer_append(ids, t->after.data, t->after.size);
    ok = ok && check_limit(&e, st);

    if (!ok) pl_buffer_truncate(ids, start);
    pl_buffer_free(&e.normalized[0]);
    pl_buffer_free(&e.normalized[1]);
    pl_splitting_free(&e.splitting);
    pl_merger_free(&e.merger);
    return ok;
}

/* NFC and the marking of spaces can each triple a text, but not the same bytes. The costliest text is one run
 * of combining marks, which NFC holds whole beside its output; spaces cost three tripled copies. */
size_t pl_tokenizer_encode_bytes(size_t text_bytes, size_t max_tokens) {
    size_t tokens = PL_MIN(max_tokens, pl_mul(text_bytes, 3));
    size_t ids_bytes = pl_mul(pl_add(tokens, PL_MERGE_WINDOW), 2 * sizeof(int32_t)); /* buffers double */
    return pl_add(pl_add(pl_mul(text_bytes, PL_NFC_WORKING_BYTES + 4), ids_bytes), pl_merger_max_bytes());
}
