#include "coordinator/text/decoder.h"

#include "coordinator/text/utf8.h"

pl_decoder pl_decoder_start(const pl_tokenizer *t, pl_decoder_options options) {
    return (pl_decoder){.tokenizer = t, .options = options};
}

static void emit(pl_decoder *d, pl_slice characters, bool may_stop, pl_buffer *text) {
    if (d->stopped) return;
    if (d->options.stops)
        d->stopped = pl_stops_feed(d->options.stops, &d->held, characters, may_stop, text);
    else
        pl_buffer_append_slice(text, characters);
}

/* As Unicode recommends, each longest start of a character that cannot be completed is one U+FFFD. */
static void abandon_partial(pl_decoder *d, bool may_stop, pl_buffer *text) {
    emit(d, pl_slice_of(PL_UTF8_REPLACEMENT), may_stop, text);
    d->partial_size = 0;
}

static void push_byte(pl_decoder *d, uint8_t byte, bool may_stop, pl_buffer *text) {
    if (d->partial_size && !pl_utf8_may_follow(d->partial[0], d->partial_size, byte))
        abandon_partial(d, may_stop, text);
    d->partial[d->partial_size++] = byte;
    size_t size = pl_utf8_size(d->partial[0]);
    if (size == 0) {
        abandon_partial(d, may_stop, text);
    } else if (size == d->partial_size) {
        emit(d, (pl_slice){(const char *)d->partial, size}, may_stop, text);
        d->partial_size = 0;
    }
}

bool pl_decoder_push(pl_decoder *d, int32_t token, bool may_stop, pl_buffer *text) {
    if (d->options.skip_special_tokens && pl_tokenizer_is_special(d->tokenizer, token)) return d->stopped;
    size_t size;
    const char *bytes = pl_tokenizer_token_bytes(d->tokenizer, token, &size);
    if (size > 0 && !d->options.continues) {
        bytes = pl_tokenizer_opening_bytes(d->tokenizer, token, &size);
        d->options.continues = true;
    }
    for (size_t i = 0; i < size; i++) push_byte(d, (uint8_t)bytes[i], may_stop, text);
    return d->stopped;
}

void pl_decoder_finish(pl_decoder *d, pl_buffer *text) {
    if (d->partial_size) abandon_partial(d, false, text);
    if (d->options.stops) pl_stops_flush(d->options.stops, &d->held, text);
}
