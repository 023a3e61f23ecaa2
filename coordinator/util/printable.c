#include "coordinator/util/printable.h"

void pl_append_printable(pl_buffer *out, const char *text, size_t size) {
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t i = 0; i < size; i++) {
        bool high_control = bytes[i] == 0xC2 && i + 1 < size && bytes[i + 1] >= 0x80 && bytes[i + 1] < 0xA0;
        if (high_control) i++;
        if (high_control || bytes[i] == 0x7F || (bytes[i] < 0x20 && bytes[i] != '\n' && bytes[i] != '\t')) {
            pl_buffer_printf(out, "\\x%02x", bytes[i]);
        } else {
            pl_buffer_append(out, &bytes[i], 1);
        }
    }
}
