#include "coordinator/net/link.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "coordinator/net/address.h"

pl_link_frame *pl_link_frame_create(uint32_t kind, size_t bytes) {
    pl_link_frame *frame = bytes <= UINT32_MAX ? malloc(sizeof *frame + bytes) : NULL;
    if (frame) *frame = (pl_link_frame){.kind = kind, .bytes = (uint32_t)bytes};
    return frame;
}

void pl_link_queue_push(pl_link_queue *q, pl_link_frame *frame) {
    STAILQ_INSERT_TAIL(&q->frames, frame, in_queue);
    q->count++;
}

static void drop_oldest(pl_link_queue *q) {
    pl_link_frame *frame = STAILQ_FIRST(&q->frames);
    STAILQ_REMOVE_HEAD(&q->frames, in_queue);
    q->count--;
    free(frame);
}

static void drop_all(pl_link_queue *q) {
    while (q->count > 0) drop_oldest(q);
}

static void wake_thread(const pl_link *link) {
    eventfd_write(link->net->thread_doorbell, 1);
}

pl_link *pl_link_create(pl_net *net) {
    pl_link *link = malloc(sizeof *link);
    if (!link) return NULL;
    *link = (pl_link){.net = net, .connection.fd = -1};
    STAILQ_INIT(&link->outbox.frames);
    STAILQ_INIT(&link->inbox.frames);
    TAILQ_INSERT_TAIL(&net->links, link, in_net);
    return link;
}

void pl_link_destroy(pl_link *link) {
    TAILQ_REMOVE(&link->net->links, link, in_net);
    pl_connection_close(&link->connection);
    drop_all(&link->outbox);
    drop_all(&link->inbox);
    if (link->addresses) freeaddrinfo(link->addresses);
    free(link->arriving);
    free(link);
}

/* Sending. The thread that has a frame writes it, so that a step does not wait for the net's thread to
 * wake. */

void pl_link_flush(pl_link *link) {
    while (link->outbox.count > 0) {
        const pl_link_frame *frame = STAILQ_FIRST(&link->outbox.frames);
        if (pl_connection_send(&link->connection, (const char *)frame + offsetof(pl_link_frame, kind),
                               PL_LINK_HEADER_BYTES + frame->bytes, &link->sent_bytes) == PL_WOULD_BLOCK)
            return;
        /* If the connection broke, a read will report why, after whatever the other end had still sent. */
        drop_oldest(&link->outbox);
        link->sent_bytes = 0;
    }
}

static bool add_to_outbox(pl_link *link, uint32_t kind, const void *data, size_t bytes) {
    pl_link_frame *frame = pl_link_frame_create(kind, bytes);
    if (!frame) return false;
    if (bytes > 0) memcpy(frame->body, data, bytes);
    pl_link_queue_push(&link->outbox, frame);
    pl_link_flush(link);
    if (link->outbox.count > 0) wake_thread(link);
    return true;
}

void pl_link_send_frame(pl_link *link, uint32_t kind, const void *data, size_t bytes) {
    if (link->outbox.count == PL_QUEUE_FRAMES) pl_link_lose(link, "it has stopped reading");
    if (!pl_link_has_ended(link) && !add_to_outbox(link, kind, data, bytes))
        pl_link_lose(link, "this host is out of memory");
}

/* Ending */

bool pl_link_is_lingering(const pl_link *link) {
    return pl_link_has_ended(link) && link->state != PL_LINK_LOST && link->net->config.listens &&
           link->secured;
}

void pl_link_end(pl_link *link, pl_link_state state, const pl_status *why) {
    if (pl_link_has_ended(link)) return;
    link->state = state;
    link->why = *why;
    link->quiet_ticks = 0;
    if (pl_link_is_lingering(link)) {
        pl_link_close_body last = {.recalls = state == PL_LINK_RECALLED, .why.code = why->code};
        snprintf(last.why.text, sizeof last.why.text, "%s", why->text);
        add_to_outbox(link, PL_CLOSE_FRAME, &last, sizeof last);
    }
    if (link->claimed) eventfd_write(link->net->doorbell, 1);
    wake_thread(link);
}

void pl_link_lose(pl_link *link, const char *cause) {
    pl_status why = {0};
    pl_fail(&why, PL_UNAVAILABLE, "%s", cause);
    pl_link_end(link, PL_LINK_LOST, &why);
}

/* For the link's owner. These take the lock themselves. */

pl_link_state pl_link_state_of(pl_link *link, pl_status *why) {
    pthread_mutex_lock(&link->net->lock);
    pl_link_state state = link->state;
    *why = link->why;
    pthread_mutex_unlock(&link->net->lock);
    return state;
}

bool pl_link_find_interface(pl_link *link, char name[IF_NAMESIZE]) {
    return pl_address_find_interface(link->connection.peer, name);
}

void pl_link_send(pl_link *link, uint32_t kind, const void *data, size_t bytes) {
    pthread_mutex_lock(&link->net->lock);
    PL_ASSERT(link->state != PL_LINK_OPENING);
    pl_link_send_frame(link, kind, data, bytes);
    pthread_mutex_unlock(&link->net->lock);
}

bool pl_link_peek(pl_link *link, pl_link_message *oldest) {
    pthread_mutex_lock(&link->net->lock);
    const pl_link_frame *frame = STAILQ_FIRST(&link->inbox.frames);
    if (frame) *oldest = (pl_link_message){.kind = frame->kind, .data = frame->body, .bytes = frame->bytes};
    pthread_mutex_unlock(&link->net->lock);
    return frame != NULL;
}

void pl_link_pop(pl_link *link) {
    pthread_mutex_lock(&link->net->lock);
    if (link->inbox.count == PL_QUEUE_FRAMES) wake_thread(link);
    drop_oldest(&link->inbox);
    pthread_mutex_unlock(&link->net->lock);
}

bool pl_link_message_read(const pl_link_message *message, void *to, size_t bytes) {
    if (message->bytes == bytes) memcpy(to, message->data, bytes);
    return message->bytes == bytes;
}

void pl_link_close(pl_link *link, pl_link_state state, const pl_status *why) {
    pl_net *net = link->net;
    pthread_mutex_lock(&net->lock);
    link->claimed = false;
    pl_link_end(link, state, why);
    wake_thread(link);
    pthread_mutex_unlock(&net->lock);
}
