/* table.h: one row for each sampling option. Every API, generation_config.json, GGUF's defaults, the command
 * line and the manual walk this table, so an option's names, range and default are written only here.
 *     PL_EACH_SAMPLING_OPTION(o)
 *         if (o->kind == PL_SAMPLING_REAL && find(o->name, &value)) pl_sampling_set_real(&params, o, value);
 * A new option needs a field in params.h, a row in table.c, a field of the same name in plimsoll.proto's
 * GenerateRequest, and the code that acts on it. */
#pragma once

#include "coordinator/sampling/params.h"

#define PL_MAX_SAMPLING_OPTIONS 48 /* for arrays that have an entry for each row */

/* Each with the type of its field in pl_sampling_params. */
typedef enum {
    PL_SAMPLING_FLAG,    /* bool */
    PL_SAMPLING_INTEGER, /* int64_t */
    PL_SAMPLING_REAL,    /* double */
    PL_SAMPLING_WORD,    /* an enum, which numbers the row's `words` */
    PL_SAMPLING_TEXT,    /* pl_slice */
    PL_SAMPLING_STRINGS, /* pl_sampling_strings; a request's are added to the model's */
    PL_SAMPLING_TOKENS,  /* pl_sampling_tokens */
    PL_SAMPLING_BIASES,  /* pl_sampling_biases */
} pl_sampling_kind;

/* The APIs that read options from JSON or tensors. gRPC's plimsoll.v1 has only the rows' own names. */
typedef enum { PL_COMPLETIONS_API, PL_CHAT_API, PL_OPEN_INFERENCE_API, PL_SAMPLING_APIS } pl_sampling_api;

#define PL_MAX_SAMPLING_ALIASES 3

typedef struct {
    const char *name;
    const char *help; /* in full sentences */
    pl_sampling_kind kind;
    size_t offset;     /* of its field */
    size_t has_offset; /* of its has_ field, or 0 if it has none */

    /* The range of a number, of a bias, or of a string's bytes. An end that is open is infinite. */
    double low, high;
    bool excludes_low;
    bool takes_unsigned; /* An integer above INT64_MAX is kept as its 64 bits. */
    size_t max_items;    /* of a list */
    const char *words[2];

    double default_value;     /* It is always allowed, even outside the range. */
    const char *default_text; /* what the default means, if its value does not say */

    /* Further names that an API takes. Of several that are given, the last in this list wins. */
    const char *aliases[PL_SAMPLING_APIS][PL_MAX_SAMPLING_ALIASES];
    /* Where a model's publisher may replace the default, or NULL. A GGUF key follows "general.". */
    const char *generation_config_key, *gguf_key;
    bool on_command_line; /* `plimsoll run` takes it as a flag. */
} pl_sampling_option;

extern const pl_sampling_option pl_sampling_options[];
extern const size_t pl_sampling_option_count;

#define PL_EACH_SAMPLING_OPTION(o)                                                                           \
    for (const pl_sampling_option *(o) = pl_sampling_options;                                                \
         (o) < pl_sampling_options + pl_sampling_option_count; (o)++)

const pl_sampling_option *pl_sampling_find(const char *name); /* NULL if there is none */

/* The setters assert the option's kind, and mark it as given. They leave its range to pl_sampling_check. */
void pl_sampling_set_flag(pl_sampling_params *p, const pl_sampling_option *o, bool value);
void pl_sampling_set_integer(pl_sampling_params *p, const pl_sampling_option *o, int64_t value);
void pl_sampling_set_real(pl_sampling_params *p, const pl_sampling_option *o, double value);
bool pl_sampling_set_word(pl_sampling_params *p, const pl_sampling_option *o, pl_slice word, pl_status *st);
/* The field of a text or a list, whose memory the caller provides. */
void *pl_sampling_field(pl_sampling_params *p, const pl_sampling_option *o);

/* Replaces the default of a flag, a number or a word, without marking it as given. */
void pl_sampling_set_default(pl_sampling_params *p, const pl_sampling_option *o, double value);

bool pl_sampling_in_range(const pl_sampling_option *o, double value);

typedef struct {
    char text[96];
} pl_sampling_phrase;

/* What the option may be: "from 0 to 1", "-1 or more", "left or right". Empty if its type says it all. */
pl_sampling_phrase pl_sampling_range_text(const pl_sampling_option *o);
pl_sampling_phrase pl_sampling_default_text(const pl_sampling_option *o); /* "1", "false", "none" */
