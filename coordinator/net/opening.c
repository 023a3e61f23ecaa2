/* opening.c: the two frames in which a link's ends prove that they hold the secret. inside.h has the reasons.
 */
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/base/log.h"
#include "coordinator/net/inside.h"

#define VERSION_BYTES (PL_OPENING_FRAME_BYTES - PL_PROOF_BYTES)

static void send_proof(pl_link *link, pl_side side, const char *version) {
    uint8_t body[PL_OPENING_FRAME_BYTES];
    size_t length = strnlen(version, VERSION_BYTES);
    memcpy(body + PL_PROOF_BYTES, version, length);
    if (pl_credentials_prove(&link->net->credentials, link->connection.session, side, body)) {
        pl_link_queue(link, 0, body, PL_PROOF_BYTES + length);
    } else {
        pl_link_lose(link, "GnuTLS cannot compute the proof of the secret");
    }
}

static bool is_proof(const pl_link *link, pl_side side, const pl_frame *frame) {
    uint8_t right[PL_PROOF_BYTES];
    return frame->bytes >= sizeof right &&
           pl_credentials_prove(&link->net->credentials, link->connection.session, side, right) &&
           gnutls_memcmp(frame->body, right, sizeof right) == 0;
}

static bool has_room_for_a_host(const pl_net *net) {
    uint32_t count = 0;
    const pl_link *link;
    TAILQ_FOREACH(link, &net->links, in_net) count += link->proved;
    return count < net->config.hosts + PL_SPARE_LINKS;
}

static void open_link(pl_link *link) {
    if (pl_link_has_ended(link)) return;
    link->proved = true;
    link->connection.allowance_bytes = SIZE_MAX;
    link->state = PL_LINK_OPEN;
    link->quiet_ticks = 0;
    eventfd_write(link->net->doorbell, 1);
}

static void judge_joiner(pl_link *link, const pl_frame *frame) {
    pl_net *net = link->net;
    pl_status refusal = {0};
    char version[VERSION_BYTES + 1];
    snprintf(version, sizeof version, "%.*s", (int)pl_sub(frame->bytes, PL_PROOF_BYTES),
             frame->body + PL_MIN(frame->bytes, (uint32_t)PL_PROOF_BYTES));
    if (!is_proof(link, PL_JOINER, frame)) {
        pl_fail(&refusal, PL_INVALID, "the host at %s has another secret; give every host the same one",
                link->connection.peer);
    } else if (strcmp(version, net->config.version) != 0) {
        pl_fail(&refusal, PL_INVALID,
                "the host at %s runs Plimsoll %s, and the first runs %s; install one build on every host",
                link->connection.peer, version, net->config.version);
    } else if (!has_room_for_a_host(net)) {
        pl_fail(&refusal, PL_UNAVAILABLE, "too many hosts are waiting to join; check --nnodes");
        pl_link_end(link, PL_LINK_RECALLED, &refusal);
        return;
    } else {
        send_proof(link, PL_LISTENER, "");
        open_link(link);
        return;
    }
    if (strcmp(refusal.text, net->last_refusal.text) != 0) pl_log(PL_WARNING, "%s", refusal.text);
    net->last_refusal = refusal;
    pl_link_end(link, PL_LINK_DISMISSED, &refusal);
}

static void judge_listener(pl_link *link, const pl_frame *frame) {
    if (is_proof(link, PL_LISTENER, frame)) {
        open_link(link);
        return;
    }
    pl_status refusal = {0};
    pl_fail(&refusal, PL_INVALID, "what listens there does not hold the secret; check the address");
    pl_link_end(link, PL_LINK_DISMISSED, &refusal);
}

void pl_opening_begin(pl_link *link) {
    if (!link->net->config.listens) send_proof(link, PL_JOINER, link->net->config.version);
}

void pl_opening_hear(pl_link *link, const pl_frame *frame) {
    (link->net->config.listens ? judge_joiner : judge_listener)(link, frame);
}
