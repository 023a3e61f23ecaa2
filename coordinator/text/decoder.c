#include "coordinator/text/decoder.h"

#include "common/base/utf8.h"

pl_decoder pl_decoder_start(const pl_tokenizer *t, pl_decoder_options options) {
    return (pl_decoder){.tokenizer = t, .options = options};
}

/* Skipped bytes that follow each other share their fences. */
static void fence(const pl_decoder *d, pl_slice skipped, pl_buffer *text) {
    if (!d->options.fences_skipped) return;
    if (pl_slice_ends_with(pl_slice_of_buffer(text), pl_slice_of(PL_SKIP_FENCE))) {
        pl_buffer_truncate(text, text->size - 1);
    } else {
        pl_buffer_append_text(text, PL_SKIP_FENCE);
    }
    pl_buffer_append_slice(text, skipped);
    pl_buffer_append_text(text, PL_SKIP_FENCE);
}

/* Stop strings */

static pl_slice held_text(const pl_decoder *d) {
    return d->options.keeps_stop_string ? pl_slice_of("") : pl_stops_begun(d->options.stops, d->stop_state);
}

/* `place` counts bytes from the start of the text that is held back. */
static size_t hidden_bit(const pl_decoder *d, size_t place) {
    return (d->first_held_bit + place) % (8 * sizeof d->hidden);
}

static void set_hidden(pl_decoder *d, size_t place, bool hidden) {
    size_t bit = hidden_bit(d, place);
    d->hidden[bit / 8] = (uint8_t)((d->hidden[bit / 8] & ~(1U << bit % 8)) | (unsigned)hidden << bit % 8);
}

/* Gives out the first `count` bytes of `held` followed by `character`, except those that are hidden. */
static void release(pl_decoder *d, pl_slice held, pl_slice character, size_t count, pl_buffer *text) {
    for (size_t i = 0; i < count; i++) {
        size_t bit = hidden_bit(d, i);
        const char *byte = i < held.size ? &held.data[i] : &character.data[i - held.size];
        if (d->hidden[bit / 8] >> bit % 8 & 1) {
            fence(d, (pl_slice){byte, 1}, text);
            continue;
        }
        pl_buffer_append(text, byte, 1);
        d->released_characters += !pl_utf8_is_tail((uint8_t)*byte);
    }
    d->first_held_bit = (uint32_t)hidden_bit(d, count);
}

/* What is known of the token that a character came from. */
typedef struct {
    bool may_stop, hidden;
    pl_stop_gate gate; /* zeroed if there is none */
    size_t bytes_left; /* after the character */
} token_traits;

static bool passes_gate(const pl_decoder *d, token_traits traits, size_t match_size) {
    size_t dropped_bytes = traits.bytes_left + (d->options.keeps_stop_string ? 0 : match_size);
    return !traits.gate.allows || traits.gate.allows(traits.gate.context, dropped_bytes);
}

static void match_stops(pl_decoder *d, pl_slice character, token_traits traits, pl_buffer *text) {
    pl_slice held = held_text(d);
    for (size_t i = 0; i < character.size; i++) set_hidden(d, held.size + i, traits.hidden);
    size_t match_size = pl_stops_advance(d->options.stops, &d->stop_state, character);
    d->stopped = traits.may_stop && match_size > 0 && passes_gate(d, traits, match_size);
    if (d->stopped) {
        d->final_stop_state = d->stop_state;
        d->stop_state = 0;
    }
    size_t kept_back = d->stopped && !d->options.keeps_stop_string ? match_size : held_text(d).size;
    release(d, held, character, held.size + character.size - kept_back, text);
}

/* Characters */

static void emit(pl_decoder *d, pl_slice character, token_traits traits, pl_buffer *text) {
    if (d->stopped) return;
    d->characters += !traits.hidden;
    if (d->options.stops) {
        match_stops(d, character, traits, text);
    } else {
        pl_buffer_append_slice(text, character);
        d->released_characters++;
    }
}

/* As Unicode recommends, each longest start of a character that cannot be completed is one U+FFFD. */
static void abandon_partial(pl_decoder *d, token_traits traits, pl_buffer *text) {
    traits.hidden = false;
    emit(d, pl_slice_of(PL_UTF8_REPLACEMENT), traits, text);
    d->partial_size = 0;
}

static bool breaks_partial(const pl_decoder *d, uint8_t byte) {
    return d->partial_size && !pl_utf8_may_follow(d->partial[0], d->partial_size, byte);
}

static void push_byte(pl_decoder *d, uint8_t byte, token_traits traits, pl_buffer *text) {
    if (breaks_partial(d, byte)) abandon_partial(d, traits, text);
    d->partial[d->partial_size++] = byte;
    size_t size = pl_utf8_size(d->partial[0]);
    if (size == 0) {
        abandon_partial(d, traits, text);
    } else if (size == d->partial_size) {
        emit(d, (pl_slice){(const char *)d->partial, size}, traits, text);
        d->partial_size = 0;
    }
}

/* Tokens */

static pl_slice bytes_of(const pl_decoder *d, int32_t token) {
    pl_slice bytes;
    bytes.data = pl_tokenizer_token_bytes(d->tokenizer, token, &bytes.size);
    return bytes;
}

static bool is_hidden(const pl_decoder *d, int32_t token) {
    return d->options.skip_special_tokens && pl_tokenizer_is_special(d->tokenizer, token);
}

static bool push(pl_decoder *d, int32_t token, token_traits traits, pl_buffer *text) {
    traits.hidden = is_hidden(d, token);
    pl_slice bytes = bytes_of(d, token);
    if (traits.hidden && !(d->options.stops && pl_stops_contain(d->options.stops, bytes))) {
        if (d->options.fences_skipped && !d->stopped) {
            pl_decoder_finish(d, text);
            fence(d, bytes, text);
        }
        return d->stopped;
    }
    if (bytes.size > 0 && !traits.hidden && !d->options.continues) {
        bytes.data = pl_tokenizer_opening_bytes(d->tokenizer, token, &bytes.size);
        d->options.continues = true;
    }
    for (size_t i = 0; i < bytes.size; i++) {
        traits.bytes_left = bytes.size - i - 1;
        push_byte(d, (uint8_t)bytes.data[i], traits, text);
    }
    return d->stopped;
}

bool pl_decoder_push(pl_decoder *d, int32_t token, bool may_stop, pl_buffer *text) {
    return push(d, token, (token_traits){.may_stop = may_stop}, text);
}

bool pl_decoder_push_gated(pl_decoder *d, int32_t token, pl_stop_gate gate, pl_buffer *text) {
    return push(d, token, (token_traits){.may_stop = true, .gate = gate}, text);
}

void pl_decoder_keep_spaces(pl_decoder *d) {
    d->options.continues = true;
}

pl_slice pl_decoder_held(const pl_decoder *d) {
    return d->options.stops ? held_text(d) : pl_slice_of("");
}

pl_slice pl_decoder_stop_string(const pl_decoder *d) {
    return d->stopped ? pl_stops_ended(d->options.stops, d->final_stop_state) : pl_slice_of("");
}

void pl_decoder_finish(pl_decoder *d, pl_buffer *text) {
    if (d->partial_size) abandon_partial(d, (token_traits){0}, text);
    if (!d->options.stops) return;
    pl_slice held = held_text(d);
    release(d, held, pl_slice_of(""), held.size, text);
    d->stop_state = 0;
}

uint32_t pl_decoder_offset(const pl_decoder *d, int32_t token) {
    pl_slice bytes = bytes_of(d, token);
    return d->characters +
           (bytes.size > 0 && !is_hidden(d, token) && breaks_partial(d, (uint8_t)bytes.data[0]));
}

uint32_t pl_decoder_released(const pl_decoder *d) {
    return d->released_characters;
}
