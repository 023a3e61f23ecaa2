#include "coordinator/text/traced.h"

#include "common/base/size.h"
#include "common/base/status.h"

#define WORD_BITS 64

static size_t offset_in(pl_origins o, pl_slice part) {
    return (uintptr_t)part.data - (uintptr_t)o.text.data;
}

bool pl_origins_cover(pl_origins o, pl_slice part) {
    return offset_in(o, part) <= o.text.size && part.size <= o.text.size - offset_in(o, part);
}

static bool starts_own(pl_origins o, pl_slice part) {
    size_t at = offset_in(o, part);
    return pl_origins_cover(o, part) && (!o.own || o.own[at / WORD_BITS] >> at % WORD_BITS & 1);
}

size_t pl_origins_run(pl_origins o, pl_slice part) {
    if (!o.own || !pl_origins_cover(o, part)) return part.size;
    size_t start = offset_in(o, part), end = start + part.size;
    uint64_t same = starts_own(o, part) ? UINT64_MAX : 0;
    for (size_t at = start; at < end; at += WORD_BITS - at % WORD_BITS) {
        uint64_t others = (o.own[at / WORD_BITS] ^ same) >> at % WORD_BITS;
        if (others) return PL_MIN(at + (size_t)__builtin_ctzll(others), end) - start;
    }
    return part.size;
}

bool pl_is_own(pl_origins o, pl_slice part) {
    return part.size > 0 && starts_own(o, part) && pl_origins_run(o, part) == part.size;
}

size_t pl_origins_bytes(size_t text_bytes) {
    return (text_bytes / WORD_BITS + 1) * sizeof(uint64_t);
}

void pl_origins_fill(uint64_t *own, size_t at, size_t size, bool is_own) {
    for (size_t end = at + size, count; at < end; at += count) {
        count = PL_MIN(end - at, WORD_BITS - at % WORD_BITS);
        uint64_t bits = UINT64_MAX >> (WORD_BITS - count) << at % WORD_BITS, *word = &own[at / WORD_BITS];
        *word = is_own ? *word | bits : *word & ~bits;
    }
}

void pl_origins_copy(uint64_t *own, size_t at, pl_slice part, pl_origins source) {
    for (size_t done = 0, size; done < part.size; done += size) {
        pl_slice rest = pl_slice_between(part, done, part.size);
        size = pl_origins_run(source, rest);
        pl_origins_fill(own, at + done, size, starts_own(source, rest));
    }
}

/* NULL if the text, or its bits, found no memory. */
static uint64_t *bits_for_text(pl_traced *t) {
    while (!t->own.failed && t->own.size < pl_origins_bytes(t->text.size))
        pl_buffer_append(&t->own, (uint64_t[8]){0}, sizeof(uint64_t[8]));
    t->text.failed |= t->own.failed;
    return t->text.failed ? NULL : (uint64_t *)t->own.data;
}

void pl_traced_append(pl_traced *t, pl_slice part, pl_origins source) {
    size_t start = t->text.size;
    pl_buffer_append_slice(&t->text, part);
    uint64_t *own = bits_for_text(t);
    if (own) pl_origins_copy(own, start, part, source);
}

void pl_traced_settle(pl_traced *t, size_t start, size_t own_size) {
    uint64_t *own = bits_for_text(t);
    if (!own) return;
    pl_origins_fill(own, start, own_size, true);
    pl_origins_fill(own, start + own_size, t->text.size - start - own_size, false);
}

void pl_traced_append_as(pl_traced *t, pl_slice part, bool is_own) {
    pl_traced_append(t, part, is_own ? pl_all_own(part) : PL_NOT_OWN);
}

pl_origins pl_traced_origins(const pl_traced *t) {
    PL_ASSERT(t->text.failed || t->text.size == 0 || t->own.size >= pl_origins_bytes(t->text.size));
    pl_slice text = t->text.failed ? pl_slice_of("") : pl_slice_of_buffer(&t->text);
    return (pl_origins){.text = text, .own = (const uint64_t *)t->own.data};
}

void pl_traced_free(pl_traced *t) {
    pl_buffer_free(&t->text);
    pl_buffer_free(&t->own);
}

size_t pl_traced_max_bytes(size_t text_bytes) {
    return pl_mul(pl_add(text_bytes, pl_origins_bytes(text_bytes)), 2); /* buffers double */
}
