/* join.c: dials the leader until it answers, and again whenever the link ends. */
#include "coordinator/node/join.h"

#include <stdlib.h>
#include <time.h>

#include "common/base/log.h"
#include "common/base/wait.h"
#include "coordinator/cluster/follower.h"
#include "coordinator/net/address.h"
#include "coordinator/node/signals.h"
#include "coordinator/node/systemd.h"

#define REDIAL_NS (250 * PL_MILLISECOND_NS)
#define REMINDER_NS (30 * PL_SECOND_NS)

typedef struct {
    const pl_join_config *config;
    pl_hardware hardware;
    pl_offer offer;
    pl_net *net;
    pl_boards boards;
} follower;

/* How one link to the leader went. */
typedef struct {
    bool joined;
    pl_link_state end;
    pl_status why;
} attempt;

/* Dials the leader, and runs this host's ranks until the link ends. */
static attempt join_once(follower *f, int64_t deadline_ns) {
    const pl_membership *m = &f->config->membership;
    const pl_follower_config config = {.worker_dir = f->config->hardware.worker_dir,
                                       .model = f->config->model,
                                       .offer = &f->offer,
                                       .boards = &f->boards,
                                       .on_ready = pl_signals_defer,
                                       .wants_to_leave = pl_signals_want_stop};
    attempt a = {.end = PL_LINK_LOST};
    pl_link *link = pl_net_dial(f->net, m->address, m->port, &a.why);
    if (!link) return a;
    a.joined = pl_follower_join(&config, f->net, link, deadline_ns);
    if (a.joined) {
        pl_log(PL_INFO, "joined as host %u", f->offer.node_rank);
        pl_systemd_notify("READY=1");
        pl_follower_run(&config, f->net, link);
    }
    a.end = pl_link_state_of(link, &a.why);
    if (a.end == PL_LINK_OPEN) pl_fail(&a.why, PL_UNAVAILABLE, "the node has no place for this host");
    if (a.end == PL_LINK_OPENING) pl_fail(&a.why, PL_UNAVAILABLE, "nothing answers");
    pl_link_close(link, PL_LINK_DISMISSED, &a.why);
    return a;
}

static bool keep_joining(follower *f, pl_status *st) {
    pl_address_string address = pl_address_text(f->config->membership.address, f->config->membership.port);
    int64_t timeout_ns = f->config->join_seconds * PL_SECOND_NS;
    pl_status last_failure = {0};
    for (int64_t deadline_ns = pl_now_ns() + timeout_ns, reminder_ns = 0; pl_now_ns() < deadline_ns;) {
        attempt a = join_once(f, deadline_ns);
        if (a.end == PL_LINK_DISMISSED)
            return a.why.code == PL_OK || pl_fail(st, a.why.code, "the node at %s %s: %s", address.text,
                                                  a.joined ? "has failed" : "refuses this host", a.why.text);
        if (!pl_signals_resume()) return true;
        /* An attempt that the deadline cut short says less than the one before it. */
        if (a.end != PL_LINK_OPENING || last_failure.code == PL_OK) last_failure = a.why;
        if (a.joined) {
            if (a.why.code != PL_OK)
                pl_log(PL_WARNING, "joining again, since the %s: %s",
                       a.end == PL_LINK_LOST ? "first host is lost" : "node is restarting", a.why.text);
            deadline_ns = pl_now_ns() + timeout_ns;
            continue;
        }
        if (pl_now_ns() >= reminder_ns) {
            pl_log(PL_INFO, "waiting for the first host at %s: %s", address.text, a.why.text);
            reminder_ns = pl_now_ns() + REMINDER_NS;
        }
        nanosleep(&(struct timespec){.tv_nsec = REDIAL_NS}, NULL);
    }
    return pl_fail(st, PL_IO,
                   "could not join host 0 at %s within %u s (%s); check that it runs with --nnodes, and that "
                   "no firewall blocks the port, or raise --join-timeout",
                   address.text, f->config->join_seconds, last_failure.text);
}

bool pl_join(const pl_join_config *config, pl_status *st) {
    follower *f = calloc(1, sizeof *f);
    if (!f) return pl_fail_memory(st);
    f->config = config;
    if (pl_hardware_survey(&config->hardware, &f->hardware, st)) {
        f->offer = pl_hardware_offer(&f->hardware);
        f->offer.node_rank = config->membership.node_rank;
        f->net = pl_net_open(&config->link, st);
    }
    bool ended_well = f->net && keep_joining(f, st);
    pl_net_close(f->net);
    pl_boards_free(&f->boards);
    free(f);
    return ended_well;
}
