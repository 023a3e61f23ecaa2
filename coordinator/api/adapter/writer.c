/* writer.c: runs a dialect's stencils as the socket takes their output, and fills the shared slots. */
#include "coordinator/api/adapter/adapter.h"
#include "coordinator/api/call_id.h"

/* The answer */

static void put_model(pl_adapter *a) {
    pl_json_put_text(&(pl_json_writer){.out = a->out}, NULL, a->model);
}

static void put_id(pl_adapter *a) {
    pl_buffer_append_text(a->out, pl_make_call_id("", a->id_seed, 0, 0).text);
}

static int64_t prompt_tokens(const pl_adapter *a) {
    return a->reader.reply.prompt_tokens;
}

static int64_t cached_tokens(const pl_adapter *a) {
    return a->reader.reply.cached_tokens;
}

static int64_t output_tokens(const pl_adapter *a) {
    return a->reader.reply.completion_tokens;
}

static int64_t reasoning_tokens(const pl_adapter *a) {
    return a->reader.reply.reasoning_tokens;
}

/* Items */

static pl_call_state list_items(pl_adapter *a, pl_round *round) {
    round->stencil = round->first ? "$ITEM" : ",$ITEM";
    return pl_items_advance(&a->reader);
}

static pl_call_state stream_items(pl_adapter *a, pl_round *round) {
    pl_call_state state = pl_items_advance(&a->reader);
    round->stencil = a->stencils->items[a->reader.item.kind].events;
    return state;
}

static const char *whole_item(pl_adapter *a) {
    return a->stencils->items[a->reader.item.kind].whole;
}

static int64_t item_index(const pl_adapter *a) {
    return a->reader.item.index;
}

static void put_item_id(pl_adapter *a) {
    pl_buffer_append_text(a->out, pl_make_call_id("", a->id_seed, 1, a->reader.item.index).text);
}

static void put_name(pl_adapter *a) {
    pl_json_put_string(&(pl_json_writer){.out = a->out}, NULL, pl_item_name(&a->reader.item));
}

/* An item's text */

pl_call_state pl_adapter_read(pl_adapter *a, const pl_round *round) {
    if (round->first) pl_items_rewind(&a->reader);
    return pl_items_read(&a->reader);
}

static void put_delta(pl_adapter *a) {
    pl_json_extend_string(&(pl_json_writer){.out = a->out}, a->reader.piece.text);
}

static pl_call_state put_text(pl_adapter *a, pl_round *round) {
    round->stencil = "$DELTA";
    return pl_adapter_read(a, round);
}

/* Only content has logprobs to give, so any other piece without text would say nothing. */
static pl_call_state stream_deltas(pl_adapter *a, pl_round *round) {
    pl_call_state state = pl_adapter_read(a, round);
    pl_item_kind kind = a->reader.item.kind;
    if (a->reader.piece.text.size > 0 || kind == PL_CONTENT_ITEM)
        round->stencil = a->stencils->items[kind].delta;
    return state;
}

const pl_slot pl_adapter_slots[] = {
    {"DELTA", .put = put_delta},
    {"DELTAS", .repeat = stream_deltas},
    {"TEXT", .repeat = put_text},
    {"INDEX", .number = item_index},
    {"ITEM_ID", .put = put_item_id},
    {"NAME", .put = put_name},
    {"ITEM", .choose = whole_item},
    {"ITEMS", .repeat = list_items},
    {"ITEM_EVENTS", .repeat = stream_items},
    {"MODEL", .put = put_model},
    {"ID", .put = put_id},
    {"PROMPT_TOKENS", .number = prompt_tokens},
    {"CACHED_TOKENS", .number = cached_tokens},
    {"OUTPUT_TOKENS", .number = output_tokens},
    {"REASONING_TOKENS", .number = reasoning_tokens},
    {0},
};

/* Running */

void pl_adapter_write(pl_adapter *a, const char *stencil) {
    pl_stencil_run run = pl_stencil_start(stencil, a->stencils->slots, pl_adapter_slots);
    pl_call_state state = pl_stencil_continue(&run, a, a->out);
    PL_ASSERT(state == PL_CALL_DONE);
}

/* Nothing is written before the first reply, so that a refusal has a status of its own. */
pl_produce_state pl_adapter_produce(pl_exchange *x) {
    pl_adapter *a = pl_exchange_state(x);
    size_t before = a->out->size;
    pl_call_state state = a->begun ? pl_stencil_continue(&a->run, a, a->out) : pl_items_fetch(&a->reader);
    a->begun |= state == PL_CALL_REPLY;
    if (a->out->size > before)
        a->in_event = !pl_slice_ends_with(pl_slice_of_buffer(a->out), pl_slice_of("\n\n"));
    if (state == PL_CALL_FAILED) pl_exchange_fail(x, &a->reader.failure);
    return state == PL_CALL_REPLY ? PL_MORE_NOW : state == PL_CALL_WAIT ? PL_MORE_LATER : PL_NO_MORE;
}

bool pl_adapter_fail_events(pl_exchange *x, unsigned status, const char *message) {
    pl_adapter *a = pl_exchange_state(x);
    if (a->in_event) return false;
    a->error_status = status;
    a->error_message = message;
    pl_adapter_write(a, a->stencils->stream_error);
    return true;
}
