/* rpc.c: each completed operation notes what happened, and `advance` then starts whatever is next. A call has
 * at most one read and one write in flight, and always one operation that waits for it to close, which is how
 * cancellation and deadlines are noticed while nothing is being written. */
#include "coordinator/api/grpc/rpc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Statuses that may wait in gRPC for a client that is not reading. Past that it loses its connection. */
#define MOST_WAITING_STATUSES 64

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
    if (!piece)
        pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                      "the request takes more than %s to handle; send fewer items at a time",
                      pl_size_text(rpc->scratch.limit_bytes).text);
    return piece;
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

/* An empty batch completes at once, which is the one way to reach the loop from another thread. */
void pl_rpc_wake(void *rpc) {
    pl_rpc *woken = rpc;
    if (!atomic_exchange(&woken->waking, true)) pl_grpc_start_batch(woken->call, NULL, 0, &woken->on_wake);
}

/* Messages */

static void drop_message(grpc_byte_buffer **message) {
    grpc_byte_buffer_destroy(*message);
    *message = NULL;
}

static void drop_reply_for_want_of_room(pl_rpc *rpc) {
    drop_message(&rpc->reply);
    if (rpc->code == GRPC_STATUS_OK) rpc->ended = false; /* without its reply, the call has not succeeded */
    pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                  "the server's %s for large replies is in use; retry later",
                  pl_size_text(PL_REPLY_POOL_BYTES).text);
}

static void deliver_request(pl_rpc *rpc) {
    size_t request_bytes = grpc_byte_buffer_length(rpc->request);
    pl_status st = {0};
    const ProtobufCMessage *request =
        pl_protobuf_unpack(rpc->method->request, rpc->request, &rpc->scratch, &st);
    drop_message(&rpc->request);
    pl_flow_credit(&rpc->flow, request_bytes);
    if (request && (!rpc->service->strict || pl_protobuf_check_known(request, &st))) {
        rpc->method->receive(rpc, request);
    } else {
        pl_rpc_fail(rpc, &st);
    }
    pl_scratch_free(&rpc->scratch);
}

static void work_in_background(void *context) {
    pl_rpc *rpc = context;
    if (!rpc->closed) deliver_request(rpc);
    grpc_call *call = rpc->call;
    grpc_call_ref(call);               /* the loop may free the call before the batch returns */
    atomic_store(&rpc->working, true); /* unchanged, but it releases this thread's writes to the loop */
    pl_grpc_start_batch(call, NULL, 0, &rpc->on_worked);
    grpc_call_unref(call);
}

/* Operations */

static void start_read(pl_rpc *rpc) {
    grpc_op op = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &rpc->request};
    rpc->reading = true;
    rpc->awaited_since_ns = rpc->read_since_ns = pl_now_ns();
    pl_grpc_start_batch(rpc->call, &op, 1, &rpc->on_read);
}

/* Sends whichever of the headers, a reply and the status are due, together. */
static void start_write(pl_rpc *rpc) {
    grpc_op ops[3];
    size_t count = 0;
    if (!rpc->sent_headers) ops[count++] = (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA};
    if (rpc->reply && !pl_rooms_hold_reply(rpc)) drop_reply_for_want_of_room(rpc);
    if (rpc->reply)
        ops[count++] = (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = rpc->reply};
    grpc_slice text = grpc_slice_from_static_string(rpc->text); /* gRPC copies it */
    if (rpc->ended)
        ops[count++] =
            (grpc_op){.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
                      .data.send_status_from_server = {.status = rpc->code, .status_details = &text}};
    rpc->writing = true;
    rpc->offered_ns = pl_now_ns();
    rpc->sent_headers = true;
    rpc->sent_status = rpc->ended;
    pl_grpc_start_batch(rpc->call, ops, count, &rpc->on_write);
}

static void release_method(pl_rpc *rpc) {
    if (!rpc->released && rpc->method && rpc->method->release) rpc->method->release(rpc);
    rpc->released = true;
}

static void destroy(pl_rpc *rpc) {
    TAILQ_REMOVE(&rpc->set->all, rpc, in_set);
    pl_rooms_leave(rpc);
    pl_peer_release(rpc->peer);
    if (rpc->method && !rpc->method->ignores_drain) pl_counter_advance(&rpc->set->frontend->calls_ended);
    drop_message(&rpc->request);
    drop_message(&rpc->reply);
    grpc_call_unref(rpc->call);
    free(rpc);
}

/* Gives the method the request that has arrived, if one has, and then its chance to reply. */
static void run_method(pl_rpc *rpc) {
    const pl_method *method = rpc->method;
    if (!rpc->reading && rpc->request && !rpc->reply) {
        if (!method->slow) {
            deliver_request(rpc);
        } else {
            rpc->working = true;
            pl_background_add(rpc->set->background, &rpc->job);
            return;
        }
    }
    if (rpc->ended || (method->produce && rpc->reply)) return;
    bool more = method->produce && (rpc->received_any || method->client_streams) && method->produce(rpc);
    pl_scratch_free(&rpc->scratch);
    rpc->producing = more;
    if (!more && rpc->received_all) rpc->ended = true;
}

static void advance(pl_rpc *rpc) {
    if (rpc->working) return;
    if (!rpc->closed) pl_rooms_obey_verdict(rpc);
    if (rpc->closed || rpc->aborted) {
        release_method(rpc);
        pl_flow_close(&rpc->flow);
        if (rpc->closed && !rpc->reading && !rpc->writing && !rpc->waking) destroy(rpc);
        return;
    }
    if (!rpc->ended && !rpc->writing) run_method(rpc);
    if (rpc->working) return;
    if (!rpc->writing && !rpc->sent_status && (rpc->reply || rpc->ended)) {
        if (rpc->ended) release_method(rpc); /* so that a client which sees the end finds its room free */
        start_write(rpc);
    }
    if (!rpc->ended && !rpc->reading && !rpc->request && !rpc->received_all) start_read(rpc);
}

/* Completions */

static void on_close(void *owner, bool success) {
    (void)success;
    pl_rpc *rpc = owner;
    rpc->closed = true;
    advance(rpc);
}

static void on_read(void *owner, bool success) {
    pl_rpc *rpc = owner;
    rpc->reading = false;
    if (!success) drop_message(&rpc->request);
    if (!rpc->request && !rpc->received_any && !rpc->method->client_streams)
        pl_rpc_refuse(rpc, GRPC_STATUS_INVALID_ARGUMENT, "the call had no request; send one %s",
                      rpc->method->request->name);
    rpc->received_any |= rpc->request != NULL;
    rpc->received_all = !rpc->request || !rpc->method->client_streams;
    advance(rpc);
}

static void on_write(void *owner, bool success) {
    pl_rpc *rpc = owner;
    rpc->writing = false;
    drop_message(&rpc->reply);
    pl_rooms_release_reply(rpc);
    if (rpc->method && rpc->method->client_streams) rpc->awaited_since_ns = pl_now_ns();
    if (!success) pl_rpc_refuse(rpc, GRPC_STATUS_CANCELLED, "the client is gone");
    advance(rpc);
}

static void on_wake(void *owner, bool success) {
    (void)success;
    pl_rpc *rpc = owner;
    atomic_exchange(&rpc->waking, false); /* an exchange, to acquire what the waking thread wrote */
    advance(rpc);
}

static void on_worked(void *owner, bool success) {
    (void)success;
    pl_rpc *rpc = owner;
    atomic_exchange(&rpc->working, false); /* likewise */
    advance(rpc);
}

/* The set */

/* The last of that name, so that the gate's ticket prevails over one that the client has written. */
static pl_text header_value(const grpc_metadata_array *headers, const char *name) {
    for (size_t i = headers->count; i-- > 0;) {
        const grpc_metadata *h = &headers->metadata[i];
        if (grpc_slice_str_cmp(h->key, name) == 0)
            return (pl_text){(const char *)GRPC_SLICE_START_PTR(h->value), GRPC_SLICE_LENGTH(h->value)};
    }
    return pl_slice_of("");
}

static void admit(pl_rpc *rpc, const pl_method *method, pl_text path, const grpc_metadata_array *headers) {
    pl_frontend *frontend = rpc->set->frontend;
    pl_text authorization = header_value(headers, "authorization");
    uint32_t stream = 0;
    rpc->peer = pl_ledger_claim(rpc->set->ledger, header_value(headers, PL_TICKET_HEADER), &stream);
    if (!rpc->peer) {
        pl_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, PL_CLOSING_TEXT);
    } else if (rpc->peer->overlong_stream == stream) {
        pl_rooms_count_refusal(rpc->set, PL_REFUSED_TOO_LARGE);
        pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                      "the call's metadata takes more than one frame; send less");
    } else if (!(method && method->keyless) && !pl_access_admits(&frontend->access, authorization)) {
        pl_rooms_count_refusal(rpc->set, PL_REFUSED_ACCESS);
        pl_rpc_refuse(rpc, GRPC_STATUS_UNAUTHENTICATED, PL_NO_KEY_TEXT);
    } else if (!method) {
        pl_rpc_refuse(rpc, GRPC_STATUS_UNIMPLEMENTED,
                      "there is no method %.*s; reflection lists those served", PL_QUOTE(path));
    } else if (frontend->stopping && !method->ignores_drain) {
        pl_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, PL_STOPPING_TEXT);
    } else if (pl_rooms_admit(rpc, method, stream)) {
        const pl_buffer *certificate = &rpc->peer->certificate;
        rpc->method = method;
        rpc->tenant = pl_access_tenant(&frontend->access, authorization,
                                       (pl_slice){pl_buffer_text(certificate), certificate->size});
        if (!method->ignores_drain) pl_counter_advance(&frontend->calls_begun);
    }
}

void pl_rpc_open(pl_rpc_set *set, grpc_call *call, pl_text path, const grpc_metadata_array *headers) {
    const pl_service *service = NULL;
    const pl_method *method = pl_method_find(set->services, path, &service);
    pl_rpc *rpc = calloc(1, sizeof *rpc + (method ? method->state_bytes : 0));
    if (!rpc) {
        grpc_call_cancel_with_status(call, GRPC_STATUS_RESOURCE_EXHAUSTED, PL_NO_MEMORY_TEXT, NULL);
        grpc_call_unref(call);
        return;
    }
    *rpc = (pl_rpc){
        .set = set,

        .call = call,
        .service = service,
        .has_flag = service && service->flag_header &&
                    pl_slice_is(header_value(headers, service->flag_header), "true"),
        .on_close = {on_close, rpc},
        .on_read = {on_read, rpc},
        .on_write = {on_write, rpc},
        .on_wake = {on_wake, rpc},
        .on_worked = {on_worked, rpc},

        .job = {.run = work_in_background, .context = rpc},
        .scratch = {.limit_bytes = pl_rpc_scratch_bytes(&set->frontend->config)},
    };
    TAILQ_INSERT_TAIL(&set->all, rpc, in_set);

    grpc_op op = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server.cancelled = &rpc->cancelled};
    pl_grpc_start_batch(call, &op, 1, &rpc->on_close);
    admit(rpc, method, path, headers);
    advance(rpc);
}

void pl_rpc_poll_all(pl_rpc_set *set) {
    for (pl_rpc *rpc = TAILQ_FIRST(&set->all), *next; rpc; rpc = next) {
        next = TAILQ_NEXT(rpc, in_set);
        if (rpc->method && rpc->method->polled && !rpc->closed) advance(rpc);
    }
}

/* gRPC's manual does not promise that the client gets this status. Its HTTP/2 transport sends it, and the
 * tests of draining hold it to that. */
void pl_rpc_cancel_all(pl_rpc_set *set) {
    for (pl_rpc *rpc = TAILQ_FIRST(&set->all); rpc; rpc = TAILQ_NEXT(rpc, in_set))
        if (!rpc->sent_status)
            grpc_call_cancel_with_status(rpc->call, GRPC_STATUS_UNAVAILABLE, PL_STOPPING_TEXT, NULL);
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
    if (rpc->peer->blocked && ++rpc->peer->unanswered > MOST_WAITING_STATUSES) pl_peer_drop(rpc->peer);
    release_method(rpc);
    pl_flow_close(&rpc->flow);
}
