/* follower.h: the part that every host but the first plays in a node. It runs this host's ranks as the leader
 * commands, and copies steps from the link into their ring, so a worker only ever knows local rings.
 *     pl_link *link = pl_net_dial(net, address, port, st);
 *     if (pl_follower_join(&config, net, link, deadline_ns)) pl_follower_run(&config, net, link);
 * Only the main thread calls these. */
#pragma once

#include "coordinator/cluster/offer.h"
#include "coordinator/net/net.h"
#include "coordinator/ranks/suspects.h"

typedef struct {
    const char *worker_dir;
    const char *model; /* a copy of the checkpoint to prefer to the leader's path, or NULL */
    pl_offer *offer;   /* gets the node_rank that is given, so that the next offer asks for it again */
    pl_boards *boards; /* the same each time that this host joins */
    void (*on_ready)(void);
    bool (*wants_to_leave)(void); /* asked at least once a second, except during a load */
} pl_follower_config;

/* Offers this host on a link that was just dialled. Returns false if the link ends, or the deadline passes,
 * before the leader admits it. */
bool pl_follower_join(const pl_follower_config *config, pl_net *net, pl_link *link, int64_t deadline_ns);

/* Returns once the link has ended, and leaves no process behind. A failure on this host is sent to the
 * leader, which decides what follows. */
void pl_follower_run(const pl_follower_config *config, pl_net *net, pl_link *link);
