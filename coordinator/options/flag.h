/* flag.h: the table of flags. A flag is one row, from which its default is set, its value is parsed, and
 * --help, the man page, the shells' completions and docs/options.md are written.
 *     for (pl_flag_walk w = {0}; pl_flag_next(&w);)
 *         if (w.flag->commands & PL_SERVE_COMMAND) puts(w.flag->name); */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* What a flag takes. The comments give the type of its field in pl_options. */
typedef enum {
    PL_FLAG_SWITCH,      /* bool; --no-NAME turns it off */
    PL_FLAG_TEXT,        /* const char * */
    PL_FLAG_CHOICE,      /* an enum */
    PL_FLAG_BOOL_CHOICE, /* bool */
    PL_FLAG_COUNT,       /* uint32_t */
    PL_FLAG_INTEGER,     /* int64_t */
    PL_FLAG_PORT,        /* int64_t; "off" is -1 */
    PL_FLAG_REAL,        /* double */
    PL_FLAG_BYTES,       /* size_t */
    PL_FLAG_BYTES_LIST,  /* pl_rank_list */
    PL_FLAG_INDEX_LIST,  /* pl_rank_list */
    PL_FLAG_NAMES,       /* pl_name_list; the flag takes every word up to the next flag */
} pl_flag_kind;

typedef struct {
    const char *word;
    int value;
    bool is_alias;       /* It is accepted, but lists of the choices leave it out. */
    const char *refusal; /* Another server has this choice, and this says what to give instead. */
} pl_flag_choice;

typedef struct {
    const char *name, *alias;
    unsigned commands; /* pl_cli_command bits */
    pl_flag_kind kind;
    size_t offset, size; /* of its field in pl_options */
    size_t given_offset; /* of a bool that says whether the user set it, or 0 if there is none */

    const char *value_name; /* what stands for the value in the help */
    double least, most;     /* of a number or a size; either may be infinite */
    bool excludes_least;
    const pl_flag_choice *choices; /* ends with a NULL word */
    bool takes_auto;               /* "auto" and -1 leave a count open, as in vLLM. */
    bool may_be_empty;
    /* A text may have to be one of the words that this lists, from index 0 until NULL, or a JSON object. */
    const char *(*words)(size_t index);
    bool takes_object;
    bool is_verbatim; /* The text is for the model, so a newline at its end is kept. */

    /* The value that the field starts with, as a user would type it. Without one, the field starts as 0. */
    const char *default_value;
    /* The default in words, where no value says it or it is worked out from the model or the machine. */
    const char *default_rule;
    /* Full sentences, with code between backticks. The shells' completions show only the first. */
    const char *help;

    bool guards_access; /* An empty value is an error, since the server would come up unguarded. */
    bool is_secret;     /* No message may quote its value, or a word that may be part of it. */

    /* Another server's flag has no field. It accepts only the `harmless` values, which have spaces between
     * them and ask for what Plimsoll does anyway. Any other is refused with the `remedy`. */
    const char *harmless, *remedy;
} pl_flag;

typedef struct {
    const char *title;
    const pl_flag *flags;
    size_t count;
} pl_flag_section;

/* Visits Plimsoll's own flags in the order of the help. It starts zeroed. */
typedef struct {
    const pl_flag_section *section;
    const pl_flag *flag;
} pl_flag_walk;
bool pl_flag_next(pl_flag_walk *w);

/* Other servers' flags, which the help does not list. */
extern const pl_flag_section pl_foreign_flags;
