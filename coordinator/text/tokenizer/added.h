/* added.h: finds added tokens, such as <|im_start|>, which are taken out of a text before it is split and
 * merged. The leftmost match wins, then the longest. A zeroed set is empty.
 *     pl_added_scan scan = {.set = &set, .text = text, .allows = allows};
 *     while (pl_added_next(&scan, &plain, &id)) { encode(plain);  if (id >= 0) emit(id); } */
#pragma once

#include "coordinator/text/trie.h"

typedef struct {
    int32_t id;
    bool single_word;    /* not matched next to a letter or digit */
    bool lstrip, rstrip; /* takes the white space on that side with it */
    bool stays_text;     /* it is found, and so hides the tokens that overlap it, but is not taken out */
} pl_added_token;

typedef struct {
    pl_trie trie;     /* a node's value is one more than its token's index */
    pl_buffer tokens; /* pl_added_token */
} pl_added_set;

bool pl_added_insert(pl_added_set *set, pl_slice content, pl_added_token token); /* false: out of memory */
void pl_added_free(pl_added_set *set);

/* Calls `visit` for each token at each place where the text spells it, even inside another. Only tokens that
 * start with `lead` count, and what is sought in the text is the rest of their spelling. */
void pl_added_visit(const pl_added_set *set, const char *lead, pl_slice text,
                    void (*visit)(void *context, int32_t id, pl_slice spelling), void *context);

/* Set `set`, `text`, `allows` and `context`, and zero the rest. */
typedef struct {
    const pl_added_set *set;
    pl_slice text;
    /* A token is found only where this allows it. Elsewhere it hides no other. */
    bool (*allows)(const void *context, int32_t id, pl_slice spelling);
    const void *context;
    size_t searched, taken;
    size_t spaces_end; /* of the last run that rstrip crossed, so that no run is crossed twice */
    bool finished;
} pl_added_scan;

/* Gives the next added token and the plain text, perhaps empty, before it. The last text comes with the id
 * -1. */
bool pl_added_next(pl_added_scan *scan, pl_slice *plain, int32_t *id);
