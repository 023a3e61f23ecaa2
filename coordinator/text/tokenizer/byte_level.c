#include "coordinator/text/tokenizer/byte_level.h"

#include "common/base/utf8.h"

/* Latin-1's printable characters stand for themselves, and the other bytes follow in order from U+0100. */
static int byte_of(int32_t code) {
    if (code < 0x100) return code > ' ' && (code < 0x7F || code > 0xA0) && code != 0xAD ? code : -1;
    int32_t index = code - 0x100;
    if (index <= ' ') return index;
    int32_t byte = index - (' ' + 1) + 0x7F;
    return byte <= 0xA0 ? byte : byte == 0xA1 ? 0xAD : -1;
}

bool pl_append_byte_level(pl_buffer *out, pl_slice token) {
    size_t size = out->size;
    for (size_t at = 0; at < token.size;) {
        int byte = byte_of(pl_utf8_next(token, &at));
        if (byte < 0) {
            pl_buffer_truncate(out, size);
            return false;
        }
        pl_buffer_append(out, &(uint8_t){(uint8_t)byte}, 1);
    }
    return true;
}
