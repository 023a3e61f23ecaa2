/* hosts.h: the hosts of a node, as its first sees them. Each group of ranks gets new links, so that nothing
 * of an earlier one can arrive late.
 *     pl_hosts *h = pl_hosts_open(&config, st);
 *     pl_hosts_gather(h, st);          // then open ranks on them
 *     pl_hosts_recall(h, &cause);      // before closing those, if others are to follow; then gather again
 *     pl_hosts_dismiss(h, &outcome);   // before closing the last
 *     pl_hosts_close(h); */
#pragma once

#include <stdatomic.h>

#include "coordinator/machine/gpu_map.h"
#include "coordinator/net/net.h"

typedef struct {
    char text[72];
} pl_host_name;

/* What a host brings. */
typedef struct {
    pl_host_name name;
    uint32_t seat; /* the number that it wants; 0 for any */
    size_t available_bytes;
    uint32_t gpu_count;
    pl_device_info gpus[PL_MAX_RANKS];
    pl_gpu_location places[PL_MAX_RANKS];
} pl_offer;

typedef struct {
    pl_net_config net;
    const char *address; /* may be NULL */
    uint16_t port;
    uint32_t count, join_seconds;
    const pl_host_name *expected; /* [count], or NULL; for saying who is missing */
    void (*on_leave)(void);       /* a host has been told to stop; on whichever thread runs the ranks */
    const atomic_bool *unwanted;  /* optional; once it is set, a gathering fails within a second */
} pl_hosts_config;

typedef struct {
    pl_link *link;
    pl_host_name name;
    bool known; /* once a gathering has ended, only the same hardware may take the seat */
    pl_offer offer;
} pl_seat;

typedef struct {
    pl_hosts_config config;
    pl_net *net;
    bool one_is_leaving; /* it has been told to stop, so it will not come back after a failure */
    pl_seat seats[];     /* the first is this host's, and stays empty */
} pl_hosts;

const char *pl_hosts_version(void);
pl_host_name pl_host_own_name(void);
size_t pl_hosts_bytes(uint32_t count);

pl_hosts *pl_hosts_open(const pl_hosts_config *config, pl_status *st); /* and listens */
bool pl_hosts_gather(pl_hosts *h, pl_status *st);

/* These three take NULL. */
void pl_hosts_recall(pl_hosts *h, const pl_status *cause);
void pl_hosts_dismiss(pl_hosts *h, const pl_status *outcome); /* they exit, and fail if it is a failure */
void pl_hosts_close(pl_hosts *h);

/* "host 2 (gpu-b)" */
typedef struct {
    char text[96];
} pl_host_title;
pl_host_title pl_hosts_title(const pl_hosts *h, uint32_t seat);
