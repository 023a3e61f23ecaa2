/* agent_rig.h: the rig with a model that reasons and calls tools as Qwen3 does. Its tokenizer has bytes, a
 * few longer tokens and the markers, and takes a space off the start of a message, as Llama 2's does.
 *     rig_start(agent_defaults());
 *     say("<think>hm</think>ok<end>");
 *     pl_request r = chat_for(&may_reason);
 *     assert_string_equal(parts_of(client_run(&r), 0), "[reasoning]hm[content]ok"); */
#pragma once

#include "tests/coordinator/engine/rig.h"

enum { AGENT_VOCAB = 320 };

extern pl_engine_text agent_text; /* agent_defaults sets it, and a test may change it before the start */
/* Chats after which the model may open its reasoning, and after which the template has opened it. */
extern const pl_prompt may_reason, in_reasoning;
extern const pl_tool tide_tool; /* takes {"port": "Leith" or "Hull"} */

int agent_load_text(void **state); /* a group's set-up and tear-down */
int agent_free_text(void **state);
rig_options agent_defaults(void);

/* The model says this wherever a mask lets it. No step may be in flight. */
void say(const char *text);
int32_t token_for(const char *text);

/* These requests are greedy and heed end tokens. The first splits its reply. */
pl_request chat_for(const pl_prompt *prompt);
pl_request completion_for(pl_constraint_kind kind, const char *constraint);
pl_constraint constraint_of(pl_constraint_kind kind, const char *text);
