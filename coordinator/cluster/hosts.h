/* hosts.h: which hosts belong to a node, as its leader sees them. Hosts are numbered as --node-rank numbers
 * them, and the leader is 0. Gathering waits until a follower has joined under each number from 1. Whenever
 * the ranks are started again the followers join on new links, so that no earlier message can arrive late.
 *
 *     pl_hosts *h = pl_hosts_open(&config, st);
 *     pl_hosts_gather(h, st);          // then pl_leader_open
 *     pl_hosts_recall(h, &cause);      // before pl_leader_close, if the hosts will be gathered again
 *     pl_hosts_dismiss(h, &outcome);   // before the last pl_leader_close
 *     pl_hosts_close(h); */
#pragma once

#include <stdatomic.h>

#include "coordinator/cluster/offer.h"
#include "coordinator/net/net.h"

typedef struct {
    pl_net_config net;
    const char *address; /* to listen on; may be NULL */
    uint16_t port;
    uint32_t count; /* of hosts, the leader included */
    uint32_t join_seconds;
    const pl_host_name *expected; /* [count], or NULL; only for saying which hosts are missing */
    void (*on_leave)(void); /* a follower has been told to stop; called on whichever thread runs the ranks */
    const atomic_bool *cancelled; /* optional; once it is set, pl_hosts_gather fails within a second */
} pl_hosts_config;

/* The follower that has, or last had, one of the numbers. */
typedef struct {
    pl_link *link; /* NULL while the number is vacant */
    pl_host_name name;
    pl_offer offer;
    bool is_planned; /* a gathering has ended, so only a host with the same GPUs may take its place */
} pl_member;

typedef struct {
    pl_hosts_config config;
    pl_net *net;
    bool one_is_leaving; /* a follower has been told to stop, so it will not come back after a failure */
    pl_member members[]; /* by host; the first stands for the leader, and stays empty */
} pl_hosts;

/* For pl_net_config. It differs between builds whose messages have different layouts. */
const char *pl_hosts_version(void);
size_t pl_hosts_bytes(uint32_t count); /* for the plan */

pl_hosts *pl_hosts_open(const pl_hosts_config *config, pl_status *st); /* it starts to listen */
bool pl_hosts_gather(pl_hosts *hosts, pl_status *st);
void pl_hosts_note_leaving(pl_hosts *hosts, uint32_t host);

/* These three accept NULL. A follower that is recalled ends its workers and joins again. One that is
 * dismissed exits, with an error if `outcome` is a failure. */
void pl_hosts_recall(pl_hosts *hosts, const pl_status *cause);
void pl_hosts_dismiss(pl_hosts *hosts, const pl_status *outcome);
void pl_hosts_close(pl_hosts *hosts);

/* How messages name a host, as in "host 2 (gpu-b)". */
typedef struct {
    char text[96];
} pl_host_title;

pl_host_title pl_hosts_title(const pl_hosts *hosts, uint32_t host);
