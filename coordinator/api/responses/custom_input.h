/* custom_input.h: takes a custom tool's input out of the arguments of the function that stands for the tool,
 * {"input": "TEXT"}, as they arrive. The text is to go into a JSON string again, so it keeps its escapes.
 *     pl_custom_input_start(&input);
 *     pl_custom_input_feed(&input, piece);   // and then write input.text
 *     pl_buffer_free(&input.text); */
#pragma once

#include "common/base/slice.h"

#define PL_CUSTOM_INPUT_KEY "input"

typedef struct {
    pl_buffer text; /* from the latest piece; it ends within no escape, and within no pair of surrogates */

    enum { PL_BEFORE_COLON, PL_BEFORE_QUOTE, PL_IN_INPUT, PL_AFTER_INPUT } stage;
    char held[sizeof "\\ud83d\\ude0a"];
    size_t held_bytes;
    size_t unit_start; /* in `held`, where it follows the first half of a pair */
} pl_custom_input;

void pl_custom_input_start(pl_custom_input *input);
void pl_custom_input_feed(pl_custom_input *input, pl_slice arguments);
