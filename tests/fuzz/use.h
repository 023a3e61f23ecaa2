/* use.h: what a server would go on to do with something that a parser has accepted. */
#pragma once

#include "coordinator/options/options.h"
#include "coordinator/plan/planner.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/text/tokenizer.h"

void fuzz_use_tokenizer(pl_tokenizer *t, pl_slice text); /* these two take NULL, and free the rest */
void fuzz_use_template(pl_chat_template *t);

bool fuzz_survey(const pl_options *o, pl_hardware *hardware, pl_status *st);
void fuzz_plan(const pl_options *o, const pl_config *model, const pl_hardware *hardware);
