/* net.h: links between the hosts of one node. A link is a gRPC stream whose ends have proved to each other
 * that they hold the secret. A thread keeps the links alive and notices silence, so no call here waits for
 * the network.
 *     pl_net *net = pl_net_open(&config, st);
 *     pl_link *link = pl_net_dial(net, host, port, st);   // or pl_net_listen, and pl_net_take_arrival
 *     pl_link_send(link, kind, &message, sizeof message);
 *     pl_net_wait(net, deadline_ns);
 *     for (pl_parcel p; pl_link_peek(link, &p); pl_link_pop(link)) use(p);
 *     pl_link_close(link, PL_LINK_DISMISSED, &why);
 * One thread at a time uses a link. */
#pragma once

#include <net/if.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/status.h"

/* The most that a net holds, apart from the parcels that it sends. */
#define PL_NET_BYTES ((size_t)48 << 20)

typedef struct pl_net pl_net;
typedef struct pl_link pl_link;

typedef struct {
    const char *secret, *secret_file;
    const char *certificate_file, *private_key_file, *authorities_file; /* PEM; all NULL without TLS */
    const char *version;                                                /* both ends must give the same */
    uint32_t silence_seconds;
    bool listens;
} pl_net_config;

pl_net *pl_net_open(const pl_net_config *config, pl_status *st);
void pl_net_close(pl_net *net); /* once every link has been closed; NULL is fine */

/* On `host` if that is a numeric address of this machine, and otherwise on all. A port of 0 takes any. */
bool pl_net_listen(pl_net *net, const char *host, uint16_t *port, pl_status *st);
pl_link *pl_net_take_arrival(pl_net *net);  /* an open link, or NULL */
pl_status pl_net_last_refusal(pl_net *net); /* of a caller without the secret, or of another version */
pl_link *pl_net_dial(pl_net *net, const char *host, uint16_t port, pl_status *st);

/* Readable when a link has arrived, opened, ended or gained a parcel. */
int pl_net_fd(const pl_net *net);
void pl_net_wait(pl_net *net, int64_t deadline_ns); /* until it is, for a second at most; quietens it */

typedef enum {
    PL_LINK_OPENING,
    PL_LINK_OPEN,
    PL_LINK_LOST,      /* it broke, or fell silent */
    PL_LINK_RECALLED,  /* the listening end wants this host to join again */
    PL_LINK_DISMISSED, /* for good, with or without an error */
} pl_link_state;

pl_link_state pl_link_state_of(pl_link *link, pl_status *why); /* overwrites `why` */
bool pl_link_find_interface(pl_link *link, char name[IF_NAMESIZE]);

typedef struct {
    uint32_t kind; /* not 0 */
    const void *data;
    size_t bytes;
} pl_parcel;

/* Copies the data. A link that has ended drops it, and one that cannot queue it ends. */
void pl_link_send(pl_link *link, uint32_t kind, const void *data, size_t bytes);
bool pl_link_peek(pl_link *link, pl_parcel *oldest); /* valid until it is popped */
void pl_link_pop(pl_link *link);
bool pl_parcel_read(const pl_parcel *parcel, void *to, size_t bytes); /* false if it has another size */

/* Gives the link up. On the listening end, the other learns `state`, which is one of the last two, and
 * `why`. */
void pl_link_close(pl_link *link, pl_link_state state, const pl_status *why);
