/* splitter.h: turns a choice's text into parts, and counts its tokens of reasoning. The parser sees every
 * token that the grammar saw, so the decoder hands over those that are to be skipped too, between fences.
 * A splitter is plain data.
 *     pl_splitter s = pl_splitter_start(format, start, rules);
 *     pl_splitter_feed(&s, decoded_token, held_text, &list);   // for each token
 *     pl_splitter_finish(&s, held_text, &list);
 *     const pl_reply_part *parts = pl_part_list_seal(&list); */
#pragma once

#include "coordinator/reply/parser.h"

/* Parts of one kind that follow each other are joined. Check `failed` of both buffers. */
typedef struct {
    pl_buffer *text; /* of all the parts, end to end */
    pl_buffer *parts;
} pl_part_list;

void pl_part_list_add(const pl_part_list *list, pl_reply_part part);
/* Points the parts at their text, which must not grow after that. */
const pl_reply_part *pl_part_list_seal(const pl_part_list *list);

static inline size_t pl_part_count(const pl_buffer *parts) {
    return parts->size / sizeof(pl_reply_part);
}

typedef struct {
    pl_reply_parser parser;
    uint32_t reasoning_tokens; /* those that lie wholly between the markers */
    bool in_reasoning;         /* after the latest token, even if some of its text is held back */
} pl_splitter;

pl_splitter pl_splitter_start(pl_reply_format format, pl_reply_start start, const pl_reply_rules *rules);
/* `text` is what the decoder released for one token, and `held` is all that it then holds back. `list` may be
 * NULL, to only follow the reply. */
void pl_splitter_feed(pl_splitter *s, pl_slice text, pl_slice held, pl_part_list *list);
/* `text` is what the decoder released at the end. Returns false if the reply ends inside a call. */
bool pl_splitter_finish(pl_splitter *s, pl_slice text, pl_part_list *list);
