/* net.h: links between the hosts of one node. A link is an encrypted stream whose ends have proved to each
 * other that they hold the secret. A thread keeps the links alive and notices silence, so no call here waits
 * for the network, except to look up a name. One thread at a time uses a link.
 *
 *     pl_net *net = pl_net_open(&config, st);
 *     pl_link *link = pl_net_dial(net, host, port, st);   // or pl_net_listen, and pl_net_accept
 *     pl_link_send(link, kind, &message, sizeof message);
 *     pl_net_wait(net, deadline_ns);
 *     for (pl_link_message p; pl_link_peek(link, &p); pl_link_pop(link)) use(p);
 *     pl_link_close(link, PL_LINK_DISMISSED, &why); */
#pragma once

#include <net/if.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/size.h"
#include "common/base/status.h"

typedef struct pl_net pl_net;
typedef struct pl_link pl_link;

typedef struct {
    const char *secret, *secret_file;
    /* In PEM. They are optional, since the secret alone is enough. */
    const char *certificate_file, *private_key_file, *authorities_file;
    const char *version;      /* both ends must give the same */
    uint32_t silence_seconds; /* before a link is lost; also the time that a new one has to authenticate */
    uint32_t hosts;           /* of the node, if this end listens */
    bool listens;
} pl_net_config;

/* For the plan: the most that a net holds, whoever connects to it. Steps that are being sent come on top. */
size_t pl_net_host_bytes(uint32_t hosts, bool listens);

pl_net *pl_net_open(const pl_net_config *config, pl_status *st);
void pl_net_close(pl_net *net); /* once every link has been closed; NULL is fine */

/* Listens on the addresses of `host` alone. It listens on every address if this machine has none of those, as
 * behind a NAT, or if `host` is the machine's own name and means only loopback here. A port of 0 takes
 * any. */
bool pl_net_listen(pl_net *net, const char *host, uint16_t *port, pl_status *st);
pl_link *pl_net_accept(pl_net *net);        /* an open link that has no owner yet, or NULL */
pl_status pl_net_last_refusal(pl_net *net); /* of a joiner with another secret or version */
pl_link *pl_net_dial(pl_net *net, const char *host, uint16_t port, pl_status *st);

/* The descriptor is readable when a link has arrived, opened, ended or received a message. */
int pl_net_fd(const pl_net *net);
/* Waits until it is readable, for a second at most, and then resets it. */
void pl_net_wait(pl_net *net, int64_t deadline_ns);

typedef enum {
    PL_LINK_OPENING,
    PL_LINK_OPEN,
    PL_LINK_LOST,      /* it broke, or fell silent */
    PL_LINK_RECALLED,  /* the listening end wants this host to join again */
    PL_LINK_DISMISSED, /* the listening end is done with this host, with or without an error */
} pl_link_state;

static inline bool pl_link_state_is_final(pl_link_state state) {
    return state != PL_LINK_OPENING && state != PL_LINK_OPEN;
}

pl_link_state pl_link_state_of(pl_link *link, pl_status *why); /* overwrites `why` */
/* Finds the local network interface that reaches the other end. */
bool pl_link_find_interface(pl_link *link, char name[IF_NAMESIZE]);

typedef struct {
    uint32_t kind; /* the owner's choice, but neither 0 nor UINT32_MAX */
    const void *data;
    size_t bytes;
} pl_link_message;

/* Copies the data. The link must have opened. If it has ended the message is dropped, and if it cannot queue
 * the message it ends. */
void pl_link_send(pl_link *link, uint32_t kind, const void *data, size_t bytes);
bool pl_link_peek(pl_link *link, pl_link_message *oldest); /* valid until it is popped */
void pl_link_pop(pl_link *link);
/* Copies a message that has exactly `bytes` bytes, and returns false for any other. */
bool pl_link_message_read(const pl_link_message *message, void *to, size_t bytes);

/* Gives the link up. If this is the listening end, the joiner learns `state` and `why`. The state must be
 * PL_LINK_RECALLED or PL_LINK_DISMISSED. */
void pl_link_close(pl_link *link, pl_link_state state, const pl_status *why);
