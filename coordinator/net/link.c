/* link.c: one stream's opening, its two queues, and its end. proto/hosts.proto describes the frames. A link
 * is freed once its owner has closed it, its call is over, and gRPC has handed back every operation. */
#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/support/alloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>

#include "common/base/log.h"
#include "coordinator/net/address.h"
#include "coordinator/net/inside.h"
#include "proto/hosts.pb-c.h"

#define QUEUE_FRAMES 16                 /* far more than a host that keeps to the protocol lets build up */
#define PARTING_TICKS PL_TICKS_A_SECOND /* for the status to leave, after which the call is cancelled */
#define EMPTY_FRAME ((frame)PLIMSOLL__HOSTS__V1__FRAME__INIT)

typedef Plimsoll__Hosts__V1__Frame frame;

typedef struct {
    void *items[QUEUE_FRAMES];
    uint32_t first, count;
} queue;

struct pl_link {
    TAILQ_ENTRY(pl_link) in_net;
    pl_net *net;
    grpc_call *call;
    grpc_channel *channel;
    char peer[64]; /* its numeric address */

    pl_link_state state;
    pl_status why;
    pl_challenge challenge;
    bool answered; /* a joiner has sent its proof */
    bool claimed;  /* it has an owner */
    bool over;     /* the call */
    uint32_t quiet_ticks;

    uint32_t operations;
    pl_tag on_sent, on_received, on_over, on_done;
    queue outbox; /* of grpc_byte_buffer; the first is being sent */
    queue inbox;  /* of frame */
    bool receiving;
    grpc_byte_buffer *incoming;

    grpc_metadata_array headers, trailers;
    grpc_status_code code;
    grpc_slice details;
    int cancelled;
};

static void push(queue *q, void *item) {
    q->items[(q->first + q->count++) % QUEUE_FRAMES] = item;
}

static void *pop(queue *q) {
    q->count--;
    return q->items[q->first++ % QUEUE_FRAMES];
}

static void *oldest_of(const queue *q) {
    return q->items[q->first % QUEUE_FRAMES];
}

static bool has_ended(const pl_link *link) {
    return link->state > PL_LINK_OPEN;
}

static void start(pl_link *link, pl_tag *tag, const grpc_op *ops, size_t count) {
    link->operations++;
    pl_grpc_start_batch(link->call, ops, count, tag);
}

static void free_if_done(pl_link *link) {
    if (link->claimed || !link->over || link->operations > 0) return;
    while (link->outbox.count > 0) grpc_byte_buffer_destroy(pop(&link->outbox));
    while (link->inbox.count > 0) protobuf_c_message_free_unpacked(pop(&link->inbox), NULL);
    grpc_metadata_array_destroy(&link->headers);
    grpc_metadata_array_destroy(&link->trailers);
    grpc_slice_unref(link->details);
    grpc_call_unref(link->call);
    if (link->channel) grpc_channel_destroy(link->channel);
    TAILQ_REMOVE(&link->net->links, link, in_net);
    link->net->link_count--;
    free(link);
}

static void tell_joiner(pl_link *link) {
    grpc_status_code code = link->state == PL_LINK_RECALLED ? GRPC_STATUS_ABORTED
                            : link->why.code == PL_OK       ? GRPC_STATUS_OK
                            : link->why.code == PL_INVALID  ? GRPC_STATUS_INVALID_ARGUMENT
                                                            : GRPC_STATUS_FAILED_PRECONDITION;
    link->details = grpc_slice_from_copied_string(link->why.text);
    start(link, &link->on_done,
          &(grpc_op){.op = GRPC_OP_SEND_STATUS_FROM_SERVER,
                     .data.send_status_from_server = {.status = code, .status_details = &link->details}},
          1);
}

static void end(pl_link *link, pl_link_state state, const pl_status *why) {
    if (has_ended(link)) return;
    link->state = state;
    link->why = *why;
    link->quiet_ticks = 0;
    if (link->channel || state == PL_LINK_LOST) {
        grpc_call_cancel(link->call, NULL);
    } else {
        tell_joiner(link);
    }
    eventfd_write(link->net->doorbell, 1);
}

static void lose(pl_link *link, const char *cause) {
    pl_status why = {0};
    pl_fail(&why, PL_UNAVAILABLE, "%s", cause);
    end(link, PL_LINK_LOST, &why);
}

/* Sending */

static void send_oldest(pl_link *link) {
    start(link, &link->on_sent,
          &(grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = oldest_of(&link->outbox)},
          1);
}

static void send_frame(pl_link *link, const frame *f) {
    if (link->outbox.count == QUEUE_FRAMES) lose(link, "it has stopped reading");
    if (has_ended(link)) return;
    grpc_slice bytes = grpc_slice_malloc(protobuf_c_message_get_packed_size(&f->base));
    protobuf_c_message_pack(&f->base, GRPC_SLICE_START_PTR(bytes));
    push(&link->outbox, grpc_raw_byte_buffer_create(&bytes, 1));
    grpc_slice_unref(bytes);
    if (link->outbox.count == 1) send_oldest(link);
}

static void on_sent(void *owner, bool success) {
    pl_link *link = owner;
    (void)success; /* the call's end tells more */
    link->operations--;
    grpc_byte_buffer_destroy(pop(&link->outbox));
    if (link->outbox.count > 0 && !has_ended(link)) send_oldest(link);
    free_if_done(link);
}

/* The opening */

static void note_peer(pl_link *link) {
    char *peer = grpc_call_get_peer(link->call); /* "ipv4:10.0.0.1:80" or "ipv6:%5B::1%5D:80" */
    const char *host = strchr(peer, ':'), *port = strrchr(peer, ':');
    if (host && port > host) {
        size_t bracket = host[1] == '%' ? strlen("%5B") : host[1] == '[';
        int length = (int)(port - host) - 1 - 2 * (int)bracket;
        snprintf(link->peer, sizeof link->peer, "%.*s", PL_MAX(length, 0), host + 1 + bracket);
    }
    gpr_free(peer);
}

static bool is_proved(pl_link *link, uint8_t side, const frame *f) {
    link->challenge.side = side;
    return pl_credentials_accept(&link->net->credentials, &link->challenge, f->proof.data, f->proof.len);
}

static void send_proof(pl_link *link, uint8_t side, frame f) {
    uint8_t proof[PL_PROOF_BYTES];
    link->challenge.side = side;
    if (!pl_credentials_prove(&link->net->credentials, &link->challenge, proof))
        lose(link, "GnuTLS cannot compute HMAC-SHA256");
    f.proof = (ProtobufCBinaryData){sizeof proof, proof};
    send_frame(link, &f);
}

static void open_link(pl_link *link) {
    if (!has_ended(link)) link->state = PL_LINK_OPEN;
    eventfd_write(link->net->doorbell, 1);
}

static void judge_joiner(pl_link *link, const frame *f) {
    pl_net *net = link->net;
    const char *version = net->config.version;
    pl_status refusal = {0};
    if (f->nonce.len == PL_NONCE_BYTES) memcpy(link->challenge.joiners_nonce, f->nonce.data, PL_NONCE_BYTES);
    if (!is_proved(link, 'J', f)) {
        pl_fail(&refusal, PL_INVALID, "the host at %s has another secret; give every host the same one",
                link->peer);
    } else if (f->version.len != strlen(version) || memcmp(f->version.data, version, f->version.len) != 0) {
        pl_fail(&refusal, PL_INVALID,
                "the host at %s runs Plimsoll %.*s, and the first runs %s; install one build on every host",
                link->peer, (int)PL_MIN(f->version.len, (size_t)64),
                f->version.len ? (const char *)f->version.data : "", version);
    } else {
        send_proof(link, 'S', EMPTY_FRAME);
        open_link(link);
        return;
    }
    if (strcmp(refusal.text, net->last_refusal.text) != 0) pl_log(PL_WARNING, "%s", refusal.text);
    net->last_refusal = refusal;
    end(link, PL_LINK_DISMISSED, &refusal);
}

static void answer_listener(pl_link *link, const frame *f) {
    if (!link->answered && f->nonce.len == PL_NONCE_BYTES) {
        note_peer(link);
        memcpy(link->challenge.listeners_nonce, f->nonce.data, PL_NONCE_BYTES);
        const char *version = link->net->config.version;
        frame hello = EMPTY_FRAME;
        hello.version = (ProtobufCBinaryData){strlen(version), (uint8_t *)version};
        hello.nonce = (ProtobufCBinaryData){PL_NONCE_BYTES, link->challenge.joiners_nonce};
        send_proof(link, 'J', hello);
        link->answered = true;
    } else if (link->answered && is_proved(link, 'S', f)) {
        open_link(link);
    } else {
        pl_status refusal = {0};
        pl_fail(&refusal, PL_INVALID, "what listens there does not hold the secret; check the address");
        end(link, PL_LINK_DISMISSED, &refusal);
    }
}

/* Receiving */

static void receive(pl_link *link) {
    if (link->receiving || has_ended(link) || link->inbox.count == QUEUE_FRAMES) return;
    link->receiving = true;
    start(link, &link->on_received,
          &(grpc_op){.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &link->incoming}, 1);
}

static frame *unpack(grpc_byte_buffer *buffer) {
    grpc_byte_buffer_reader reader;
    if (!grpc_byte_buffer_reader_init(&reader, buffer)) return NULL;
    grpc_slice bytes = grpc_byte_buffer_reader_readall(&reader);
    frame *f =
        plimsoll__hosts__v1__frame__unpack(NULL, GRPC_SLICE_LENGTH(bytes), GRPC_SLICE_START_PTR(bytes));
    grpc_slice_unref(bytes);
    grpc_byte_buffer_reader_destroy(&reader);
    return f;
}

static void take_frame(pl_link *link, frame *f) {
    if (link->state == PL_LINK_OPENING) {
        (link->channel ? answer_listener : judge_joiner)(link, f);
    } else if (link->state == PL_LINK_OPEN) {
        link->quiet_ticks = 0;
        if (f->kind != 0) {
            push(&link->inbox, f);
            eventfd_write(link->net->doorbell, 1);
            return;
        }
    }
    protobuf_c_message_free_unpacked(&f->base, NULL);
}

static void on_received(void *owner, bool success) {
    pl_link *link = owner;
    link->operations--;
    if (success && link->incoming) {
        frame *f = unpack(link->incoming);
        grpc_byte_buffer_destroy(link->incoming);
        link->incoming = NULL;
        if (f) {
            take_frame(link, f);
        } else {
            lose(link, "it sent something that is no frame");
        }
        link->receiving = false;
        receive(link);
    } else if (!link->channel) { /* a joiner waits for the status */
        lose(link, "its connection closed");
    }
    free_if_done(link);
}

static void read_status(pl_link *link) {
    pl_status why = {0};
    pl_link_state state = PL_LINK_DISMISSED;
    int length = (int)GRPC_SLICE_LENGTH(link->details);
    const char *text = (const char *)GRPC_SLICE_START_PTR(link->details);
    if (link->code == GRPC_STATUS_UNIMPLEMENTED || link->code == GRPC_STATUS_UNAUTHENTICATED) {
        pl_fail(&why, PL_INVALID, "that port is not for hosts; give the node's --master-port");
    } else if (link->code == GRPC_STATUS_INVALID_ARGUMENT || link->code == GRPC_STATUS_FAILED_PRECONDITION) {
        pl_fail(&why, link->code == GRPC_STATUS_INVALID_ARGUMENT ? PL_INVALID : PL_UNAVAILABLE, "%.*s",
                length, text);
    } else if (link->code != GRPC_STATUS_OK || link->state == PL_LINK_OPENING) {
        state = link->code == GRPC_STATUS_ABORTED ? PL_LINK_RECALLED : PL_LINK_LOST;
        if (length > 0 || state == PL_LINK_LOST) pl_fail(&why, PL_UNAVAILABLE, "%.*s", length, text);
    }
    end(link, state, &why);
}

static void on_over(void *owner, bool success) {
    pl_link *link = owner;
    (void)success;
    link->operations--;
    link->over = true;
    if (link->channel) read_status(link);
    lose(link, "its connection closed");
    free_if_done(link);
}

static void on_done(void *owner, bool success) {
    pl_link *link = owner;
    (void)success;
    link->operations--;
    free_if_done(link);
}

/* For net.c */

pl_link *pl_link_start(pl_net *net, grpc_call *call, grpc_channel *channel) {
    pl_link *link = malloc(sizeof *link);
    uint8_t nonce[PL_NONCE_BYTES];
    if (!link || getrandom(nonce, sizeof nonce, 0) != sizeof nonce) {
        free(link);
        grpc_call_unref(call);
        if (channel) grpc_channel_destroy(channel);
        return NULL;
    }
    *link = (pl_link){.net = net,
                      .call = call,
                      .channel = channel,
                      .claimed = channel != NULL,
                      .on_sent = {on_sent, link},
                      .on_received = {on_received, link},
                      .on_over = {on_over, link},
                      .on_done = {on_done, link},
                      .details = grpc_empty_slice()};
    memcpy(channel ? link->challenge.joiners_nonce : link->challenge.listeners_nonce, nonce, sizeof nonce);
    TAILQ_INSERT_TAIL(&net->links, link, in_net);
    net->link_count++;

    const grpc_op headers[] = {{.op = GRPC_OP_SEND_INITIAL_METADATA},
                               {.op = GRPC_OP_RECV_INITIAL_METADATA,
                                .data.recv_initial_metadata.recv_initial_metadata = &link->headers}};
    start(link, &link->on_done, headers, channel ? 2 : 1);
    if (channel) {
        start(link, &link->on_over,
              &(grpc_op){.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
                         .data.recv_status_on_client = {&link->trailers, &link->code, &link->details, NULL}},
              1);
    } else {
        start(link, &link->on_over,
              &(grpc_op){.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                         .data.recv_close_on_server.cancelled = &link->cancelled},
              1);
        note_peer(link);
        frame opening = EMPTY_FRAME;
        opening.nonce = (ProtobufCBinaryData){sizeof nonce, nonce};
        send_frame(link, &opening);
    }
    receive(link);
    return link;
}

pl_link *pl_links_claim_one(pl_net *net) {
    pl_link *link = TAILQ_FIRST(&net->links);
    while (link && (link->claimed || link->state != PL_LINK_OPEN)) link = TAILQ_NEXT(link, in_net);
    if (link) link->claimed = true;
    return link;
}

/* Ticks are counted, not timed, so that suspending a whole job does not look like silence. */
void pl_links_tick(pl_net *net) {
    pl_link *link;
    TAILQ_FOREACH(link, &net->links, in_net) {
        if (has_ended(link)) {
            if (++link->quiet_ticks == PARTING_TICKS) grpc_call_cancel(link->call, NULL);
        } else if (link->receiving && ++link->quiet_ticks > net->config.silence_seconds * PL_TICKS_A_SECOND) {
            char cause[96];
            snprintf(cause, sizeof cause, "it has been silent for %u s (--host-timeout)",
                     net->config.silence_seconds);
            lose(link, cause);
        } else if (link->state == PL_LINK_OPEN && link->outbox.count == 0) {
            send_frame(link, &EMPTY_FRAME);
        }
    }
}

void pl_links_turn_away_unclaimed(pl_net *net) {
    pl_link *link;
    TAILQ_FOREACH(link, &net->links, in_net) {
        PL_ASSERT(!link->claimed);
        lose(link, "the node has stopped");
    }
}

/* For the owner */

pl_link_state pl_link_state_of(pl_link *link, pl_status *why) {
    pthread_mutex_lock(&link->net->lock);
    pl_link_state state = link->state;
    *why = link->why;
    pthread_mutex_unlock(&link->net->lock);
    return state;
}

bool pl_link_find_interface(pl_link *link, char name[IF_NAMESIZE]) {
    return pl_address_find_interface(link->peer, name);
}

void pl_link_send(pl_link *link, uint32_t kind, const void *data, size_t bytes) {
    frame f = EMPTY_FRAME;
    f.kind = kind;
    f.body = (ProtobufCBinaryData){bytes, (uint8_t *)data};
    pthread_mutex_lock(&link->net->lock);
    send_frame(link, &f);
    pthread_mutex_unlock(&link->net->lock);
}

bool pl_link_peek(pl_link *link, pl_parcel *oldest) {
    pthread_mutex_lock(&link->net->lock);
    const frame *f = link->inbox.count > 0 ? oldest_of(&link->inbox) : NULL;
    if (f) *oldest = (pl_parcel){f->kind, f->body.data, f->body.len};
    pthread_mutex_unlock(&link->net->lock);
    return f != NULL;
}

void pl_link_pop(pl_link *link) {
    pthread_mutex_lock(&link->net->lock);
    protobuf_c_message_free_unpacked(pop(&link->inbox), NULL);
    receive(link);
    pthread_mutex_unlock(&link->net->lock);
}

bool pl_parcel_read(const pl_parcel *parcel, void *to, size_t bytes) {
    if (parcel->bytes == bytes) memcpy(to, parcel->data, bytes);
    return parcel->bytes == bytes;
}

void pl_link_close(pl_link *link, pl_link_state state, const pl_status *why) {
    pl_net *net = link->net;
    pthread_mutex_lock(&net->lock);
    link->claimed = false;
    end(link, state, why);
    free_if_done(link);
    pthread_mutex_unlock(&net->lock);
}
