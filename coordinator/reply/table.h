/* table.h: what a row of table.c says about a format. Markup is given as patterns (markup.h), and a gap may
 * come before each pattern that this file lists, unless it ends a value. */
#pragma once

#include "coordinator/grammar/schema/schema.h"
#include "coordinator/reply/format.h"
#include "coordinator/reply/markup.h"

/* The names that choose a format, and what shows it in a chat template's source. Lists may end early. Where
 * several rows fit, the first one is taken. */
typedef struct {
    const char *names[12];
    const char *signs[2];  /* The source has one of these, */
    const char *with;      /* and this if it is given, */
    const char *unless[2]; /* and none of these. */
} pl_format_identity;

struct pl_reasoning_format {
    pl_format_identity identity;
    const char *opening, *closing;
    const char *forced_closing; /* one text that `closing` matches, if that is not plain text itself */

    /* A framed format wraps content in markup too, and its calls come between frames, never inside one. */
    const char *content_opening, *content_closing;
    const char *ending; /* may end the whole reply */
};

static inline bool pl_is_framed(const pl_reasoning_format *reasoning) {
    return reasoning && reasoning->content_opening;
}

typedef struct {
    /* JSON, unless this says otherwise. See schema.h. */
    pl_notation notation;
    const char *marker;

    /* If these are given, each argument is an opening, a value and a closing, and a string has no quotes. */
    const char *opening, *closing;
    const char
        *type_words[PL_VALUE_TYPES]; /* for a TYPE in the opening; otherwise the schema tells the type */
    bool python_words;               /* True, False and None may stand for a whole value. */
} pl_argument_format;

/* Calls are an opening, then a head, arguments and a tail for each with separators between, then a closing.
 * Any but the opening and the head may be left out. Without a separator, each call has its own opening. */
struct pl_call_format {
    pl_format_identity identity;
    const char *opening, *head, *tail, *separator, *closing;
    pl_argument_format arguments;
    bool may_omit_opening; /* where calls are all of the answer */
    bool ends_reply;       /* Nothing follows the closing. */
    const char *frames;    /* the name of the framed format that these calls are part of, if any */
    const char *end_tokens[PL_MAX_FORMAT_END_TOKENS];
};

/* A row without names ends each. */
extern const pl_reasoning_format pl_reasoning_formats[];
extern const pl_call_format pl_call_formats[];

static inline const char *pl_pattern_or_empty(const char *pattern) {
    return pattern ? pattern : "";
}

/* What comes between a call's head and its arguments. */
static inline const char *pl_before_arguments(const pl_call_format *calls) {
    return calls->arguments.opening ? "" : GAP AHEAD "{";
}

/* After the markup that ends reasoning or calls, so many line breaks are padding, and not content. */
#define PL_PADDING_BREAKS 2

/* Python's spellings of JSON's words. */
typedef struct {
    const char *python, *json;
    pl_value_type type;
} pl_python_word;
extern const pl_python_word pl_python_words[3];
