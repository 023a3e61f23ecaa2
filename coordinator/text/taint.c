#include "coordinator/text/taint.h"

#include "common/base/size.h"
#include "common/base/status.h"

#define WORD_BITS 64

static size_t offset_in(pl_taint_slice whole, pl_slice part) {
    return (uintptr_t)part.data - (uintptr_t)whole.text.data;
}

bool pl_taint_covers(pl_taint_slice whole, pl_slice part) {
    return offset_in(whole, part) <= whole.text.size && part.size <= whole.text.size - offset_in(whole, part);
}

static bool starts_trusted(pl_taint_slice whole, pl_slice part) {
    size_t at = offset_in(whole, part);
    return pl_taint_covers(whole, part) &&
           (!whole.trusted || whole.trusted[at / WORD_BITS] >> at % WORD_BITS & 1);
}

size_t pl_taint_run_size(pl_taint_slice whole, pl_slice part) {
    if (!whole.trusted || !pl_taint_covers(whole, part)) return part.size;
    size_t start = offset_in(whole, part), end = start + part.size;
    uint64_t same = starts_trusted(whole, part) ? UINT64_MAX : 0;
    for (size_t at = start; at < end; at += WORD_BITS - at % WORD_BITS) {
        uint64_t others = (whole.trusted[at / WORD_BITS] ^ same) >> at % WORD_BITS;
        if (others) return PL_MIN(at + (size_t)__builtin_ctzll(others), end) - start;
    }
    return part.size;
}

bool pl_is_trusted(pl_taint_slice whole, pl_slice part) {
    return part.size > 0 && starts_trusted(whole, part) && pl_taint_run_size(whole, part) == part.size;
}

size_t pl_taint_bitmap_bytes(size_t text_bytes) {
    return (text_bytes / WORD_BITS + 1) * sizeof(uint64_t);
}

void pl_taint_fill(uint64_t *trusted, size_t at, size_t size, bool is_trusted) {
    for (size_t end = at + size, count; at < end; at += count) {
        count = PL_MIN(end - at, WORD_BITS - at % WORD_BITS);
        uint64_t bits = UINT64_MAX >> (WORD_BITS - count) << at % WORD_BITS, *word = &trusted[at / WORD_BITS];
        *word = is_trusted ? *word | bits : *word & ~bits;
    }
}

void pl_taint_copy(uint64_t *trusted, size_t at, pl_slice part, pl_taint_slice source) {
    for (size_t done = 0, size; done < part.size; done += size) {
        pl_slice rest = pl_slice_between(part, done, part.size);
        size = pl_taint_run_size(source, rest);
        pl_taint_fill(trusted, at + done, size, starts_trusted(source, rest));
    }
}

/* Makes the bitmap cover the text. Returns NULL if memory ran out for either. */
static uint64_t *grow_bitmap(pl_taint_buffer *t) {
    while (!t->trusted.failed && t->trusted.size < pl_taint_bitmap_bytes(t->text.size))
        pl_buffer_append(&t->trusted, (uint64_t[8]){0}, sizeof(uint64_t[8]));
    t->text.failed |= t->trusted.failed;
    return t->text.failed ? NULL : (uint64_t *)t->trusted.data;
}

void pl_taint_append(pl_taint_buffer *t, pl_slice part, pl_taint_slice source) {
    size_t start = t->text.size;
    pl_buffer_append_slice(&t->text, part);
    uint64_t *trusted = grow_bitmap(t);
    if (trusted) pl_taint_copy(trusted, start, part, source);
}

void pl_taint_mark_appended(pl_taint_buffer *t, size_t start, size_t trusted_size) {
    uint64_t *trusted = grow_bitmap(t);
    if (!trusted) return;
    pl_taint_fill(trusted, start, trusted_size, true);
    pl_taint_fill(trusted, start + trusted_size, t->text.size - start - trusted_size, false);
}

void pl_taint_append_as(pl_taint_buffer *t, pl_slice part, bool is_trusted) {
    pl_taint_append(t, part, is_trusted ? pl_all_trusted(part) : PL_ALL_TAINTED);
}

pl_taint_slice pl_taint_view(const pl_taint_buffer *t) {
    PL_ASSERT(t->text.failed || t->text.size == 0 || t->trusted.size >= pl_taint_bitmap_bytes(t->text.size));
    pl_slice text = t->text.failed ? pl_slice_of("") : pl_slice_of_buffer(&t->text);
    return (pl_taint_slice){.text = text, .trusted = (const uint64_t *)t->trusted.data};
}

void pl_taint_buffer_free(pl_taint_buffer *t) {
    pl_buffer_free(&t->text);
    pl_buffer_free(&t->trusted);
}

size_t pl_taint_buffer_max_bytes(size_t text_bytes) {
    return pl_mul(pl_add(text_bytes, pl_taint_bitmap_bytes(text_bytes)), 2); /* buffers double */
}
