/* routes.h: the handlers of OpenAI's API, with vLLM's additions, for the table of routes. */
#pragma once

#include "coordinator/api/openai/answer.h"

/* The state of these two routes is a pl_answer. */
void pl_openai_complete(pl_exchange *x);
void pl_openai_chat(pl_exchange *x);
pl_produce_state pl_openai_produce(pl_exchange *x);
void pl_openai_release(pl_exchange *x);

void pl_openai_list_models(pl_exchange *x);
void pl_openai_show_model(pl_exchange *x);
void pl_openai_tokenize(pl_exchange *x);
void pl_openai_detokenize(pl_exchange *x);
