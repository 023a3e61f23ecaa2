/* command_join.c: lends this host's GPUs to a node, and comes back to it after each failure. */
#include <stdlib.h>
#include <time.h>

#include "common/base/wait.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cluster/relay.h"
#include "coordinator/net/address.h"
#include "coordinator/node/notify.h"
#include "coordinator/node/signals.h"
#include "coordinator/plan/machine.h"
#include "coordinator/util/small_file.h"

#define REDIAL_NS (250 * PL_MILLISECOND_NS)
#define REMINDER_NS (30 * PL_SECOND_NS)

typedef struct {
    const pl_options *options;
    pl_cluster cluster;
    pl_machine machine;
    pl_offer offer;
    pl_net *net;
} joiner;

static bool make_offer(joiner *j, pl_status *st) {
    const pl_options *o = j->options;
    if (o->command == PL_JOIN_COMMAND && o->model && !pl_file_exists(o->model))
        return pl_fail(st, PL_INVALID,
                       "--model %s is not on this host; leave it out to get the weights over NCCL", o->model);
    if (!pl_machine_survey(o, &j->machine, st)) return false;
    j->offer = pl_machine_offer(&j->machine);
    j->offer.seat = j->cluster.seat;
    return true;
}

/* One link, from its dialling to its end. True if it got a seat. */
static bool attend(joiner *j, int64_t deadline_ns, pl_link_state *end, pl_status *why) {
    pl_relay_config config = {j->options->worker_dir, j->options->model, &j->offer, pl_signals_defer,
                              pl_signals_want_stop};
    *why = (pl_status){0};
    *end = PL_LINK_LOST;
    pl_link *link = pl_net_dial(j->net, j->cluster.address, j->cluster.port, why);
    if (!link) return false;
    bool seated = pl_relay_take_seat(&config, j->net, link, deadline_ns);
    if (seated) {
        pl_log(PL_INFO, "joined as host %u", j->offer.seat);
        pl_notify("READY=1");
        pl_relay_run(&config, j->net, link);
    }
    *end = pl_link_state_of(link, why);
    if (*end == PL_LINK_OPEN) pl_fail(why, PL_UNAVAILABLE, "the node has no place for this host");
    if (*end == PL_LINK_OPENING) pl_fail(why, PL_UNAVAILABLE, "nothing answers");
    pl_link_close(link, PL_LINK_DISMISSED, why);
    return seated;
}

static bool keep_joining(joiner *j, pl_status *st) {
    pl_address_string address = pl_address_text(j->cluster.address, j->cluster.port);
    int64_t patience_ns = j->options->join_seconds * PL_SECOND_NS;
    pl_status obstacle = {0};
    for (int64_t deadline_ns = pl_now_ns() + patience_ns, reminder_ns = 0; pl_now_ns() < deadline_ns;) {
        pl_link_state end;
        pl_status why;
        bool seated = attend(j, deadline_ns, &end, &why);
        if (end == PL_LINK_DISMISSED)
            return why.code == PL_OK || pl_fail(st, why.code, "the node at %s %s: %s", address.text,
                                                seated ? "has failed" : "refuses this host", why.text);
        if (!pl_signals_resume()) return true;
        if (end != PL_LINK_OPENING || obstacle.code == PL_OK) obstacle = why;
        if (seated) {
            if (why.code != PL_OK)
                pl_log(PL_WARNING, "joining again, since the %s: %s",
                       end == PL_LINK_LOST ? "first host is lost" : "node is restarting", why.text);
            deadline_ns = pl_now_ns() + patience_ns;
            continue;
        }
        if (pl_now_ns() >= reminder_ns) {
            pl_log(PL_INFO, "waiting for the first host at %s: %s", address.text, why.text);
            reminder_ns = pl_now_ns() + REMINDER_NS;
        }
        nanosleep(&(struct timespec){.tv_nsec = REDIAL_NS}, NULL);
    }
    return pl_fail(st, PL_IO,
                   "could not join host 0 at %s within %u s (%s); check that it runs with --nnodes, and that "
                   "no firewall blocks the port, or raise --join-timeout",
                   address.text, j->options->join_seconds, obstacle.text);
}

bool pl_command_join(const pl_options *o, pl_status *st) {
    joiner *j = calloc(1, sizeof *j);
    if (!j) return pl_fail_memory(st);
    j->options = o;
    if (pl_cluster_read(o, &j->cluster, st) && make_offer(j, st)) {
        pl_net_config config = pl_cluster_net_config(o, &j->cluster);
        j->net = pl_net_open(&config, st);
    }
    bool ended_well = j->net && keep_joining(j, st);
    pl_net_close(j->net);
    free(j);
    return ended_well;
}
