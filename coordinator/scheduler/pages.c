#include "coordinator/scheduler/pages.h"

#include <string.h>

#include "common/base/random.h"
#include "common/base/status.h"

struct pl_page {
    pl_page_key key;
    uint64_t ready_step, serial;
    uint32_t holders, children;
    uint32_t older, newer; /* in a ring, while free */
    uint32_t next_in_bucket;
    bool published;
    bool passed; /* it is in the second ring */
};

static pl_page *anchor(const pl_pages *pool) {
    return &pool->pages[pool->count];
}

static pl_page *anchor_of_passed(const pl_pages *pool) {
    return &pool->pages[pool->count + 1];
}

static void enter_ring(pl_pages *pool, uint32_t page, uint32_t after) {
    uint32_t before = pool->pages[after].newer;
    pool->pages[page].older = after;
    pool->pages[page].newer = before;
    pool->pages[after].newer = page;
    pool->pages[before].older = page;
    pool->free_count++;
}

static void leave_ring(pl_pages *pool, uint32_t page) {
    pl_page *p = &pool->pages[page];
    pool->passed_count -= p->passed;
    p->passed = false;
    pool->pages[p->older].newer = p->newer;
    pool->pages[p->newer].older = p->older;
    pool->free_count--;
}

void pl_pages_forget(pl_pages *pool) {
    if (!pool->pages) return;
    *anchor(pool) = (pl_page){.older = pool->count, .newer = pool->count};
    *anchor_of_passed(pool) = (pl_page){.older = pool->count + 1, .newer = pool->count + 1};
    pool->free_count = pool->passed_count = 0;
    for (uint32_t page = 0; page < pool->count; page++) {
        pool->pages[page] = (pl_page){0};
        pool->buckets[page] = PL_NO_PAGE;
        enter_ring(pool, page, anchor(pool)->older);
    }
}

void pl_pages_carve(pl_arena *a, uint32_t count, uint64_t hash_seed, pl_pages *pool) {
    *pool = (pl_pages){.count = count, .hash_seed = hash_seed};
    pool->pages = pl_take(a, (size_t)count + 2, sizeof *pool->pages);
    pool->buckets = pl_take(a, count, sizeof *pool->buckets);
    pl_pages_forget(pool);
}

static uint32_t *bucket_of(const pl_pages *pool, const pl_page_key *key) {
    uint64_t hash = pl_random_at(pool->hash_seed ^ key->scope.words[0], key->parent);
    for (int i = 0; i < PL_PAGE_TOKENS; i += 2)
        hash = pl_mix64(hash ^ ((uint64_t)(uint32_t)key->tokens[i] << 32 | (uint32_t)key->tokens[i + 1]));
    return &pool->buckets[((hash >> 32) * pool->count) >> 32];
}

static void unpublish(pl_pages *pool, uint32_t page) {
    pl_page *p = &pool->pages[page];
    uint32_t *link = bucket_of(pool, &p->key);
    while (*link != page) link = &pool->pages[*link].next_in_bucket;
    *link = p->next_in_bucket;
    p->published = false;
    if (p->key.parent != PL_NO_PAGE) pool->pages[p->key.parent].children--;
}

uint32_t pl_pages_take(pl_pages *pool) {
    PL_ASSERT(pool->free_count > 0);
    uint32_t page = anchor(pool)->newer;
    bool is_empty = page != pool->count && !pool->pages[page].published;
    if (!is_empty && pool->passed_count > pool->free_count / 2) page = anchor_of_passed(pool)->newer;
    if (pool->pages[page].published) unpublish(pool, page);
    pl_pages_hold(pool, page);
    return page;
}

void pl_pages_hold(pl_pages *pool, uint32_t page) {
    if (pool->pages[page].holders++ == 0) leave_ring(pool, page);
}

void pl_pages_drop(pl_pages *pool, uint32_t page) {
    pl_page *p = &pool->pages[page];
    PL_ASSERT(p->holders > 0);
    if (--p->holders == 0) enter_ring(pool, page, p->published ? anchor(pool)->older : pool->count);
}

void pl_pages_pass(pl_pages *pool, uint32_t page) {
    pl_page *p = &pool->pages[page];
    pl_pages_drop(pool, page);
    if (p->holders > 0 || !p->published) return;
    leave_ring(pool, page);
    enter_ring(pool, page, anchor_of_passed(pool)->older);
    p->passed = true;
    pool->passed_count++;
}

uint32_t pl_pages_holders(const pl_pages *pool, uint32_t page) {
    return pool->pages[page].holders;
}

static bool same_key(const pl_page_key *a, const pl_page_key *b) {
    return memcmp(&a->scope, &b->scope, sizeof a->scope) == 0 && a->rope == b->rope &&
           a->parent == b->parent && memcmp(a->tokens, b->tokens, sizeof a->tokens) == 0;
}

uint32_t pl_pages_find(const pl_pages *pool, const pl_page_key *key) {
    uint32_t page = *bucket_of(pool, key);
    while (page != PL_NO_PAGE && !same_key(&pool->pages[page].key, key))
        page = pool->pages[page].next_in_bucket;
    return page;
}

void pl_pages_publish(pl_pages *pool, uint32_t page, const pl_page_key *key, uint64_t ready_step) {
    pl_page *p = &pool->pages[page];
    PL_ASSERT(p->holders == 1 && !p->published);
    uint32_t *bucket = bucket_of(pool, key);
    p->key = *key;
    p->ready_step = ready_step;
    p->serial = ++pool->publications;
    p->next_in_bucket = *bucket;
    p->published = true;
    *bucket = page;
    if (key->parent != PL_NO_PAGE) pool->pages[key->parent].children++;
}

bool pl_pages_has_child(const pl_pages *pool, uint32_t page) {
    return pool->pages[page].children > 0;
}

uint64_t pl_pages_ready_step(const pl_pages *pool, uint32_t page) {
    return pool->pages[page].ready_step;
}

uint64_t pl_pages_serial(const pl_pages *pool, uint32_t page) {
    return pool->pages[page].published ? pool->pages[page].serial : 0;
}
