#include "coordinator/api/responses/custom_input.h"

#define CODE_ESCAPE_BYTES 6

void pl_custom_input_start(pl_custom_input *input) {
    *input = (pl_custom_input){.text = input->text};
}

static bool is_high_surrogate(const char *escape) {
    return (escape[2] | 0x20) == 'd' && strchr("89ab", escape[3] | 0x20);
}

/* A unit is a byte or an escape. */
static void take(pl_custom_input *input, char c) {
    input->held[input->held_bytes++] = c;
    const char *unit = input->held + input->unit_start;
    size_t bytes = input->held_bytes - input->unit_start;
    bool is_whole = unit[0] != '\\' || (bytes == 2 && c != 'u') || bytes == CODE_ESCAPE_BYTES;
    if (unit[0] == '"') {
        input->stage = PL_AFTER_INPUT;
    } else if (bytes == CODE_ESCAPE_BYTES && input->unit_start == 0 && is_high_surrogate(unit)) {
        input->unit_start = bytes;
    } else if (is_whole) {
        pl_buffer_append(&input->text, input->held, input->held_bytes);
        input->held_bytes = input->unit_start = 0;
    }
}

void pl_custom_input_feed(pl_custom_input *input, pl_slice arguments) {
    pl_buffer_truncate(&input->text, 0);
    for (size_t i = 0; i < arguments.size; i++) {
        char c = arguments.data[i];
        switch (input->stage) {
        case PL_BEFORE_COLON: input->stage = c == ':' ? PL_BEFORE_QUOTE : PL_BEFORE_COLON; break;
        case PL_BEFORE_QUOTE: input->stage = c == '"' ? PL_IN_INPUT : PL_BEFORE_QUOTE; break;
        case PL_IN_INPUT: take(input, c); break;
        case PL_AFTER_INPUT: return;
        }
    }
}
