/* dispatch.c: each completed operation notes what happened, and `advance` then starts whatever comes next. A
 * call has at most one read and one write in flight. It also always has one operation that waits for it to
 * close, which is how cancellation and deadlines are noticed while nothing is being written. */
#include "coordinator/api/grpc/dispatch.h"

#include <stdlib.h>

#include "coordinator/api/grpc/admission.h"
#include "coordinator/api/grpc/call_limits.h"

/* Messages */

static void drop_message(grpc_byte_buffer **message) {
    grpc_byte_buffer_destroy(*message);
    *message = NULL;
}

static void refuse_reply(pl_rpc *rpc) {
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
    pl_inbound_stream_free_message(&rpc->stream, request_bytes);
    if (request && (!rpc->service->strict || pl_protobuf_check_known(request, &st))) {
        rpc->method->receive(rpc, request);
    } else {
        pl_rpc_fail(rpc, &st);
    }
    pl_scratch_free(&rpc->scratch);
}

static void deliver_in_background(void *context) {
    pl_rpc *rpc = context;
    if (!rpc->closed) deliver_request(rpc);
    grpc_call *call = rpc->call;
    grpc_call_ref(call); /* the loop may free the call before the batch returns */
    /* The value does not change, but the store publishes this thread's writes to the loop. */
    atomic_store(&rpc->in_background, true);
    pl_grpc_start_batch(call, NULL, 0, &rpc->on_background_done);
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
    if (rpc->reply && !pl_rpc_reserve_reply(rpc)) refuse_reply(rpc);
    if (rpc->reply)
        ops[count++] = (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = rpc->reply};
    grpc_slice text = grpc_slice_from_static_string(rpc->text); /* gRPC copies it */
    if (rpc->ended)
        ops[count++] =
            (grpc_op){.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
                      .data.send_status_from_server = {.status = rpc->code, .status_details = &text}};
    rpc->writing = true;
    rpc->write_since_ns = pl_now_ns();
    rpc->sent_headers = true;
    rpc->sent_status = rpc->ended;
    pl_grpc_start_batch(rpc->call, ops, count, &rpc->on_write);
}

static void destroy(pl_rpc *rpc) {
    TAILQ_REMOVE(&rpc->set->all, rpc, in_set);
    pl_rpc_release_slot(rpc);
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
    PL_ASSERT(method); /* a call without one was refused on arrival, and so has ended */
    if (!rpc->reading && rpc->request && !rpc->reply) {
        if (!method->slow) {
            deliver_request(rpc);
        } else {
            rpc->in_background = true;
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
    if (rpc->in_background) return;
    if (!rpc->closed) pl_rpc_enforce_rejection(rpc);
    if (rpc->closed || rpc->aborted) {
        pl_rpc_release_method(rpc);
        pl_inbound_stream_close(&rpc->stream);
        if (rpc->closed && !rpc->reading && !rpc->writing && !rpc->waking) destroy(rpc);
        return;
    }
    if (!rpc->ended && !rpc->writing) run_method(rpc);
    if (rpc->in_background) return;
    if (!rpc->writing && !rpc->sent_status && (rpc->reply || rpc->ended)) {
        /* The method is released first, so that a client which sees the status finds its place in the
         * engine's queue free. */
        if (rpc->ended) pl_rpc_release_method(rpc);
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
    pl_rpc_unreserve_reply(rpc);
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

static void on_background_done(void *owner, bool success) {
    (void)success;
    pl_rpc *rpc = owner;
    atomic_exchange(&rpc->in_background, false); /* likewise, for the background thread's writes */
    advance(rpc);
}

/* The set */

void pl_rpc_open(pl_rpc_set *set, grpc_call *call, pl_slice path, const grpc_metadata_array *headers) {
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
        .on_close = {on_close, rpc},
        .on_read = {on_read, rpc},
        .on_write = {on_write, rpc},
        .on_wake = {on_wake, rpc},
        .on_background_done = {on_background_done, rpc},
        .job = {.run = deliver_in_background, .context = rpc},
        .scratch = {.limit_bytes = pl_rpc_scratch_bytes(&set->frontend->config)},
    };
    TAILQ_INSERT_TAIL(&set->all, rpc, in_set);

    grpc_op op = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server.cancelled = &rpc->cancelled};
    pl_grpc_start_batch(call, &op, 1, &rpc->on_close);
    pl_rpc_admit(rpc, method, path, headers);
    advance(rpc);
}

void pl_rpcs_poll(pl_rpc_set *set) {
    for (pl_rpc *rpc = TAILQ_FIRST(&set->all), *next; rpc; rpc = next) {
        next = TAILQ_NEXT(rpc, in_set);
        if (rpc->method && rpc->method->polled && !rpc->closed) advance(rpc);
    }
}

/* gRPC's manual does not promise that the client gets this status. Its HTTP/2 transport does send it, and the
 * tests of draining check that. */
void pl_rpcs_cancel(pl_rpc_set *set) {
    for (pl_rpc *rpc = TAILQ_FIRST(&set->all); rpc; rpc = TAILQ_NEXT(rpc, in_set))
        if (!rpc->sent_status)
            grpc_call_cancel_with_status(rpc->call, GRPC_STATUS_UNAVAILABLE, PL_STOPPING_TEXT, NULL);
}
