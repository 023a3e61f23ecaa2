/* decoder.h: turns tokens into text as they arrive, and ends it at a stop string. What it releases is always
 * whole characters of valid UTF-8, and unless asked, no part of a stop string. Unstreamed text is the same
 * calls into one buffer, so the two cannot differ. Time is linear in the text, however many stop strings
 * there are.
 *     pl_decoder d = pl_decoder_start(tokenizer, (pl_decoder_options){.stops = stops, .continues = true});
 *     for (each token) if (pl_decoder_push(&d, token, count > min_tokens, &text)) return STOPPED;
 *     pl_decoder_finish(&d, &text);   // at an end token or the length limit
 * A decoder is plain data: it owns no memory, and may be copied or dropped. Check `text.failed`. */
#pragma once

#include "coordinator/text/stops.h"
#include "coordinator/text/tokenizer.h"

#define PL_SKIP_FENCE "\xFF" /* which no UTF-8 has */

typedef struct {
    const pl_stops *stops;  /* borrowed; NULL for none */
    bool keeps_stop_string; /* the text ends after it, so nothing is held back */
    /* Special tokens are left out of the text. One that is spelled in a stop string can still end it. */
    bool skip_special_tokens;
    /* Skipped tokens are released all the same, between two PL_SKIP_FENCEs, for a parser that must see
     * them. A character or a stop string then cannot go on across one. */
    bool fences_skipped;
    /* The tokens follow a prompt. If not, they start a text, and a tokenizer that puts a space before each
     * text (as Llama 2's does) takes it off again. */
    bool continues;
} pl_decoder_options;

typedef struct { /* private */
    const pl_tokenizer *tokenizer;
    pl_decoder_options options;
    pl_stop_state stop_state, final_stop_state;
    /* A ring with a bit for each byte that is held back, set for those of skipped tokens. */
    uint8_t hidden[(PL_MAX_STOP_BYTES + 8) / 8];
    uint32_t first_held_bit;
    uint32_t characters, released_characters; /* the first includes those held back */
    uint8_t partial[4];                       /* the start of a character */
    uint8_t partial_size;
    bool stopped;
} pl_decoder;

pl_decoder pl_decoder_start(const pl_tokenizer *t, pl_decoder_options options);

/* Appends the text that can now be released. Returns true if a stop string ended in this token: the text then
 * ends just before it, and later calls add nothing. A stop string that ends while `may_stop` is false is
 * ordinary text. An id without text gives nothing, and bytes that are not UTF-8 give U+FFFD. */
bool pl_decoder_push(pl_decoder *d, int32_t token, bool may_stop, pl_buffer *text);

/* Has the last word on each stop string that ends. `dropped_bytes` is how many of the tokens' bytes, counted
 * from the end of the one being pushed, the text would then lack. */
typedef struct {
    bool (*allows)(void *context, size_t dropped_bytes);
    void *context;
} pl_stop_gate;
/* As pl_decoder_push. A stop string that the gate does not allow is ordinary text. */
bool pl_decoder_push_gated(pl_decoder *d, int32_t token, pl_stop_gate gate, pl_buffer *text);

/* No later token is taken to open the text, so none loses its space. */
void pl_decoder_keep_spaces(pl_decoder *d);

/* The text that is held back because it may begin a stop string. It lives as long as the stops. */
pl_slice pl_decoder_held(const pl_decoder *d);

/* The stop string that ended the text, or an empty slice. It lives as long as the stops. */
pl_slice pl_decoder_stop_string(const pl_decoder *d);

/* Releases what was held back. A character that was cut short becomes one U+FFFD. */
void pl_decoder_finish(pl_decoder *d, pl_buffer *text);

/* Where `token` would start in the text, in characters, if it were pushed next. A token that is part of a
 * character has that character's offset. */
uint32_t pl_decoder_offset(const pl_decoder *d, int32_t token);
uint32_t pl_decoder_released(const pl_decoder *d); /* the characters that it has appended in all */
