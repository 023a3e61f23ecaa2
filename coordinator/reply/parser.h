/* parser.h: splits a reply into reasoning, content and tool calls as it arrives. However the text is cut into
 * pieces, the parts join up to the same. It reads all that the rules' grammar allows as the grammar meant it.
 *     pl_reply_parser p = pl_reply_parser_start(format, start, rules);
 *     pl_reply_parser_feed(&p, piece, sink);   // whole characters, with control tokens spelled out
 *     pl_reply_parser_finish(&p, sink);
 * A parser is plain data: it owns no memory, and may be copied or dropped. */
#pragma once

#include "coordinator/reply/rules.h"

/* A part's text lasts until `take` returns. Parts of one kind may follow each other. */
typedef struct {
    void (*take)(void *context, pl_reply_part part);
    void *context;
} pl_part_sink;

#define PL_PARSER_HELD_BYTES 512 /* the most text that waits until its meaning is known */
/* The parts of one feed have at most this many bytes for each byte that was fed or was waiting. */
#define PL_PARSER_GROWTH 6

#define PL_PARSER_DEPTH 64 /* of nested arguments that are not written as JSON */

typedef struct {
    uint32_t calls; /* begun so far */

    /* The rest is private. */
    pl_reply_format format;
    const pl_reply_rules *rules;
    uint8_t phase;
    uint8_t padding; /* how many more bytes of white space may be dropped */
    bool may_reason, had_content;
    struct {
        uint32_t tool, depth;
        uint8_t phase;
        bool open, in_string, escaped, wants_key, has_member;
        uint64_t arrays;                  /* a bit for each level of nesting */
        uint32_t places[PL_PARSER_DEPTH]; /* in the tool's outline, of each level and of the value in hand */
    } arguments;
    uint16_t held_size, hidden_count;
    uint8_t hidden[PL_PARSER_HELD_BYTES / 8]; /* a bit for each byte that is held */
    char held[PL_PARSER_HELD_BYTES];
} pl_reply_parser;

/* `rules` are borrowed, and were compiled for the same format and start. NULL means that there are no tools
 * and no constraint, and then the markers of calls are text like any other. */
pl_reply_parser pl_reply_parser_start(pl_reply_format format, pl_reply_start start,
                                      const pl_reply_rules *rules);
void pl_reply_parser_feed(pl_reply_parser *p, pl_slice text, pl_part_sink sink);
/* For a special token that is to be skipped: it may be part of markup, but is never reasoning or content. */
void pl_reply_parser_feed_hidden(pl_reply_parser *p, pl_slice text, pl_part_sink sink);
/* Releases the text that was waiting. A call that was cut off keeps the arguments that it has, which are then
 * not valid JSON, so that nobody takes it for a whole one. One that was cut before its name ended is
 * dropped. */
void pl_reply_parser_finish(pl_reply_parser *p, pl_part_sink sink);

/* Whether reasoning has been opened and is not yet closed. */
bool pl_reply_parser_in_reasoning(const pl_reply_parser *p);
/* Whether the latest call's arguments are unfinished. */
bool pl_reply_parser_in_call(const pl_reply_parser *p);
