/* cluster.h: this process's place among the hosts of a node, from its options and from Slurm's variables. */
#pragma once

#include "coordinator/cluster/hosts.h"
#include "coordinator/options/options.h"

typedef struct {
    uint32_t hosts; /* 1 on a node of one host; 0 for `join`, which is not told */
    bool joins;
    uint32_t seat;     /* of one that joins; 0 for any */
    char address[256]; /* the first host's; it may itself leave this empty */
    uint16_t port;
    pl_host_name names[PL_MAX_RANKS]; /* as far as Slurm tells them */
} pl_cluster;

bool pl_cluster_read(const pl_options *o, pl_cluster *c, pl_status *st);
pl_net_config pl_cluster_net_config(const pl_options *o, const pl_cluster *c);

/* The name at `index` in one of Slurm's lists, such as "gpu[01-03,07],big". False if it has no such. */
bool pl_hostlist_name(const char *list, uint32_t index, char *name, size_t size);
