/* option_table.h: the rows that describe options, for the code that parses or lists them. */
#pragma once

#include "coordinator/options/options.h"

/* Each kind is stored as the type beside it. */
typedef enum {
    PL_SWITCH,      /* bool; --no-NAME turns it off */
    PL_TEXT,        /* const char * */
    PL_CHOICE,      /* an enum */
    PL_BOOL_CHOICE, /* bool */
    PL_NUMBER,      /* uint32_t */
    PL_WHOLE,       /* pl_optional_int */
    PL_PORT,        /* pl_optional_int; "off" is -1 */
    PL_REAL,        /* double */
    PL_BYTES,       /* size_t */
    PL_BYTES_LIST,  /* pl_rank_list */
    PL_INDEX_LIST,  /* pl_rank_list */
    PL_NAMES,       /* pl_name_list; the flag takes every word up to the next flag */
} pl_option_kind;

typedef struct {
    const char *word;
    int value;
} pl_option_choice;

/* A word with the value of the one before it is another spelling, which lists leave out. */
static inline bool pl_choice_is_listed(const pl_option_choice *choices, const pl_option_choice *choice) {
    return choice == choices || choice->value != choice[-1].value;
}

typedef struct {
    const char *name, *alias;
    unsigned commands; /* pl_cli_command bits */
    pl_option_kind kind;
    size_t offset; /* in pl_options */
    const char *value_name, *help;
    double least, most;
    const pl_option_choice *choices; /* ended by a NULL word */
    /* Only for another server's flag that sets nothing here: the values, between spaces, that ask for what
     * Plimsoll does anyway. Any other is refused with `help`. */
    const char *harmless;
    bool guards; /* it keeps strangers out, so an empty value is an error even where others count as unset */
    bool secret; /* no message may quote its value, or a word that may be one */
} pl_option;

extern const pl_option pl_option_table[];
extern const size_t pl_option_count;
extern const pl_option pl_foreign_options[]; /* foreign_options.c */
extern const size_t pl_foreign_option_count;

/* Names compare without regard to case, or to "_" for "-". */
const pl_option *pl_option_find(const char *name, size_t length);
/* The option that a mistyped name probably meant, or NULL. */
const pl_option *pl_option_nearest(const char *name, size_t length);
/* Fails with the nearest name. `spelling` is how the user wrote it, and `previous` is the option before, or
 * NULL. */
bool pl_option_fail_unknown(const char *name, size_t length, const char *spelling, const pl_option *previous,
                            pl_status *st);
/* The secret option whose name `text` starts with, or NULL. */
const pl_option *pl_option_secret_at(const char *text);
bool pl_option_fail_empty(const char *spelling, pl_status *st); /* for one that guards */

/* option_value.c. A PL_NAMES option gains `text` if `more`, and is otherwise replaced. */
bool pl_option_set(pl_options *o, const pl_option *option, const char *text, bool more, const char *spelling,
                   pl_status *st);

/* config_file.c: applies a file of `key: value` lines, which it keeps in o->config_text. */
bool pl_options_apply_file(pl_options *o, const char *path, pl_status *st);
