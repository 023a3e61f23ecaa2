/* pages.h: tracks who holds each KV page, and what the full ones contain. It deals in indices, never in
 * device memory. The pool lives in the arena given to pl_pages_carve.
 *     uint32_t page = pl_pages_find(pool, &key);
 *     if (page != PL_NO_PAGE) pl_pages_hold(pool, page); else page = pl_pages_take(pool);
 *     pl_pages_publish(pool, page, &key, step);   // once it is full, if it was not found
 *     pl_pages_drop(pool, page);                  // it can still be found, until it is taken again
 * Published pages form a tree. Whoever holds a page must hold its ancestors, and drop the page before them.
 * The page that has been free for longest is then always a leaf, so no key names a parent that is gone. */
#pragma once

#include <stdbool.h>

#include "common/step/batch.h"

#define PL_NO_PAGE UINT32_MAX

/* Whose pages these are. It is as wide as a digest, so that nobody can search for a name with another's. */
typedef struct {
    uint64_t words[4];
} pl_cache_scope;

/* Everything that decides a full page's contents. A match compares all of it; the hash only finds it. */
typedef struct {
    pl_cache_scope scope;
    uint32_t rope;
    uint32_t parent; /* the page before it, or PL_NO_PAGE */
    int32_t tokens[PL_PAGE_TOKENS];
} pl_page_key;

typedef struct pl_page pl_page;

typedef struct {
    pl_page *pages;    /* [count + 2]; the last two anchor the rings of free pages */
    uint32_t *buckets; /* [count], each the start of a chain of published pages */
    uint32_t count;
    uint32_t free_count;   /* pages that nobody holds, published or not */
    uint32_t passed_count; /* those of them that were let go by pl_pages_pass */
    uint64_t hash_seed, publications;
} pl_pages;

/* Lays the pool out, and frees every page unless `a` only counts. */
void pl_pages_carve(pl_arena *a, uint32_t count, uint64_t hash_seed, pl_pages *pool);

void pl_pages_forget(pl_pages *pool); /* empties the cache; nobody may hold a page */

/* Holds a free page: an unpublished one, or else the least recently used. There must be one. */
uint32_t pl_pages_take(pl_pages *pool);
void pl_pages_hold(pl_pages *pool, uint32_t page); /* a published page, which others may hold too */
void pl_pages_drop(pl_pages *pool, uint32_t page);
/* Drops a page that is less likely to be wanted again. While such pages are over half of the free ones, they
 * are taken before other published pages. It must be no page's parent. */
void pl_pages_pass(pl_pages *pool, uint32_t page);
uint32_t pl_pages_holders(const pl_pages *pool, uint32_t page);

uint32_t pl_pages_find(const pl_pages *pool, const pl_page_key *key);
/* `ready_step` is the first step in which other sequences may read the page. */
void pl_pages_publish(pl_pages *pool, uint32_t page, const pl_page_key *key, uint64_t ready_step);
bool pl_pages_has_child(const pl_pages *pool, uint32_t page); /* whether a published page follows it */
uint64_t pl_pages_ready_step(const pl_pages *pool, uint32_t page);
/* Names a published page's contents, and is never used again. 0 for any other page. */
uint64_t pl_pages_serial(const pl_pages *pool, uint32_t page);
