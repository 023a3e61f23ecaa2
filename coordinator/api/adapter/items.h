/* items.h: reads an answer as a list of items, each of them a stretch of reasoning, a stretch of content or a
 * tool call. An item can be read again and again, even while later ones are being generated, and so can the
 * list. The engine decodes its tokens anew each time, so the reader keeps none of the text.
 *     pl_item_reader r = {.call = call};   // a replayable call that splits its reply
 *     while (pl_items_advance(&r) == PL_CALL_REPLY) {
 *         pl_items_rewind(&r);             // before each pass over the item
 *         while (pl_items_read(&r) == PL_CALL_REPLY) use(r.piece);
 *     }
 * After PL_CALL_WAIT, call the same function again once the engine wakes you. */
#pragma once

#include "coordinator/engine/engine.h"

typedef enum { PL_CONTENT_ITEM, PL_REASONING_ITEM, PL_CALL_ITEM, PL_ITEM_KINDS } pl_item_kind;

typedef struct {
    pl_item_kind kind;
    uint32_t index;
    char name[PL_MAX_TOOL_NAME_BYTES]; /* of a call's tool */
    size_t name_bytes;
} pl_item;

/* A token that gives no text, such as markup, belongs to the latest item, or else to the first. */
typedef struct {
    pl_slice text;         /* whole characters, or for a call a piece of its arguments; it may be empty */
    const pl_score *score; /* of the token that gave the piece, if the request has logprobs; or NULL */
} pl_item_piece;

/* How far the JSON of a call's arguments has come. */
typedef struct {
    uint32_t depth;
    bool in_string, escaped, closed;
} pl_json_nesting;

typedef struct {
    pl_call *call;
    pl_item item;
    pl_item_piece piece;
    pl_reply reply;    /* the latest, which has the totals once there are no more items */
    pl_status failure; /* set with PL_CALL_FAILED */

    /* The rest is private. */
    uint32_t item_count;
    size_t next_part;
    bool owes_score;
    pl_json_nesting arguments;
    size_t lead_bytes;      /* of the parts that lie between the engine's mark and the item's text */
    size_t unskipped_bytes; /* what is left of those in this pass */
} pl_item_reader;

/* Takes the call's next reply. Only the first need be asked for, to see whether the request was accepted. */
pl_call_state pl_items_fetch(pl_item_reader *r);
/* Goes to the next item, past whatever is unread of this one. PL_CALL_DONE says that there is none. */
pl_call_state pl_items_advance(pl_item_reader *r);
/* Sets `piece`. PL_CALL_DONE ends the item. */
pl_call_state pl_items_read(pl_item_reader *r);
void pl_items_rewind(pl_item_reader *r);  /* to the start of the item */
void pl_items_restart(pl_item_reader *r); /* to before the first item */

/* Whether the answer ended before the model had finished the item, after a pass over all of it. */
bool pl_items_cut_short(const pl_item_reader *r);

static inline pl_slice pl_item_name(const pl_item *item) {
    return (pl_slice){item->name, item->name_bytes};
}
