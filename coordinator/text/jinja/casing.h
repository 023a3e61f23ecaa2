/* casing.h: upper and lower case as Python has them, where one letter may become several. */
#pragma once

#include "coordinator/text/jinja/sandbox.h"

typedef enum {
    PL_CASE_LOWER,
    PL_CASE_UPPER,
    PL_CASE_CAPITALIZED,
    PL_CASE_TITLE, /* str.title: a word starts after anything that has no case */
    PL_CASE_WORDS, /* Jinja's title filter: a word starts after a space, a hyphen or an opening bracket */
} pl_casing;

pl_slice pl_recase(pl_sandbox *s, pl_slice text, pl_casing casing);
