/* command_serve.c: `plimsoll serve`, on the host that leads a node. */
#include "coordinator/cli/commands.h"
#include "coordinator/cli/configure.h"
#include "coordinator/cli/demo.h"

bool pl_command_serve(const pl_options *o, pl_status *st) {
    pl_serve_config config;
    if (!pl_configure_serve(o, &config, st)) return false;
    if (o->demo) config.on_first_ready = pl_demonstrate;
    return pl_serve(&config, st);
}
