/* stops.h: a request's stop strings, compiled once and shared by the decoders of all its choices.
 *     pl_stops *stops = pl_stops_create(strings, count, st);
 *     pl_decoder d = pl_decoder_start(tokenizer, (pl_decoder_options){.stops = stops});
 *     pl_stops_free(stops);   // after the last use of d
 * The string that ends first in the text wins; of those that end together, the longest. */
#pragma once

#include <stdint.h>

#include "common/base/buffer.h"
#include "common/base/status.h"
#include "coordinator/text/slice.h"

typedef struct pl_stops pl_stops;

/* Copies the strings. One that is empty or not UTF-8 is PL_INVALID. `count` may be 0. */
pl_stops *pl_stops_create(const pl_slice *strings, size_t count, pl_status *st);
void pl_stops_free(pl_stops *s);

/* The most memory that stop strings of this total size take. */
size_t pl_stops_host_bytes(size_t total_bytes);

/* For the decoder. The state stands for the text held back: the longest tail that may begin a stop string.
 * It starts at 0. pl_stops_feed appends what is released, and returns true at a stop. */
typedef uint32_t pl_stop_state;
bool pl_stops_feed(const pl_stops *s, pl_stop_state *state, pl_slice text, bool may_stop, pl_buffer *out);
void pl_stops_flush(const pl_stops *s, pl_stop_state *state, pl_buffer *out);
