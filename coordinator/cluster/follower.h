/* relay.h: a further host's part in a node. It runs the ranks of this host as the first one orders, so that a
 * worker only ever knows local rings. Only the main thread calls it. */
#pragma once

#include "coordinator/cluster/hosts.h"

typedef struct {
    const char *worker_dir;
    const char *model; /* a copy of the checkpoint to prefer to the first host's path, or NULL */
    pl_offer *offer;   /* gains the seat that it is given, so that it asks for the same again */
    void (*on_ready)(void);
    bool (*wants_to_leave)(void);
} pl_follower_config;

/* Offers this host on a link that was just dialled. False if it ends, or the deadline passes, without a
 * seat. */
bool pl_follower_take_seat(const pl_follower_config *config, pl_net *net, pl_link *link, int64_t deadline_ns);

/* Returns once the link has ended, and leaves no process behind. A failure here goes to the first host, which
 * decides what follows. */
void pl_follower_run(const pl_follower_config *config, pl_net *net, pl_link *link);
