/* conversation.h: reads a chat's messages and tools into what the model's template expects. */
#pragma once

#include "coordinator/api/openai/answer.h"

/* `text` receives the prompt's text, for the caller to free. `tools` is NULL if no answer will be parsed. */
pl_prompt pl_read_conversation(pl_form *f, pl_engine *engine, pl_answer_tools *tools, pl_buffer *text);
