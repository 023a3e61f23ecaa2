/* replies.h: reads a prompt's run as replies of bounded size: its prompt's scores, and then each choice's
 * echo and tokens. Text is decoded only when it is read, so unread output is only tokens and scores. The
 * caller holds the engine's lock.
 *     while (pl_prompt_run_read(run, &storage, &reply) && !storage.text.failed) send(&reply); */
#pragma once

#include "coordinator/engine/prompt_run.h"

/* What a reply points into. */
typedef struct {
    int32_t tokens[PL_REPLY_ENTRIES];
    uint32_t text_offsets[PL_REPLY_ENTRIES];
    pl_score *scores;   /* [PL_REPLY_ENTRIES], if the job wants logprobs of either kind */
    pl_buffer text;     /* Check its `failed` after each read. */
    pl_buffer parts;    /* pl_reply_part; a failure shows in `text` */
    size_t score_bytes; /* what `scores` counts for in the reply's size */
} pl_reply_storage;

bool pl_prompt_run_has_reply(const pl_prompt_run *run);
/* Returns false if there is nothing to read yet. Reading lets the choice run further. */
bool pl_prompt_run_read(pl_prompt_run *run, pl_reply_storage *storage, pl_reply *reply);
/* Makes later reads replay one choice from its start. The job must keep its runs. */
void pl_prompt_run_seek(pl_prompt_run *run, uint32_t place);
/* For a replayable request; see pl_call_mark. */
void pl_prompt_run_mark(pl_prompt_run *run);
void pl_prompt_run_rewind(pl_prompt_run *run);
