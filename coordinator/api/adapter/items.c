/* items.c: finds items among the parts of replies. A replay may cut the same text into other replies, so an
 * item's start is kept as the engine's mark and a number of bytes after it. */
#include "coordinator/api/adapter/items.h"

#include "common/base/size.h"

static bool has_parts_left(const pl_item_reader *r) {
    return r->next_part < r->reply.part_count;
}

static bool continues_item(const pl_item_reader *r, pl_part_kind part) {
    static const pl_part_kind text_of[] = {[PL_CONTENT_ITEM] = PL_CONTENT_PART,
                                           [PL_REASONING_ITEM] = PL_REASONING_PART,
                                           [PL_CALL_ITEM] = PL_ARGUMENTS_PART};
    return r->item_count > 0 && part == text_of[r->item.kind];
}

static void follow_json(pl_json_nesting *n, pl_slice text) {
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i];
        if (n->in_string) {
            n->in_string = n->escaped || c != '"';
            n->escaped = !n->escaped && c == '\\';
        } else if (c == '"') {
            n->in_string = true;
        } else if (c == '{') {
            n->depth++;
        } else if (c == '}') {
            n->closed = --n->depth == 0;
        }
    }
}

static pl_call_state give_piece(pl_item_reader *r, pl_slice text) {
    if (r->item.kind == PL_CALL_ITEM) follow_json(&r->arguments, text);
    r->piece = (pl_item_piece){.text = text, .score = r->owes_score ? r->reply.logprobs : NULL};
    r->owes_score = false;
    return PL_CALL_REPLY;
}

pl_call_state pl_items_fetch(pl_item_reader *r) {
    pl_call_state state = pl_call_next(r->call, &r->reply, &r->failure);
    if (state != PL_CALL_REPLY) return state;
    r->next_part = 0;
    r->owes_score = r->reply.logprobs && r->reply.token_count > 0;
    return state;
}

pl_call_state pl_items_read(pl_item_reader *r) {
    for (;;) {
        while (has_parts_left(r) && r->unskipped_bytes > 0)
            r->unskipped_bytes = pl_sub(r->unskipped_bytes, r->reply.parts[r->next_part++].text.size);
        if (has_parts_left(r)) {
            if (!continues_item(r, r->reply.parts[r->next_part].kind)) return PL_CALL_DONE;
            return give_piece(r, r->reply.parts[r->next_part++].text);
        }
        if (r->owes_score) return give_piece(r, pl_slice_of(""));
        if (r->reply.finish != PL_UNFINISHED) return PL_CALL_DONE;
        pl_call_state state = pl_items_fetch(r);
        if (state != PL_CALL_REPLY) return state;
    }
}

/* The first item keeps the mark at the answer's start, so that it has the tokens before its text too. */
static void begin_item(pl_item_reader *r) {
    const pl_reply_part *first = &r->reply.parts[r->next_part];
    if (r->item_count > 0) pl_call_mark(r->call);
    r->item = (pl_item){.kind = first->kind == PL_CONTENT_PART     ? PL_CONTENT_ITEM
                                : first->kind == PL_REASONING_PART ? PL_REASONING_ITEM
                                                                   : PL_CALL_ITEM,
                        .index = r->item_count++};
    if (first->kind == PL_CALL_PART) {
        r->item.name_bytes = PL_MIN(first->text.size, sizeof r->item.name);
        memcpy(r->item.name, first->text.data, r->item.name_bytes);
        r->next_part++;
    }
    r->lead_bytes = 0;
    for (size_t i = 0; i < r->next_part; i++) r->lead_bytes += r->reply.parts[i].text.size;
}

pl_call_state pl_items_advance(pl_item_reader *r) {
    pl_call_state state;
    do state = pl_items_read(r);
    while (state == PL_CALL_REPLY);
    if (state != PL_CALL_DONE || !has_parts_left(r)) return state;
    begin_item(r);
    return PL_CALL_REPLY;
}

void pl_items_rewind(pl_item_reader *r) {
    pl_call_rewind(r->call);
    r->reply.part_count = 0;
    r->reply.finish = PL_UNFINISHED;
    r->owes_score = false;
    r->arguments = (pl_json_nesting){0};
    r->unskipped_bytes = r->lead_bytes;
}

void pl_items_restart(pl_item_reader *r) {
    pl_call_seek(r->call, 0);
    *r = (pl_item_reader){.call = r->call};
}

bool pl_items_cut_short(const pl_item_reader *r) {
    if (r->item.kind == PL_CALL_ITEM) return !r->arguments.closed;
    return !has_parts_left(r) && r->reply.finish == PL_FINISH_LENGTH;
}
