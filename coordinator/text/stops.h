/* stops.h: a request's stop strings, compiled once and shared by the decoders of all its choices.
 *     pl_stops *stops = pl_stops_create(strings, count, st);
 *     pl_decoder d = pl_decoder_start(tokenizer, (pl_decoder_options){.stops = stops});
 *     pl_stops_free(stops);   // after the last use of d
 * The string that ends first in the text wins; of those that end together, the longest. */
#pragma once

#include <stdint.h>

#include "common/base/buffer.h"
#include "common/base/slice.h"
#include "common/base/status.h"

#define PL_MAX_STOP_BYTES 1024 /* of one string */

typedef struct pl_stops pl_stops;

/* Copies the strings. One that is empty, too long or not UTF-8 is PL_INVALID. `count` may be 0. */
pl_stops *pl_stops_create(const pl_slice *strings, size_t count, pl_status *st);
void pl_stops_free(pl_stops *s);

/* The most memory that stop strings of this total size take. */
size_t pl_stops_host_bytes(size_t total_bytes);

/* For the decoder. A state starts at 0, and stands for the longest suffix of the text that begins a stop
 * string. */
typedef uint32_t pl_stop_state;
pl_slice pl_stops_begun(const pl_stops *s, pl_stop_state state); /* that suffix */
/* Moves over one character, and returns the size of the stop string that ends with it, or 0. */
size_t pl_stops_advance(const pl_stops *s, pl_stop_state *state, pl_slice character);
pl_slice pl_stops_ended(const pl_stops *s, pl_stop_state state); /* that stop string; empty if none */
bool pl_stops_contain(const pl_stops *s, pl_slice text);         /* whether it is a substring of one */
