/* command_join.c: `plimsoll join`, and `serve` and `plan` on a host that does not lead its node. */
#include "coordinator/cli/commands.h"
#include "coordinator/cli/configure.h"
#include "coordinator/util/small_file.h"

bool pl_command_join(const pl_options *o, pl_status *st) {
    /* `serve` has the leader's command line, whose model need not be on this host. */
    if (o->command == PL_JOIN_COMMAND && o->model && !pl_file_exists(o->model))
        return pl_fail(st, PL_INVALID,
                       "--model %s is not on this host; leave it out to get the weights over NCCL", o->model);
    pl_join_config config;
    return pl_configure_join(o, &config, st) && pl_join(&config, st);
}
