#include "coordinator/reply/reading.h"

#include <stdio.h>

#include "common/base/size.h"
#include "common/base/utf8.h"

pl_slice pl_held_character(const pl_reply_parser *p) {
    size_t size = 1;
    while (size < p->held_size && pl_utf8_is_tail((uint8_t)p->held[size])) size++;
    return (pl_slice){p->held, size};
}

void pl_drop_held(pl_reply_parser *p, size_t size) {
    if (p->hidden_count > 0) {
        uint8_t kept[sizeof p->hidden] = {0};
        p->hidden_count = 0;
        for (size_t from = size, to = 0; from < p->held_size; from++, to++) {
            unsigned bit = p->hidden[from / 8] >> from % 8 & 1U;
            kept[to / 8] |= (uint8_t)(bit << to % 8);
            p->hidden_count += bit;
        }
        memcpy(p->hidden, kept, sizeof kept);
    }
    p->held_size -= size;
    memmove(p->held, p->held + size, p->held_size);
}

void pl_flush_part(pl_reading_state *r) {
    bool of_call = r->kind == PL_CALL_PART || r->kind == PL_ARGUMENTS_PART;
    pl_reply_part part = {
        .kind = r->kind, .call = of_call ? r->parser->calls - 1 : 0, .text = {r->text, r->size}};
    if (r->size > 0) r->sink.take(r->sink.context, part);
    r->size = 0;
}

void pl_write_part(pl_reading_state *r, pl_part_kind kind, pl_slice text) {
    PL_ASSERT(text.size <= sizeof r->text);
    if (kind != r->kind || r->size + text.size > sizeof r->text) pl_flush_part(r);
    r->kind = kind;
    memcpy(r->text + r->size, text.data, text.size);
    r->size += text.size;
}

size_t pl_escape_byte(char byte, char spelling[static 7]) {
    static const char plain[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *known = byte ? strchr(plain, byte) : NULL;
    if (known) return (size_t)snprintf(spelling, 7, "\\%c", letters[known - plain]);
    if ((uint8_t)byte < ' ') return (size_t)snprintf(spelling, 7, "\\u%04x", (uint8_t)byte);
    spelling[0] = byte;
    return 1;
}
