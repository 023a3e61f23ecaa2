/* membership.c: combines Slurm's variables with the flags, and checks that they describe a node. */
#include "coordinator/machine/membership.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "common/step/batch.h"
#include "coordinator/machine/slurm.h"

/* The range from which a Slurm job's port is derived. */
enum { FIRST_JOB_PORT = 20000, JOB_PORT_COUNT = 9000 };

static bool follow_slurm(const pl_membership_config *config, pl_membership *m, pl_status *st) {
    pl_slurm_step step = pl_slurm_step_read();
    if (step.task_count < 2 || (config->hosts && config->hosts != step.task_count)) return true;
    if (step.task_count > PL_MAX_RANKS)
        return pl_fail(st, PL_INVALID,
                       "srun started %u tasks, and a node has at most %d hosts; start one task on each",
                       step.task_count, PL_MAX_RANKS);
    if (!config->address && !pl_slurm_host_name(step.host_list, 0, m->address, sizeof m->address))
        return pl_fail(st, PL_INVALID, "SLURM_STEP_NODELIST is '%s', which names no host; give --master-addr",
                       step.host_list);
    m->hosts = step.task_count;
    m->node_rank = step.task;
    /* Several jobs and steps may share a host, so each derives a port of its own. */
    m->port = (uint16_t)(FIRST_JOB_PORT + (step.job_id * 7ULL + step.step_id) % JOB_PORT_COUNT);
    if (step.task_count == step.host_count) m->slurm_host_list = step.host_list;
    return true;
}

/* Takes HOST, HOST:PORT, a bare IPv6 address, or one in brackets with or without a port. */
static bool read_address(const char *text, pl_membership *m, pl_status *st) {
    bool bracketed = *text == '[';
    const char *host = text + bracketed, *colon = strrchr(text, ':');
    bool has_port = colon && (bracketed ? colon[-1] == ']' : colon == strchr(text, ':'));
    size_t length = has_port ? (size_t)(colon - host) : strlen(host);
    if (bracketed && length > 0 && host[length - 1] == ']') length--;
    char *end = NULL;
    unsigned long port = has_port ? strtoul(colon + 1, &end, 10) : m->port;
    if (length == 0 || length >= sizeof m->address || strpbrk(text, " /") || port > UINT16_MAX ||
        (has_port && (!isdigit((unsigned char)colon[1]) || *end)))
        return pl_fail(st, PL_INVALID, "'%s' is not an address; write the first host's as in gpu-a:29501",
                       text);
    snprintf(m->address, sizeof m->address, "%.*s", (int)length, host);
    m->port = (uint16_t)port;
    return true;
}

static bool check_consistency(const pl_membership_config *config, const pl_membership *m, pl_status *st) {
    if (m->hosts > 0 && m->node_rank >= m->hosts)
        return pl_fail(st, PL_INVALID, "--node-rank %u needs more hosts than --nnodes %u; they count from 0",
                       m->node_rank, m->hosts);
    if (config->always_joins && config->has_node_rank && m->node_rank == 0)
        return pl_fail(st, PL_INVALID,
                       "--node-rank 0 is the host that runs `plimsoll serve`; give 1 or more");
    if (config->headless && m->node_rank == 0)
        return pl_fail(st, PL_INVALID,
                       "--headless is for the hosts that join; add --node-rank, or leave it out");
    if (m->joins && (!*m->address || m->port == 0))
        return pl_fail(st, PL_INVALID, "the first host's address is missing; %s",
                       config->always_joins ? "write it as in `plimsoll join gpu-a:29501`"
                                            : "give --master-addr, and a --master-port other than 0");
    if (m->hosts > 1 && config->has_device_ids)
        return pl_fail(st, PL_INVALID,
                       "--device-ids is for one host; choose each host's GPUs with CUDA_VISIBLE_DEVICES");
    return true;
}

bool pl_membership_resolve(const pl_membership_config *config, pl_membership *m, pl_status *st) {
    *m = (pl_membership){.hosts = config->always_joins ? 0 : PL_MAX(config->hosts, 1U), .port = config->port};
    if (config->follows_slurm && !follow_slurm(config, m, st)) return false;
    if (config->has_node_rank) m->node_rank = config->node_rank;
    if (config->has_port) m->port = config->port;
    m->joins = config->always_joins || (m->node_rank > 0 && !config->never_joins);
    return (!config->address || read_address(config->address, m, st)) && check_consistency(config, m, st);
}
