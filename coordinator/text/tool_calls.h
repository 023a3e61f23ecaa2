/* tool_calls.h: separates the tool calls in a model's answer from its prose, as the answer arrives. However
 * the text is cut into pieces, the results join up to the same. What does not turn out to be a call stays
 * prose.
 *     pl_tool_parser p = {.format = PL_HERMES_TOOLS};
 *     pl_tool_parser_feed(&p, piece, &callbacks);   // for each piece, of whole characters
 *     pl_tool_parser_finish(&p, &callbacks);
 * A parser is plain data. */
#pragma once

#include "common/base/slice.h"

typedef enum {
    PL_NO_TOOLS,
    PL_HERMES_TOOLS, /* <tool_call>{"name": ..., "arguments": {...}}</tool_call>, anywhere; Qwen's too */
    PL_LLAMA3_TOOLS, /* the answer opens with {"name": ..., "parameters": {...}} */
} pl_tool_format;

/* Calls are numbered from 0. Slices last until the function returns, and hold whole characters. */
typedef struct {
    void (*prose)(void *context, pl_slice text);
    void (*call)(void *context, uint32_t number, pl_slice name);
    void (*arguments)(void *context, uint32_t number, pl_slice json); /* a piece of the latest call's */
    void *context;
} pl_tool_callbacks;

/* A call must name its tool within this much text. */
#define PL_TOOL_HELD_BYTES 2048

typedef struct {
    size_t start, end;
} pl_tool_range;

typedef struct {
    pl_tool_format format;
    uint32_t calls; /* begun so far */

    /* The rest is private. */
    enum { PL_TOOL_PROSE, PL_TOOL_OPENED, PL_TOOL_OBJECT, PL_TOOL_CLOSED } phase;
    bool had_prose;
    uint32_t tag_matched;
    struct {
        uint32_t depth;
        bool in_string, escaped, in_value, in_arguments, begun, had_arguments, bad_arguments;
        pl_tool_range key, name, arguments; /* in `held` */
    } object;
    size_t held_size;
    char held[PL_TOOL_HELD_BYTES];
} pl_tool_parser;

void pl_tool_parser_feed(pl_tool_parser *p, pl_slice text, const pl_tool_callbacks *callbacks);
void pl_tool_parser_finish(pl_tool_parser *p, const pl_tool_callbacks *callbacks);

/* Appends the start of a call, which makes a model that continues it call `name`, or some tool if that is
 * empty. The name must need no escaping. Feed the parser the same text. */
void pl_tool_call_opening(pl_tool_format format, pl_slice name, pl_buffer *text);
