/* reading.h: what the two halves of the parser share. parser.c reads a reply as far as each call's name, and
 * arguments.c turns what follows into JSON. Both work in steps on the text that the parser holds, which grows
 * by one character at a time, so that nothing can depend on how the text was cut. */
#pragma once

#include "coordinator/reply/offer.h"
#include "coordinator/reply/parser.h"
#include "coordinator/reply/table.h"

/* Lasts for one feed, and joins small pieces of output into larger parts. */
typedef struct {
    pl_reply_parser *parser;
    pl_part_sink sink;
    pl_part_kind kind;
    size_t size;
    char text[512];
} pl_reading_state;

typedef enum {
    PL_STEP_TAKEN,
    PL_STEP_WAITS,  /* for more text */
    PL_STEP_FAILED, /* The arguments are nested too deeply, or no grammar held the model to the format. */
    PL_STEP_LAST,   /* The arguments are complete. */
} pl_parser_step;

static inline pl_slice pl_held(const pl_reply_parser *p) {
    return (pl_slice){p->held, p->held_size};
}

pl_slice pl_held_character(const pl_reply_parser *p); /* the first */
void pl_drop_held(pl_reply_parser *p, size_t size);

/* The text is whole characters, and no longer than a tool's name. */
void pl_write_part(pl_reading_state *r, pl_part_kind kind, pl_slice text);
void pl_flush_part(pl_reading_state *r);

/* Writes the JSON spelling of one byte of a string, as Python's json.dumps does. Returns its size. */
size_t pl_escape_byte(char byte, char spelling[static 7]);

void pl_begin_arguments(pl_reading_state *r, uint32_t tool);
pl_parser_step pl_read_arguments(pl_reading_state *r); /* Some text must be held. */
