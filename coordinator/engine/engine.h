/* engine.h: turns requests into replies: validate, render, tokenize, schedule, detokenize. Every API and
 * command is an adapter over its one request type. Any thread may call it. This is the folder's public
 * header, and state.h is the place to start reading the rest.
 *     pl_engine *e = pl_engine_create(&config, st);   // refuses requests as PL_UNAVAILABLE until started
 *     pl_engine_start(e, ranks, &text, st);
 *     pl_request r = pl_engine_defaults(e);  r.prompts = &prompt;  r.prompt_count = 1;
 *     pl_call *call = pl_engine_submit(e, &r, wake, context, st);
 *     while (pl_call_next(call, &reply, st) != ...) ...   // after PL_CALL_WAIT, wait for `wake`
 *     pl_call_release(call);
 * Replies are pulled, so a client that stops reading stalls only itself, in bounded memory. */
#pragma once

#include "common/base/buffer.h"
#include "coordinator/engine/histogram.h"
#include "coordinator/ranks/steps.h"
#include "coordinator/reply/format.h"
#include "coordinator/reply/parts.h"
#include "coordinator/sampling/params.h"
#include "coordinator/text/infill.h"
#include "coordinator/text/stops.h"

/* The most that one request may hold, beside the limits of its sampling options. */
#define PL_MAX_PROMPTS 65536
#define PL_MAX_MESSAGES 16384 /* in one prompt */

/* How the refusal of a request that cannot fit the context begins, in every API. These are OpenAI's words,
 * which clients look for so as to shorten a conversation or turn to another model. */
#define PL_CONTEXT_REFUSAL "This model's maximum context length is"

#define PL_REPLY_ENTRIES 64         /* the most tokens, or prompt logprobs, in one reply */
#define PL_REPLY_PARTS 16           /* a reply ends once it has this many */
#define PL_REPLY_TEXT_BYTES 2048    /* a reply ends once its text, or its logprobs' tokens, have this much */
#define PL_UNREAD_TOKENS 128        /* a choice that is this far ahead of its reader waits for it */
#define PL_LOGPROB_FLOOR (-9999.0F) /* stands for anything lower, so that every logprob is finite */

typedef struct pl_chat_template pl_chat_template;

typedef struct pl_engine pl_engine;
typedef struct pl_call pl_call;

typedef struct {
    pl_slice role, content;
} pl_message;

/* A conversation is a chat that roles and contents cannot describe. Its `text` is a JSON object with the
 * fields of pl_chat (chat_template.h). */
typedef enum { PL_PROMPT_TEXT, PL_PROMPT_TOKENS, PL_PROMPT_MESSAGES, PL_PROMPT_CONVERSATION } pl_prompt_kind;

typedef struct {
    pl_prompt_kind kind;
    /* The answer is a new message and does not go on from the prompt, so it loses the space that some
     * tokenizers put before each text. PL_PROMPT_MESSAGES implies it. */
    bool opens_message;
    pl_slice text;
    const int32_t *tokens;
    const pl_message *messages;
    size_t count; /* of tokens or messages */
} pl_prompt;

/* Who is calling, as a digest of their key and certificate. It is zero for a caller who has neither. */
typedef struct {
    uint8_t digest[32];
} pl_tenant;

typedef struct {
    const pl_prompt *prompts;
    size_t prompt_count;
    pl_sampling_params sampling;
    pl_tenant tenant;        /* Requests share cached prefixes only if this and their cache_salt are equal. */
    bool add_special_tokens; /* to texts and conversations, as the tokenizer's post-processor asks */

    /* Replies have `parts`, in the model's format. It suits chats, and tools need it. */
    bool splits_reply;
    pl_constraint constraint;
    pl_tool_use tool_use;
    bool has_thinking_budget;
    int64_t thinking_budget; /* After so many tokens of reasoning, the server ends it for the model. */
    pl_slice suffix;         /* What follows the answer to a text prompt, for filling in the middle. */

    /* transformers' bounds on the prompt and the output together; 0: none. max_tokens overrides the first. */
    int64_t max_length, min_length;
    bool keeps_end_token; /* The text keeps an end token, even without include_stop_str_in_output. */

    bool echo;                /* each choice's text starts with its prompt's */
    bool echoes_uncut;        /* An echo includes what was truncated, which rules out text_offsets. */
    pl_slice chat_echo;       /* what an echo repeats for a chat, in place of its rendered text */
    bool text_offsets;        /* replies say where their tokens start; not with a chat's echo */
    bool keeps_rendered_chat; /* for pl_call_rendered_chat; the request has just one prompt */
    bool unstreamed;          /* the answer is kept until it is complete; see pl_call_seek */
    bool replayable;          /* for pl_call_rewind; the request has just one prompt and one choice */
    bool token_by_token;      /* a reply has at most one token */
    size_t reader_bytes;      /* what the caller holds for the call, to be counted against the queue */
} pl_request;

pl_request pl_request_defaults(void); /* OpenAI's */

typedef enum { PL_UNFINISHED, PL_FINISH_STOP, PL_FINISH_LENGTH } pl_finish;
const char *pl_finish_name(pl_finish finish); /* "", "stop" or "length" */

/* A bounded piece of one choice's answer. Its prompt's scores come, with the prompt's first choice, before
 * any of its text or tokens, and an echo comes next. Valid until the next pl_call_next or pl_call_release. */
typedef struct {
    uint32_t index; /* prompt * n + choice */
    pl_slice text;  /* whole characters of valid UTF-8 */
    /* If the request splits its reply, these stand in place of `text`, which is empty, in the order that they
     * were written. An echo is content. */
    const pl_reply_part *parts;
    size_t part_count;
    const int32_t *tokens;
    const pl_score *logprobs; /* [token_count], if asked for */
    size_t token_count;
    uint32_t logprob_alternatives;

    const pl_score *prompt_logprobs; /* position 0 has only its token, and rank 0 */
    size_t prompt_logprob_count;
    size_t prompt_logprob_first; /* the position of prompt_logprobs[0] */
    uint32_t prompt_logprob_alternatives;

    /* If asked for, where each of `tokens`, or with an echo of `prompt_logprobs`, starts in the choice's
     * whole text, in characters. A stop string's tokens lie at the text's end, and may lie past it unless the
     * call is unstreamed, since they are sent before that is known. */
    const uint32_t *text_offsets;

    pl_finish finish;                                         /* set in a choice's last reply */
    uint32_t prompt_tokens, cached_tokens, completion_tokens; /* so far */
    uint32_t reasoning_tokens, calls; /* so far; the first are completion tokens too */
    pl_slice stop_string;             /* the one that ended the choice, if any did */
} pl_reply;

typedef enum { PL_CALL_REPLY, PL_CALL_WAIT, PL_CALL_DONE, PL_CALL_FAILED } pl_call_state;

/* Says that pl_call_next has something new. It runs on one of the engine's threads, perhaps under its lock
 * and perhaps before pl_engine_submit returns, so it must be quick and must not call the engine. It never
 * runs once pl_call_release has returned. */
typedef void pl_wake(void *context);

typedef struct {
    uint32_t max_queued_requests; /* accepted and not yet released; one more gets PL_EXHAUSTED at once */
    size_t max_queued_bytes;      /* the same bound, on those requests' copies, tokens and unread output */
    bool prefix_caching;
    bool log_requests; /* logs a line of counts and times for each request */
    /* When a rank fails, open calls wait for pl_engine_restart. Otherwise the engine stops. */
    bool outlives_ranks;
    /* Called on the engine's thread when a rank fails. */
    void (*on_failure)(void *context, const pl_status *cause);
    void *context;
} pl_engine_config;

/* What the engine borrows from the checkpoint, until it is destroyed. */
typedef struct {
    const pl_tokenizer *tokenizer;         /* NULL: only token ids go in and out */
    const pl_chat_template *chat_template; /* NULL: messages are refused, with `no_chat_reason` */
    const char *no_chat_reason;
    const int32_t *end_tokens;
    size_t end_token_count;
    pl_reply_format format;
    const pl_infill *infill;    /* NULL or zeroed: a suffix is refused */
    const pl_request *defaults; /* NULL: pl_request_defaults */
    bool do_sample;             /* the model's own settings turn transformers' sampling on */
} pl_engine_text;

pl_engine *pl_engine_create(const pl_engine_config *config, pl_status *st);
/* Replaces the configuration's bounds on the queue, before the start. */
void pl_engine_set_queue(pl_engine *e, uint32_t max_queued_requests, size_t max_queued_bytes);
/* From here until pl_engine_pause or pl_engine_stop, only the engine runs steps on `ranks`. */
bool pl_engine_start(pl_engine *e, pl_ranks *ranks, const pl_engine_text *text, pl_status *st);
/* After `on_failure`, waits until the engine has let go of the ranks. It keeps every call, and takes more. */
void pl_engine_pause(pl_engine *e);
/* Resumes a paused engine's calls on new ranks that have the same plan, with an empty cache. Returns false if
 * the engine has been stopped. */
bool pl_engine_restart(pl_engine *e, pl_ranks *ranks, pl_status *st);
/* Fails open and later calls as PL_UNAVAILABLE, naming the ranks' failure if it is paused, and joins the
 * engine's threads. It may be called twice. It does not wait for the ranks, so steps may be left in
 * flight. */
void pl_engine_stop(pl_engine *e);
/* The same, with the reason why the ranks cannot come back. */
void pl_engine_fail(pl_engine *e, const pl_status *cause);
void pl_engine_destroy(pl_engine *e); /* stops it; every call must have been released */

/* The most host memory that an engine holds, its queue included, for the plan. */
size_t pl_engine_host_bytes(const pl_engine_config *config, const pl_settings *settings);

/* Whether it takes requests, which it does while paused too. `st` has the reason if not. */
bool pl_engine_is_serving(pl_engine *e, pl_status *st);
/* Whether it takes requests and has ranks to run them: readiness. */
bool pl_engine_is_ready(pl_engine *e, pl_status *st);
/* Whether a step is far overdue, or the step thread's heartbeat has stopped. It takes no lock. */
bool pl_engine_is_stuck(pl_engine *e, pl_status *st);
const pl_plan *pl_engine_plan(pl_engine *e);                   /* NULL until started */
pl_request pl_engine_defaults(pl_engine *e);                   /* with the model's own, once started */
bool pl_engine_do_sample(pl_engine *e);                        /* see pl_engine_text */
const pl_chat_template *pl_engine_chat_template(pl_engine *e); /* NULL without one, or until started */

/* What requests may ask of the model. All of it is zero until the engine has started. */
typedef struct {
    pl_reply_format format;
    bool text, chat, tools, reasoning, constraints, suffix;
} pl_abilities;
pl_abilities pl_engine_abilities(pl_engine *e);

typedef enum { PL_COMPLETED, PL_ABANDONED, PL_REFUSED, PL_FAILED, PL_OUTCOME_COUNT } pl_outcome;
const char *pl_outcome_name(pl_outcome outcome);

typedef struct {
    uint32_t open_calls, waiting_sequences, running_sequences;
    uint32_t pages, pages_held;               /* cached pages that nobody uses count as free */
    uint32_t slots, slots_held, saved_states; /* likewise, in the state pool */
    uint64_t steps, prompt_tokens, cached_tokens, generated_tokens, preemptions, restarts;
    uint64_t requests[PL_OUTCOME_COUNT];
    uint64_t queue_refusals;  /* of those refused, the ones that found the queue full */
    pl_histogram first_token; /* from submission, for each prompt */
    pl_histogram next_token;  /* between a choice's tokens */
    pl_histogram duration;    /* of completed requests */

    uint64_t constrained_requests; /* that began to run under a grammar */
    uint64_t reused_grammars;      /* that were found compiled */
    uint64_t masks;
    uint64_t dead_ends;     /* choices that could not be completed under their grammar */
    pl_histogram compiling; /* of each grammar, even one that is refused */
    pl_histogram masking;   /* of all the masks of a step */
} pl_engine_stats;
pl_engine_stats pl_engine_statistics(pl_engine *e);

/* Copies the request. It refuses what it can without tokenizing, and pl_call_next refuses the rest. */
pl_call *pl_engine_submit(pl_engine *e, const pl_request *request, pl_wake *wake, void *context,
                          pl_status *st);
/* Never blocks. One thread at a time uses a call. `st` is set with PL_CALL_FAILED. */
pl_call_state pl_call_next(pl_call *call, pl_reply *reply, pl_status *st);
void pl_call_release(pl_call *call); /* cancels whatever is unfinished */
/* The tokens that a prompt runs as, once the call has given a reply. Valid until it is released. */
const int32_t *pl_call_prompt_tokens(const pl_call *call, size_t prompt, size_t *count);
pl_slice pl_call_rendered_chat(const pl_call *call); /* likewise, what the chat template wrote */

/* An unstreamed call gives no reply until all of it has run, and cannot fail after that. It then gives the
 * replies of one choice, at first of choice 0, with its prompt's scores, and PL_CALL_DONE ends that choice.
 * pl_call_seek replays any choice from its start, as often as needed, so that a caller can write its answer
 * in any layout without keeping a copy. */
void pl_call_seek(pl_call *call, uint32_t index);

/* A replayable call keeps its output until it is released, even if it is streamed, and so never waits for its
 * reader. Once it has given a reply, it can go back to its start with pl_call_seek, or to its mark. The mark
 * is at the start until it is moved, and after each pl_call_seek. The same tokens may be cut into other
 * replies the next time. */
void pl_call_mark(pl_call *call); /* moves the mark to just before the latest reply */
void pl_call_rewind(pl_call *call);

/* These run on the caller's thread, for as long as the input needs. `tokens` gains int32_t values. */
bool pl_engine_tokenize(pl_engine *e, const pl_prompt *prompt, bool add_special_tokens, pl_buffer *tokens,
                        pl_status *st);
bool pl_engine_detokenize(pl_engine *e, const int32_t *tokens, size_t count, bool skip_special_tokens,
                          pl_buffer *text, pl_status *st);
/* A token's own bytes, which need not be UTF-8; empty if it has none. Valid until the engine is destroyed. */
pl_slice pl_engine_token_bytes(pl_engine *e, int32_t token);
