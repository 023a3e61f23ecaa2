/* unicode.h: Unicode as the `tokenizers` library sees it, which is not one version. Its regular expressions
 * know Unicode 16 and its normalizer Unicode 9, while the PCRE2 and utf8proc of a system may know any from 14
 * on. */
#pragma once

#include "common/base/slice.h"

/* For a character that Unicode 15 or 16 added, returns an older one that a pattern treats alike: it has the
 * same category and size in UTF-8, and matches the same script's class. Nearly any other character stands for
 * itself. */
int32_t pl_unicode_stand_in(int32_t code);

/* A script that a pattern may name, because its class still matches exactly in a text with stand-ins. */
typedef struct {
    const char *name;
    const char *borrowed; /* its stand-ins from other scripts, which its class must add, in PCRE2's syntax */
} pl_unicode_script;
const pl_unicode_script *pl_unicode_script_named(pl_slice name); /* NULL for any other script */

bool pl_unicode_is_space(int32_t code); /* the White_Space property */
bool pl_unicode_is_word(int32_t code);  /* what \w matches */

/* Appends valid UTF-8 in normalization form C, in linear time. Check `out->failed`. */
void pl_unicode_append_nfc(pl_buffer *out, pl_slice text);
/* Its working memory for each byte of text, when all of that is combining marks. */
#define PL_NFC_WORKING_BYTES 12

/* Whether NFC may move or combine a character with what is before it. A text may be cut before any other. */
bool pl_unicode_may_join_previous(int32_t code);
