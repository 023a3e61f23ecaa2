/* use.h: what a server would go on to do with something that a parser has accepted. */
#pragma once

#include "coordinator/plan/planner.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/text/tokenizer.h"

void fuzz_use_tokenizer(pl_tokenizer *t, pl_slice text); /* these two take NULL, and free the rest */
void fuzz_use_template(pl_chat_template *t);
void fuzz_plan(const pl_options *o, const pl_config *config, const pl_machine *machine);
