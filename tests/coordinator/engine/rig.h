/* rig.h: an engine over toy ranks and a real tokenizer whose tokens are bytes, and clients for it.
 *     rig_start(rig_defaults());
 *     client *c = client_run(&request);        // or client_submit, then client_read
 *     assert_string_equal(text_of(c, 0), "...");
 * rig_stop releases the clients that the test's own thread made, and checks that nothing is left held. */
#pragma once

#include <stdatomic.h>

#include "common/base/wait.h"
#include "coordinator/engine/engine.h"
#include "tests/check.h"
#include "tests/coordinator/engine/toy_ranks.h"

/* Ids below 256 are bytes. Those after the special tokens have no text, as in a padded vocabulary. */
enum { END_TOKEN = 256, TURN_TOKEN, SILENT_TOKEN, VOCAB = 2048 };

typedef struct {
    pl_settings settings;
    pl_engine_config config;
    bool without_tokenizer, without_chat, unstarted;
    const int32_t *end_tokens;
    size_t end_token_count;
    const pl_engine_text *text; /* if not NULL, it stands in for the rig's own, and for the fields above */
} rig_options;

typedef struct {
    pl_engine *engine;
    pl_ranks *ranks;
    toy_model *model;
    pl_engine_text text;
    atomic_int failures; /* calls of on_failure */
} rig_state;
extern rig_state rig;

rig_options rig_defaults(void);
void rig_start(rig_options options);
void rig_pause(int failures); /* once the ranks have failed so many times in all */
void rig_restart(void);
int rig_stop(void **state);
int rig_load_text(void **state); /* a group's set-up and tear-down */
int rig_free_text(void **state);

/* Only a hang reaches this timeout. */
#define RIG_TIMEOUT_NS (60 * PL_SECOND_NS)
#define WAIT_UNTIL(condition)                                                                                \
    for (int64_t deadline_ns = pl_now_ns() + RIG_TIMEOUT_NS; !(condition); rig_nap())                        \
    PL_ASSERT(pl_now_ns() < deadline_ns)
void rig_nap(void);
pl_engine_stats rig_stats(void);

/* All of one choice's replies, joined. */
typedef struct {
    pl_buffer text, tokens, logprobs, prompt_logprobs;
    /* The parts, with a label wherever the kind changes: "[reasoning]hm[call]f[arguments]{}[content]ok". */
    pl_buffer parts;
    pl_part_kind last_kind;
    pl_reply last;
} choice;

typedef struct {
    pl_counter wakes;
    pl_call *call;
    pl_call_state state;
    pl_status status;
    choice *choices;
    size_t choice_count;
} client;

/* These assert nothing through cmocka, so any thread may use them. A refused client has failed. */
void client_open(client *c, const pl_request *request);
bool client_read(client *c); /* waits for one reply; false at the call's end */
void client_finish(client *c);
void client_replay(client *c,
                   uint32_t index); /* forgets a choice of an unstreamed call, and reads it again */
void client_release(client *c);     /* keeps what it read */
void client_close(client *c);

client *client_submit(const pl_request *request);
client *client_run(const pl_request *request); /* to its end, which must be a success */
void assert_refused(const pl_request *request, pl_code code, const char *words);

pl_prompt text_prompt(const char *text);
pl_prompt counting_prompt(int32_t first, size_t count); /* tokens that go round the bytes */
/* The request is greedy, and ignores end tokens. */
pl_request request_for(const pl_prompt *prompt, int64_t max_tokens);

const char *text_of(const client *c, size_t index);
const char *parts_of(const client *c, size_t index);
const int32_t *tokens_of(const client *c, size_t index);
size_t token_count_of(const client *c, size_t index);
bool same_answer(const choice *a, const choice *b);
/* Whether a choice's tokens so far are those that the toy model gives, greedily, for a prompt of tokens. */
bool is_greedy_answer(const client *c, size_t index, const pl_prompt *prompt);
