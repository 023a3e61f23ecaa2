#include <stdio.h>

#include "coordinator/cli/commands.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/node/node.h"
#include "coordinator/node/serving.h"

static bool print_text(const pl_node *n, pl_status *st) {
    pl_buffer text = {0};
    pl_plan_write_text(&n->setup, &n->plan, &text);
    bool written = !text.failed || pl_fail_memory(st);
    if (written) fputs(text.data, stdout);
    pl_buffer_free(&text);
    return written;
}

static void report(const pl_node *n, pl_status *st) {
    if (n->source.origin == PL_LOCAL_MODEL && !n->index.arrays)
        pl_log(PL_INFO, "%s has no weights yet, so the plan is from its configuration", n->source.folder);
    bool printed =
        n->options->json ? pl_print_json(pl_plan_describe(&n->setup, &n->plan), st) : print_text(n, st);
    if (printed && !n->plan.fits) pl_plan_fail_no_fit(&n->setup, &n->plan, st);
}

bool pl_command_plan(const pl_options *o, pl_status *st) {
    pl_node *n = pl_node_create(o, st);
    if (n && pl_serving_check(o, st) && pl_node_plan(n, PL_NEED_CONFIG, st)) report(n, st);
    return pl_node_destroy(n, st);
}
