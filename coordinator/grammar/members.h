/* members.h: the nodes of pl_members. They stand for what is left of a list, and are unfolded one member at a
 * time, since n members in any order have 2^n states.
 *     pl_member_scan scan = pl_members_scan(s, node);
 *     while (pl_members_next(&scan)) use(scan.member, pl_members_after(&scan)); */
#pragma once

#include "coordinator/grammar/store.h"

pl_term pl_make_members(pl_store *s, const pl_members *members);

/* Whether a fresh list can be finished, if only the terms that have PL_LIVE match anything. */
bool pl_members_are_live(const pl_store *s, const pl_node *node);

/* If a separator must come before the next member, returns it, and sets `rest` to what follows it. That is
 * PL_NOTHING if no member may come. Otherwise it returns PL_EMPTY_TEXT. */
pl_term pl_members_separator(pl_store *s, const pl_node *node, pl_term *rest);

typedef struct {
    pl_term member;

    /* The rest is private. */
    pl_store *store;
    const pl_node *node;
    const uint32_t *terms, *required, *seen;
    uint32_t listed_count, min, max, count;
    uint32_t missing, available; /* of the listed ones that have not come: those required, and all */
    uint32_t next;
} pl_member_scan;

/* Goes over the members that may come next, which are those after which the list can still be finished. */
pl_member_scan pl_members_scan(pl_store *s, const pl_node *node);
bool pl_members_next(pl_member_scan *scan);
pl_term pl_members_after(const pl_member_scan *scan);
