/* parts.h: what a request asks of a reply, and the parts that the reply comes in. */
#pragma once

#include "common/base/slice.h"

typedef enum {
    PL_ANY_ANSWER,
    PL_JSON_OBJECT_ANSWER,
    PL_JSON_SCHEMA_ANSWER,
    PL_REGEX_ANSWER,
    PL_CHOICE_ANSWER,
} pl_constraint_kind;

/* What the answer's content is held to, once any reasoning is over. */
typedef struct {
    pl_constraint_kind kind;
    pl_slice text; /* the schema as JSON, the pattern, or a JSON list of the choices */
} pl_constraint;

#define PL_MAX_TOOLS 4096
#define PL_MAX_TOOL_NAME_BYTES 256

typedef struct {
    pl_slice name;
    pl_slice parameters; /* a JSON schema of the arguments; empty for a tool that takes none */
    bool strict; /* A keyword that cannot be enforced is refused, instead of being left to the model. */
} pl_tool;

/* The tools that the answer may call. Those that the model is shown are in its conversation. A named choice
 * is a required one among one tool, and tool_choice "none" is a choice among none. */
typedef struct {
    const pl_tool *tools;
    size_t count;
    bool required; /* There must be a call, and no content. */
    bool single;   /* There may be at most one call. */
} pl_tool_use;

typedef enum {
    PL_CONTENT_PART,
    PL_REASONING_PART,
    PL_CALL_PART,      /* begins a call, and its text is the tool's whole name */
    PL_ARGUMENTS_PART, /* a piece of the latest call's arguments, which join up to a JSON object */
} pl_part_kind;

/* A piece of a choice's text, without the format's markup. It is never empty, and holds whole characters. */
typedef struct {
    pl_part_kind kind;
    uint32_t call; /* numbered from 0 within the choice */
    pl_slice text;
} pl_reply_part;
