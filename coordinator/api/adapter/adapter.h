/* adapter.h: what the Responses and Messages APIs have in common. Each is a pl_dialect: a function that
 * rewrites its request as a chat (draft.h), and stencils (stencil.h) that spell out its answer from a list of
 * items (items.h). A route's state begins with a pl_adapter.
 *     void receive(pl_exchange *x) { pl_adapter_answer(x, &dialect); }
 *     {.receive = receive, .produce = pl_adapter_produce, .fail_events = pl_adapter_fail_events, ...}
 * adapter.c reads the request, and writer.c runs the stencils and has the slots that both dialects use. */
#pragma once

#include "coordinator/api/adapter/draft.h"
#include "coordinator/api/adapter/items.h"
#include "coordinator/api/adapter/stencil.h"
#include "coordinator/api/http/route.h"
#include "coordinator/util/json_writer.h"

/* A stencil for a server-sent event, whose name is its type. `members` begins with a comma, if it has any. */
#define PL_EVENT(type, members) "event: " type "\ndata: {'type':'" type "'" members "}\n\n"

typedef struct {
    const pl_slot *slots; /* beside pl_adapter_slots */
    const char *whole, *stream, *stream_error, *token_count;
    /* For each kind of item: its place in a list, all of its events, and the event for one piece. */
    struct {
        const char *whole, *events, *delta;
    } items[PL_ITEM_KINDS];
} pl_answer_stencils;

typedef struct {
    /* Reads the fields that are the API's own. Those that are left are read as a chat's. */
    void (*translate)(pl_adapter *a, pl_draft *d, pl_request *r);
    /* Sees the request once all of it has been read, and may still change it or refuse it. */
    void (*review)(pl_adapter *a, const json_t *body, pl_request *r, pl_status *st);
    const pl_answer_stencils *stencils;
} pl_dialect;

struct pl_adapter {
    const pl_answer_stencils *stencils;
    pl_exchange *exchange;
    pl_engine *engine;
    const char *model;
    uint64_t id_seed;
    bool stream;
    int64_t max_tokens; /* 0 if the request gave none */

    pl_item_reader reader;
    pl_stencil_run run;
    pl_buffer *out;
    bool begun;    /* The engine has given a reply, so it has accepted the request. */
    bool in_event; /* What has been written ends in the midst of one. */
    /* While the stencil for an error runs. */
    unsigned error_status;
    const char *error_message;
};

void pl_adapter_answer(pl_exchange *x, const pl_dialect *dialect);
void pl_adapter_count_tokens(pl_exchange *x, const pl_dialect *dialect); /* for a `slow` route */
pl_produce_state pl_adapter_produce(pl_exchange *x);
bool pl_adapter_fail_events(pl_exchange *x, unsigned status, const char *message);
void pl_adapter_release(pl_exchange *x);

/* For `translate`. The limit is a ceiling, so unlike a chat's max_tokens it need not fit the context. */
void pl_adapter_read_limit(pl_adapter *a, pl_form *f, const char *name, pl_request *r);

/* The slots that every dialect has:
 *     $MODEL  $ID                    the served name, with its quotes, and the answer's id after its prefix
 *     $ITEMS  $ITEM_EVENTS           every item that is left, in a list or as events
 *     $ITEM  $INDEX  $ITEM_ID  $NAME   the current item, and its number, its id and its tool
 *     $TEXT  $DELTAS                 all of the item's text, inside a string or as events
 *     $DELTA                         the current piece, inside a string
 *     $PROMPT_TOKENS  $CACHED_TOKENS  $OUTPUT_TOKENS  $REASONING_TOKENS */
extern const pl_slot pl_adapter_slots[];

/* For a dialect's own slots. A round of a pass over the current item, which sets the reader's piece. */
pl_call_state pl_adapter_read(pl_adapter *a, const pl_round *round);
/* Writes a stencil that has no rounds. */
void pl_adapter_write(pl_adapter *a, const char *stencil);
