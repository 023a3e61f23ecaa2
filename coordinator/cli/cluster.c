#include "coordinator/cli/cluster.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"

enum { USUAL_PORT = 29501, FIRST_JOB_PORT = 20000, JOB_PORTS = 9000 };

/* Of the numbers in "[01-03,07]", which starts at `text`: how many there are, and the one at `index`. */
static size_t read_ranges(const char *text, size_t index, char *number, size_t size) {
    size_t count = 0;
    for (char *end = NULL; isdigit((unsigned char)text[1]); text = end) {
        size_t first = strtoul(text + 1, &end, 10), last = first;
        int digits = (int)(end - text - 1);
        if (*end == '-') last = strtoul(end + 1, &end, 10);
        if (last < first) return 0;
        if (index >= count && index - count <= last - first)
            snprintf(number, size, "%0*zu", PL_MIN(digits, 20), first + (index - count));
        count = pl_add(count, pl_add(last - first, 1));
        if (*end != ',') return *end == ']' ? count : 0;
    }
    return 0;
}

/* The names that an item stands for from `text` on; 0 if it is malformed. */
static size_t count_names(const char *text, const char **end) {
    size_t count = 1;
    for (; count > 0 && *text && *text != ','; text++) {
        if (*text != '[') continue;
        count = pl_mul(count, read_ranges(text, SIZE_MAX, NULL, 0));
        if (count > 0) text = strchr(text, ']');
    }
    *end = text;
    return count;
}

bool pl_hostlist_name(const char *list, uint32_t index, char *name, size_t size) {
    const char *end = NULL;
    size_t left = index;
    for (size_t count = count_names(list, &end); left >= count; count = count_names(list, &end)) {
        if (count == 0 || *end == '\0') return false;
        left -= count;
        list = end + 1;
    }
    size_t length = 0;
    for (const char *at = list; at < end && length < size; at++) {
        char piece[24] = {*at};
        if (*at == '[') {
            size_t later = count_names(strchr(at, ']'), &end);
            if (later == 0) return false;
            read_ranges(at, left / later, piece, sizeof piece);
            left %= later;
            at = strchr(at, ']');
        }
        length += (size_t)snprintf(name + length, size - length, "%s", piece);
    }
    return length > 0 && length < size;
}

static uint32_t slurm_number(const char *name) {
    const char *text = getenv(name);
    return text ? (uint32_t)PL_MIN(strtoul(text, NULL, 10), UINT32_MAX) : 0;
}

/* Only srun sets the variables of a step, so a batch script's own commands are left alone. */
static bool read_slurm(const pl_options *o, pl_cluster *c, pl_status *st) {
    uint32_t tasks = slurm_number("SLURM_STEP_NUM_TASKS");
    const char *list = getenv("SLURM_STEP_NODELIST");
    if (tasks < 2 || !list || o->gpus || (o->hosts && o->hosts != tasks)) return true;
    if (tasks > PL_MAX_RANKS)
        return pl_fail(st, PL_INVALID,
                       "srun started %u tasks, and a node has at most %d hosts; start one task on each",
                       tasks, PL_MAX_RANKS);
    if (!o->master_address && !pl_hostlist_name(list, 0, c->address, sizeof c->address))
        return pl_fail(st, PL_INVALID, "SLURM_STEP_NODELIST is '%s', which names no host; give --master-addr",
                       list);
    c->hosts = tasks;
    c->seat = slurm_number("SLURM_PROCID");
    /* Jobs and their steps may share a host. */
    c->port = (uint16_t)(FIRST_JOB_PORT +
                         (slurm_number("SLURM_JOB_ID") * 7ULL + slurm_number("SLURM_STEP_ID")) % JOB_PORTS);
    for (uint32_t h = 0; h < tasks && tasks == slurm_number("SLURM_STEP_NUM_NODES"); h++)
        pl_hostlist_name(list, h, c->names[h].text, sizeof c->names[h].text);
    return true;
}

/* HOST, HOST:PORT, a bare IPv6 address, or one in brackets with or without a port. */
static bool read_address(const char *text, pl_cluster *c, pl_status *st) {
    const char *host = text + (*text == '['), *colon = strrchr(text, ':');
    bool has_port = colon && (host > text ? colon[-1] == ']' : colon == strchr(text, ':'));
    size_t length = has_port ? (size_t)(colon - host) : strlen(host);
    if (host > text && length > 0 && host[length - 1] == ']') length--;
    char *end = NULL;
    unsigned long port = has_port ? strtoul(colon + 1, &end, 10) : c->port;
    if (length == 0 || length >= sizeof c->address || strpbrk(text, " /") || port > UINT16_MAX ||
        (has_port && (!isdigit((unsigned char)colon[1]) || *end)))
        return pl_fail(st, PL_INVALID, "'%s' is not an address; write the first host's as in gpu-a:%d", text,
                       USUAL_PORT);
    snprintf(c->address, sizeof c->address, "%.*s", (int)length, host);
    c->port = (uint16_t)port;
    return true;
}

static bool check(const pl_options *o, const pl_cluster *c, pl_status *st) {
    if (c->hosts > 0 && c->seat >= c->hosts)
        return pl_fail(st, PL_INVALID, "--node-rank %u needs more hosts than --nnodes %u; they count from 0",
                       c->seat, c->hosts);
    if (c->hosts == 0 && o->node_rank.given && c->seat == 0)
        return pl_fail(st, PL_INVALID,
                       "--node-rank 0 is the host that runs `plimsoll serve`; give 1 or more");
    if (o->headless && c->seat == 0)
        return pl_fail(st, PL_INVALID,
                       "--headless is for the hosts that join; add --node-rank, or leave it out");
    if (c->joins && (!*c->address || c->port == 0))
        return pl_fail(st, PL_INVALID, "the first host's address is missing; %s",
                       c->hosts ? "give --master-addr, and a --master-port other than 0"
                                : "write it as in `plimsoll join gpu-a:29501`");
    if (c->hosts > 1 && o->device_ids.count)
        return pl_fail(st, PL_INVALID,
                       "--device-ids is for one host; choose each host's GPUs with CUDA_VISIBLE_DEVICES");
    return true;
}

bool pl_cluster_read(const pl_options *o, pl_cluster *c, pl_status *st) {
    *c = (pl_cluster){.hosts = o->command == PL_JOIN_COMMAND ? 0 : PL_MAX(o->hosts, 1U), .port = USUAL_PORT};
    if ((o->command == PL_SERVE_COMMAND || o->command == PL_PLAN_COMMAND) && !read_slurm(o, c, st))
        return false;
    if (o->node_rank.given) c->seat = (uint32_t)o->node_rank.value;
    if (o->master_port.given) c->port = (uint16_t)o->master_port.value;
    c->joins = o->command == PL_JOIN_COMMAND || (c->seat > 0 && !o->gpus);
    return (!o->master_address || read_address(o->master_address, c, st)) && check(o, c, st);
}

pl_net_config pl_cluster_net_config(const pl_options *o, const pl_cluster *c) {
    return (pl_net_config){.secret = o->join_secret,
                           .secret_file = o->join_secret_file,
                           .certificate_file = o->join_certificate_file,
                           .private_key_file = o->join_private_key_file,
                           .authorities_file = o->join_authorities_file,
                           .version = pl_hosts_version(),
                           .silence_seconds = o->host_timeout_seconds,
                           .hosts = c->hosts,
                           .listens = !c->joins};
}
