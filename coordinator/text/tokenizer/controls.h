/* controls.h: the control tokens of a chat, which only its template may spell: the special tokens, and the
 * added tokens that the template uses as markers. A zeroed set has not been filled yet. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint8_t *bits; /* one for each id of the tokenizer */
} pl_controls;

/* SentencePiece's space, which a normalizer may also put before a text and before an added token. */
#define PL_SPACE_MARK "▁"

static inline bool pl_is_control(pl_controls controls, int32_t id) {
    return controls.bits && controls.bits[id / 8] >> id % 8 & 1;
}

static inline void pl_add_control(pl_controls *controls, int32_t id) {
    controls->bits[id / 8] |= (uint8_t)(1U << id % 8);
}
