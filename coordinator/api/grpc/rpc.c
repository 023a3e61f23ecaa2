/* rpc.c: each completed operation notes what happened, and `advance` then starts whatever is next. A call has
 * at most one read and one write in flight, and always one operation that waits for it to close, which is how
 * cancellation and deadlines are noticed while nothing is being written. */
#include "coordinator/api/grpc/rpc.h"

#include <malloc.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "coordinator/net/library.h"

#define STATUS_TEXT_BYTES sizeof(((pl_status *)0)->text)

struct pl_rpc {
    pl_rpc_set *set;
    pl_rpc *previous, *next;
    grpc_call *call;
    const pl_service *service;
    const pl_method *method; /* NULL if the call was refused on arrival */

    pl_tag on_close, on_read, on_write, on_wake, on_worked;
    bool reading, writing;
    atomic_bool waking, closed;
    atomic_bool working; /* the background thread has the call, and the loop keeps its hands off */
    bool received_any, received_all, sent_headers, sent_status, released, wants_statuses;
    int cancelled; /* for gRPC to write; a closed call is treated alike either way */

    grpc_byte_buffer *request, *reply;
    size_t pooled_bytes;
    int64_t opened_ns;
    size_t least_heap_bytes; /* seen during its upload */
    pl_job job;
    pl_scratch scratch;

    bool ended; /* the status is decided */
    grpc_status_code code;
    char text[STATUS_TEXT_BYTES];

    alignas(max_align_t) char state[];
};

/* A token id takes one byte on the wire at the least, and four once unpacked. */
static size_t scratch_limit_bytes(const pl_site_config *config) {
    return pl_add(pl_mul(config->max_request_bytes, 4), 2 * PL_MIB);
}

static size_t pool_limit_bytes(const pl_site_config *config) {
    return pl_mul(PL_MAX(config->max_request_bytes, PL_MAX_REPLY_BYTES), 2);
}

size_t pl_rpc_host_bytes(const pl_site_config *config) {
    size_t calls = pl_mul((size_t)config->max_open_calls + PL_SPARE_PROBE_CALLS,
                          sizeof(pl_rpc) + PL_SMALL_MESSAGE_BYTES);
    size_t hook = pl_add(config->max_request_bytes, scratch_limit_bytes(config)); /* on each of two threads */
    return pl_add(pl_add(calls, pool_limit_bytes(config)), pl_mul(hook, 2));
}

/* What methods call */

pl_engine *pl_rpc_engine(const pl_rpc *rpc) {
    return rpc->set->site->engine;
}

pl_site *pl_rpc_site(const pl_rpc *rpc) {
    return rpc->set->site;
}

bool pl_rpc_wants_statuses(const pl_rpc *rpc) {
    return rpc->wants_statuses;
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
    return or_refuse(rpc, pl_message_array(type, count, &rpc->scratch));
}

void pl_rpc_reply(pl_rpc *rpc, const ProtobufCMessage *reply) {
    PL_ASSERT(!rpc->reply);
    size_t bytes = protobuf_c_message_get_packed_size(reply);
    if (bytes >= PL_MAX_REPLY_BYTES)
        pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                      "the reply would take %s, and must stay under %s; send the input in parts",
                      pl_size_text(bytes).text, pl_size_text(PL_MAX_REPLY_BYTES).text);
    if (!rpc->ended) rpc->reply = pl_message_pack(reply);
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

static void leave_pool(pl_rpc *rpc) {
    rpc->set->pooled_bytes -= rpc->pooled_bytes;
    rpc->pooled_bytes = 0;
}

/* Finds room for a message that has to wait, or drops it and fails the call. */
static bool enter_pool(pl_rpc *rpc, grpc_byte_buffer **message) {
    size_t bytes = grpc_byte_buffer_length(*message);
    if (bytes <= PL_SMALL_MESSAGE_BYTES) return true;
    size_t limit = pool_limit_bytes(&rpc->set->site->config);
    if (bytes <= limit - rpc->set->pooled_bytes) {
        rpc->set->pooled_bytes += bytes;
        rpc->pooled_bytes = bytes;
        return true;
    }
    drop_message(message);
    if (rpc->code == GRPC_STATUS_OK) rpc->ended = false; /* without its reply, the call has not succeeded */
    return pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                         "the server's %s for large messages is in use; retry later",
                         pl_size_text(limit).text);
}

static void deliver_request(pl_rpc *rpc) {
    pl_status st = {0};
    const ProtobufCMessage *request =
        pl_message_unpack(rpc->method->request, rpc->request, &rpc->scratch, &st);
    drop_message(&rpc->request);
    if (request && (!rpc->service->strict || pl_message_check_known(request, &st))) {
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

/* A stream of requests may be silent for good, so that a wait for its first says nothing of an upload. */
static bool may_be_uploading(const pl_rpc *rpc) {
    return !rpc->received_any && !(rpc->method->many_requests && rpc->method->produce);
}

static void start_read(pl_rpc *rpc) {
    grpc_op op = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &rpc->request};
    rpc->reading = true;
    if (may_be_uploading(rpc)) rpc->set->uploading++;
    pl_grpc_start_batch(rpc->call, &op, 1, &rpc->on_read);
}

/* Sends whichever of the headers, a reply and the status are due, together. */
static void start_write(pl_rpc *rpc) {
    grpc_op ops[3];
    size_t count = 0;
    if (!rpc->sent_headers) ops[count++] = (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA};
    if (rpc->reply && enter_pool(rpc, &rpc->reply))
        ops[count++] = (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = rpc->reply};
    grpc_slice text = grpc_slice_from_static_string(rpc->text); /* gRPC copies it */
    if (rpc->ended)
        ops[count++] =
            (grpc_op){.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
                      .data.send_status_from_server = {.status = rpc->code, .status_details = &text}};
    rpc->writing = true;
    rpc->sent_headers = true;
    rpc->sent_status = rpc->ended;
    pl_grpc_start_batch(rpc->call, ops, count, &rpc->on_write);
}

static void release_method(pl_rpc *rpc) {
    if (!rpc->released && rpc->method && rpc->method->release) rpc->method->release(rpc);
    rpc->released = true;
}

static void destroy(pl_rpc *rpc) {
    *(rpc->previous ? &rpc->previous->next : &rpc->set->first) = rpc->next;
    if (rpc->next) rpc->next->previous = rpc->previous;
    rpc->set->count--;
    if (rpc->method && !rpc->method->informative) pl_counter_advance(&rpc->set->site->ended);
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
        } else if (enter_pool(rpc, &rpc->request)) {
            rpc->working = true;
            pl_background_add(rpc->set->background, &rpc->job);
            return;
        }
    }
    if (rpc->ended || (method->produce && rpc->reply)) return;
    bool more = method->produce && (rpc->received_any || method->many_requests) && method->produce(rpc);
    pl_scratch_free(&rpc->scratch);
    if (!more && rpc->received_all) rpc->ended = true;
}

static void advance(pl_rpc *rpc) {
    if (rpc->working) return;
    if (rpc->closed) {
        release_method(rpc);
        if (!rpc->reading && !rpc->writing && !rpc->waking) destroy(rpc);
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

/* gRPC's own limit would spare no memory, and its message names no remedy. */
static bool check_request_size(pl_rpc *rpc) {
    size_t bytes = rpc->request ? grpc_byte_buffer_length(rpc->request) : 0;
    size_t limit = rpc->set->site->config.max_request_bytes;
    return bytes <= limit ||
           pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                         "the request has %zu bytes, but the limit is %zu; send it in parts", bytes, limit);
}

static void on_read(void *owner, bool success) {
    pl_rpc *rpc = owner;
    rpc->reading = false;
    if (may_be_uploading(rpc)) rpc->set->uploading--;
    if (!success || !check_request_size(rpc)) drop_message(&rpc->request);
    if (!rpc->request && !rpc->received_any && !rpc->method->many_requests)
        pl_rpc_refuse(rpc, GRPC_STATUS_INVALID_ARGUMENT, "the call had no request; send one %s",
                      rpc->method->request->name);
    rpc->received_any |= rpc->request != NULL;
    rpc->received_all = !rpc->request || !rpc->method->many_requests;
    advance(rpc);
}

static void on_write(void *owner, bool success) {
    pl_rpc *rpc = owner;
    rpc->writing = false;
    drop_message(&rpc->reply);
    leave_pool(rpc);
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
    leave_pool(rpc);
    advance(rpc);
}

/* The set */

static pl_text header_value(const grpc_metadata_array *headers, const char *name) {
    for (const grpc_metadata *h = headers->metadata; h && h < headers->metadata + headers->count; h++)
        if (grpc_slice_str_cmp(h->key, name) == 0)
            return (pl_text){(const char *)GRPC_SLICE_START_PTR(h->value), GRPC_SLICE_LENGTH(h->value)};
    return pl_slice_of("");
}

static void admit(pl_rpc *rpc, const pl_method *method, pl_text path, const grpc_metadata_array *headers) {
    uint32_t limit = rpc->set->site->config.max_open_calls;
    if (!(method && method->keyless) &&
        !pl_access_admits(&rpc->set->site->access, header_value(headers, "authorization"))) {
        pl_rpc_refuse(rpc, GRPC_STATUS_UNAUTHENTICATED, PL_NO_KEY_TEXT);
    } else if (!method) {
        pl_rpc_refuse(rpc, GRPC_STATUS_UNIMPLEMENTED,
                      "there is no method %.*s; reflection lists those served", PL_QUOTE(path));
    } else if (rpc->set->count > (size_t)limit + (method->probe ? PL_SPARE_PROBE_CALLS : 0)) {
        pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                      "the server has its limit of %u open calls; retry later", limit);
    } else if (rpc->set->site->stopping && !method->informative) {
        pl_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, PL_STOPPING_TEXT);
    } else {
        rpc->method = method;
        if (!method->informative) pl_counter_advance(&rpc->set->site->begun);
    }
}

void pl_rpc_open(pl_rpc_set *set, grpc_call *call, pl_text path, const grpc_metadata_array *headers) {
    const pl_service *service = NULL;
    const pl_method *method = pl_method_find(path, &service);
    pl_rpc *rpc = calloc(1, sizeof *rpc + (method ? method->state_bytes : 0));
    if (!rpc) {
        grpc_call_cancel_with_status(call, GRPC_STATUS_RESOURCE_EXHAUSTED, "the server is out of memory",
                                     NULL);
        grpc_call_unref(call);
        return;
    }
    *rpc = (pl_rpc){
        .set = set,
        .next = set->first,
        .call = call,
        .service = service,
        .wants_statuses = pl_slice_is(header_value(headers, "triton_grpc_error"), "true"),
        .on_close = {on_close, rpc},
        .on_read = {on_read, rpc},
        .on_write = {on_write, rpc},
        .on_wake = {on_wake, rpc},
        .on_worked = {on_worked, rpc},
        .opened_ns = pl_now_ns(),
        .least_heap_bytes = SIZE_MAX,
        .job = {.run = work_in_background, .context = rpc},
        .scratch = {.limit_bytes = scratch_limit_bytes(&set->site->config)},
    };
    if (set->first) set->first->previous = rpc;
    set->first = rpc;
    set->count++;

    grpc_op op = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server.cancelled = &rpc->cancelled};
    pl_grpc_start_batch(call, &op, 1, &rpc->on_close);
    admit(rpc, method, path, headers);
    advance(rpc);
}

void pl_rpc_poll_all(pl_rpc_set *set) {
    for (pl_rpc *rpc = set->first, *next; rpc; rpc = next) {
        next = rpc->next;
        if (rpc->method && rpc->method->polled && !rpc->closed) advance(rpc);
    }
}

/* gRPC's manual does not promise that the client gets this status. Its HTTP/2 transport sends it, and the
 * tests of draining hold it to that. */
void pl_rpc_cancel_all(pl_rpc_set *set) {
    for (pl_rpc *rpc = set->first; rpc; rpc = rpc->next)
        if (!rpc->sent_status)
            grpc_call_cancel_with_status(rpc->call, GRPC_STATUS_UNAVAILABLE, PL_STOPPING_TEXT, NULL);
}

/* Uploads */

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
size_t __sanitizer_get_current_allocated_bytes(void);
#define heap_bytes __sanitizer_get_current_allocated_bytes
#elif __GLIBC_PREREQ(2, 33)
static size_t heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}
#else
static size_t heap_bytes(void) { /* each count wraps at 4 GiB, which at worst refuses a slow upload */
    struct mallinfo heap = mallinfo();
    return (size_t)(unsigned)heap.uordblks + (unsigned)heap.hblkhd;
}
#endif

size_t pl_rpc_upload_allowance_bytes(const pl_site_config *config) {
    return pl_add(16 * PL_MIB, pl_mul(config->max_request_bytes, 4));
}

static void refuse_upload(pl_rpc *rpc) {
    pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                  "the request is over the limit of %zu bytes, or too many large ones are arriving at once; "
                  "send it in parts, or retry later",
                  rpc->set->site->config.max_request_bytes);
    grpc_call_cancel_with_status(rpc->call, rpc->code, rpc->text, NULL);
}

void pl_rpc_check_uploads(pl_rpc_set *set) {
    int64_t slow_since_ns = pl_now_ns() - PL_UPLOAD_CHECK_NS;
    size_t now_bytes = 0; /* measuring walks the heap, so requests that arrive promptly never cause it */
    uint32_t suspects = 0;
    for (pl_rpc *rpc = set->first; rpc; rpc = rpc->next) {
        if (!rpc->reading || !may_be_uploading(rpc) || rpc->ended || rpc->opened_ns > slow_since_ns) continue;
        if (now_bytes == 0) now_bytes = heap_bytes();
        rpc->least_heap_bytes = PL_MIN(rpc->least_heap_bytes, now_bytes);
        bool suspect = now_bytes - rpc->least_heap_bytes > pl_rpc_upload_allowance_bytes(&set->site->config);
        /* Half of them at each check, so that some of a burst get through. */
        if (suspect && suspects++ % 2 == 0) refuse_upload(rpc);
    }
}
