/* rpc.c: the operations on one call: those that methods use (service.h), and those that the rest of this
 * folder shares (rpc.h). */
#include "coordinator/api/grpc/rpc.h"

#include <stdarg.h>
#include <stdio.h>

/* How many statuses may queue up in gRPC for a client that is not reading, before it loses its connection. */
#define MAX_WAITING_STATUSES 64

/* A token id takes one byte on the wire at the least, and four once unpacked. */
size_t pl_rpc_scratch_bytes(const pl_frontend_config *config) {
    return pl_add(pl_mul(config->max_request_bytes, 4), 2 * PL_MIB);
}

/* What methods call */

pl_engine *pl_rpc_engine(const pl_rpc *rpc) {
    return rpc->set->frontend->engine;
}

pl_frontend *pl_rpc_frontend(const pl_rpc *rpc) {
    return rpc->set->frontend;
}

const pl_service_table *pl_rpc_services(const pl_rpc *rpc) {
    return rpc->set->services;
}

bool pl_rpc_has_flag(const pl_rpc *rpc) {
    return rpc->has_flag;
}

pl_tenant pl_rpc_tenant(const pl_rpc *rpc) {
    return rpc->tenant;
}

void *pl_rpc_state(pl_rpc *rpc) {
    return rpc->state;
}

pl_scratch *pl_rpc_scratch(pl_rpc *rpc) {
    return &rpc->scratch;
}

static void *or_refuse(pl_rpc *rpc, void *piece) {
    if (piece) return piece;
    pl_status st = {0};
    pl_scratch_fail(&rpc->scratch, PL_EXHAUSTED, &st);
    pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED, "%s", st.text);
    return NULL;
}

void *pl_rpc_take(pl_rpc *rpc, size_t count, size_t item_bytes) {
    return or_refuse(rpc, pl_scratch_take(&rpc->scratch, count, item_bytes));
}

void *pl_rpc_take_messages(pl_rpc *rpc, const ProtobufCMessageDescriptor *type, size_t count) {
    return or_refuse(rpc, pl_protobuf_array(type, count, &rpc->scratch));
}

void pl_rpc_reply(pl_rpc *rpc, const ProtobufCMessage *reply) {
    PL_ASSERT(!rpc->reply);
    size_t bytes = protobuf_c_message_get_packed_size(reply);
    if (bytes >= PL_MAX_REPLY_BYTES)
        pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                      "the reply would take %s, and must stay under %s; send the input in parts",
                      pl_size_text(bytes).text, pl_size_text(PL_MAX_REPLY_BYTES).text);
    if (!rpc->ended) rpc->reply = pl_protobuf_pack(reply);
}

bool pl_rpc_refuse(pl_rpc *rpc, grpc_status_code code, const char *format, ...) {
    if (rpc->ended) return false;
    rpc->ended = true;
    rpc->code = code;
    va_list args;
    va_start(args, format);
    vsnprintf(rpc->text, sizeof rpc->text, format, args);
    va_end(args);
    pl_replace_invalid_bytes(rpc->text);
    return false;
}

bool pl_rpc_fail(pl_rpc *rpc, const pl_status *cause) {
    PL_ASSERT(cause->code != PL_OK);
    return pl_rpc_refuse(rpc, pl_grpc_code(cause->code), "%s", cause->text);
}

void pl_rpc_end_idle(pl_rpc *rpc) {
    if (!rpc->received_all) pl_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, PL_STOPPING_TEXT);
}

/* An empty batch completes at once, which is the only way to reach the loop from another thread. */
void pl_rpc_wake(void *rpc) {
    pl_rpc *woken = rpc;
    if (!atomic_exchange(&woken->waking, true)) pl_grpc_start_batch(woken->call, NULL, 0, &woken->on_wake);
}

/* For the rest of this folder */

void pl_rpcs_count_refusal(pl_rpc_set *set, pl_refusal reason) {
    set->frontend->ports[PL_GRPC_PORT].refusals[reason]++;
    set->overloaded |= reason == PL_REFUSED_BUSY;
}

void pl_rpc_release_method(pl_rpc *rpc) {
    if (!rpc->released && rpc->method && rpc->method->release) rpc->method->release(rpc);
    rpc->released = true;
}

void pl_rpc_abort(pl_rpc *rpc, grpc_status_code code, const char *format, ...) {
    if (rpc->aborted) return;
    rpc->aborted = true;
    char text[sizeof rpc->text];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    grpc_call_cancel_with_status(rpc->call, code, text, NULL);
    if (rpc->peer->blocked && ++rpc->peer->unanswered > MAX_WAITING_STATUSES) pl_peer_drop(rpc->peer);
    pl_rpc_release_method(rpc);
    pl_inbound_stream_close(&rpc->stream);
}
