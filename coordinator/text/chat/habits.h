/* habits.h: what a template expects of a chat, beyond the form that transformers documents. Clients cannot
 * know which template they talk to, so the server learns this once, by rendering a few sample chats, and
 * fits each request to it (thinking.h, fitting.h). */
#pragma once

#include "coordinator/text/chat/effort.h"
#include "coordinator/text/jinja/jinja.h"

typedef enum {
    PL_ANY_CALL_IDS,
    PL_NINE_CHARACTER_IDS, /* Mistral's templates refuse any other. */
    PL_NAMING_IDS,         /* Kimi's write no name for a call, but its id, as in functions.NAME:0. */
} pl_call_id_form;

typedef struct {
    pl_call_id_form call_ids;
    bool needs_whole_tools; /* It fails for a tool that has no description or no parameters. */
    bool needs_described_parameters;
    bool needs_text_defaults; /* It fails for an enum whose default is no string. */
    bool needs_single_types;  /* It fails for a list of types. */
    bool needs_tool_list;     /* It fails without tools, unless they are an empty list. */

    bool takes_one_call;             /* It refuses or drops a message's second call. */
    bool needs_argument_objects;     /* It refuses or drops arguments that are a text. */
    bool takes_prose_for_reasoning;  /* Beside a call, it refuses the two together. */
    bool writes_prose_after_results; /* That beside a call comes after them, and ends the turn. */
    bool needs_answer_after_results; /* It refuses a message of the user's straight after a result. */
    /* It asks the model for calls between Hermes's tags, but writes earlier ones only as part of a content.
     */
    bool needs_calls_in_content;

    bool takes_one_system; /* It refuses or drops a second system message after the first. */
    /* It joins the system message to the user's last one, but only if that ends the chat. */
    bool loses_system_after_results;

    /* Whether these variables change the prompt. */
    bool reads_enable_thinking, reads_thinking, reads_low_effort;
    bool refuses_effort[PL_EFFORT_COUNT];
    bool heeds_effort[PL_EFFORT_COUNT]; /* It treats this one otherwise than a word that it does not know. */
} pl_habits;

/* `defaults` is an object with the model's special tokens. A template `for_tools` is never rendered without
 * any. Fails only for want of memory. */
bool pl_learn_habits(const pl_jinja *t, pl_slice source, const json_t *defaults, bool for_tools,
                     pl_habits *habits, pl_status *st);
