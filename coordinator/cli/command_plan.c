/* command_plan.c: `plimsoll plan`, which checks a `serve` command line and prints its memory plan. */
#include <stdio.h>

#include "coordinator/cli/commands.h"
#include "coordinator/cli/configure.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/node/planning.h"
#include "coordinator/plan/plan_json.h"
#include "coordinator/plan/plan_text.h"

static bool print_text(const pl_node *n, pl_status *st) {
    pl_buffer text = {0};
    pl_plan_write_text(&n->planner, &n->plan, &text);
    bool written = !text.failed || pl_fail_memory(st);
    if (written) fputs(text.data, stdout);
    pl_buffer_free(&text);
    return written;
}

static bool print_json(const pl_node *n, pl_status *st) {
    pl_buffer json = {0};
    pl_plan_write_json(&n->planner, &n->plan, n->files.source.commit, &json);
    return pl_print_json(&json, st);
}

static void report(const pl_node *n, bool as_json, pl_status *st) {
    const pl_source *source = &n->files.source;
    if (source->origin == PL_LOCAL_MODEL && !n->files.index.arrays)
        pl_log(PL_INFO, "%s has no weights yet, so the plan is from its configuration", source->folder);
    bool printed = as_json ? print_json(n, st) : print_text(n, st);
    if (printed && !n->plan.fits) pl_plan_fail_no_fit(&n->planner, &n->plan, st);
}

bool pl_command_plan(const pl_options *o, pl_status *st) {
    pl_node *n = pl_create_configured_node(o, st);
    const pl_api_config api = pl_configure_api(o);
    if (n && pl_api_servers_check(&api, st) && pl_node_plan(n, PL_NEED_CONFIG, st)) report(n, o->json, st);
    return pl_node_destroy(n, st);
}
