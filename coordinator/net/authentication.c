#include "coordinator/net/authentication.h"

#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/base/log.h"

#define VERSION_BYTES (PL_PROOF_FRAME_BYTES - PL_PROOF_BYTES)

static void send_proof(pl_link *link, pl_link_role role, const char *version) {
    uint8_t body[PL_PROOF_FRAME_BYTES];
    size_t length = strnlen(version, VERSION_BYTES);
    memcpy(body + PL_PROOF_BYTES, version, length);
    if (pl_credentials_prove(&link->net->credentials, link->connection.session, role, body)) {
        pl_link_send_frame(link, PL_CONTROL_FRAME, body, PL_PROOF_BYTES + length);
    } else {
        pl_link_lose(link, "GnuTLS cannot compute the proof of the secret");
    }
}

static bool is_proof(const pl_link *link, pl_link_role role, const pl_link_frame *frame) {
    uint8_t expected[PL_PROOF_BYTES];
    return frame->bytes >= sizeof expected &&
           pl_credentials_prove(&link->net->credentials, link->connection.session, role, expected) &&
           gnutls_memcmp(frame->body, expected, sizeof expected) == 0;
}

static bool can_take_a_host(const pl_net *net) {
    uint32_t count = 0;
    const pl_link *link;
    TAILQ_FOREACH(link, &net->links, in_net) count += link->authenticated;
    return count < net->config.hosts + PL_SPARE_LINKS;
}

static void open_link(pl_link *link) {
    if (pl_link_has_ended(link)) return;
    link->authenticated = true;
    link->connection.allowance_bytes = SIZE_MAX;
    link->state = PL_LINK_OPEN;
    link->quiet_ticks = 0;
    eventfd_write(link->net->doorbell, 1);
}

static void check_joiner(pl_link *link, const pl_link_frame *frame) {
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
    } else if (!can_take_a_host(net)) {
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

static void check_listener(pl_link *link, const pl_link_frame *frame) {
    if (is_proof(link, PL_LISTENER, frame)) {
        open_link(link);
        return;
    }
    pl_status refusal = {0};
    pl_fail(&refusal, PL_INVALID, "what listens there does not hold the secret; check the address");
    pl_link_end(link, PL_LINK_DISMISSED, &refusal);
}

void pl_authentication_begin(pl_link *link) {
    if (!link->net->config.listens) send_proof(link, PL_JOINER, link->net->config.version);
}

void pl_authentication_receive(pl_link *link, const pl_link_frame *frame) {
    if (link->net->config.listens) {
        check_joiner(link, frame);
    } else {
        check_listener(link, frame);
    }
}
