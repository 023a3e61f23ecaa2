/* call_id.h: names a tool call. An id means nothing to the server: when a conversation comes back, its ids
 * are rewritten for the templates that want a form of their own.
 *     uint64_t seed = pl_call_id_seed();   // once for each answer
 *     pl_call_id id = pl_make_call_id("call_", seed, reply.index, part->call); */
#pragma once

#include <stdint.h>

typedef struct {
    char text[48];
} pl_call_id;

uint64_t pl_call_id_seed(void);
/* The prefix, of at most 15 bytes, and 24 letters and digits. The same arguments give the same id, so an
 * answer that is written in several passes need not keep its ids. */
pl_call_id pl_make_call_id(const char *prefix, uint64_t seed, uint32_t choice, uint32_t call);
