/* command_doctor.c: starts ranks as `serve` would, for a small made-up model. Each checks all of its kernels,
 * and then together they test their collectives. */
#include <stdio.h>

#include "common/model/family.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/node.h"
#include "coordinator/cli/terminal.h"

static void make_up_model(pl_config *c) {
    c->family = &pl_families[0];
    c->stored_dtype = PL_F16;
    pl_model *m = &c->model;
    *m = c->family->defaults;
    m->layers = 1;
    m->hidden = m->mlp_width = m->vocab = 128;
    m->heads = m->kv_heads = 4;
    m->head_size = 32;
    m->max_positions = 64;
}

static bool open_ranks(pl_node *n, pl_status *st) {
    make_up_model(&n->config);
    if (!pl_machine_survey(n->options, &n->machine, st) ||
        !pl_setup_make(&(pl_plan_inputs){n->options, &n->config, &n->machine}, &n->setup, st) ||
        !pl_fit(&n->setup.request, &n->plan, st))
        return false;
    n->setup.ranks.checks = PL_CHECK_EVERYTHING;
    n->ranks = pl_ranks_open(&n->setup.ranks, &n->plan, st);
    return n->ranks != NULL;
}

static json_t *describe_rank(const pl_node *n, uint32_t rank) {
    const pl_device_info *d = &pl_ranks_plan(n->ranks)->ranks[rank].device;
    int checks = (int)pl_ranks_checks_passed(n->ranks, rank);
    if (n->machine.device == PL_CPU)
        return json_pack("{ss si si}", "device_name", d->name, "threads", (int)n->plan.ranks[rank].threads,
                         "checks_passed", checks);
    return json_pack("{ss si si sI si}", "device_name", d->name, "device_id",
                     (int)n->setup.ranks.ordinals[rank], "capability", (int)d->capability, "total_bytes",
                     pl_json_size(d->total_bytes), "checks_passed", checks);
}

static bool print_as_json(const pl_node *n, pl_status *st) {
    json_t *ranks = json_array();
    for (uint32_t r = 0; r < n->plan.settings.ranks; r++) pl_json_append(&ranks, describe_rank(n, r));
    return pl_print_json(
        json_pack("{ss so}", "device", n->machine.device == PL_CPU ? "cpu" : "cuda", "ranks", ranks), st);
}

static void print_as_text(const pl_node *n) {
    uint32_t ranks = n->plan.settings.ranks;
    for (uint32_t r = 0; r < ranks; r++) {
        const pl_device_info *d = &pl_ranks_plan(n->ranks)->ranks[r].device;
        if (n->machine.device == PL_CPU) {
            printf("rank %u: CPU, %s, %u thread%s", r, d->name, n->plan.ranks[r].threads,
                   n->plan.ranks[r].threads == 1 ? "" : "s");
        } else {
            printf("rank %u: GPU %u, %s, %s, compute capability %u.%u", r, n->setup.ranks.ordinals[r],
                   d->name, pl_size_text(d->total_bytes).text, d->capability / 10, d->capability % 10);
        }
        printf("\n  kernels: all %u checks against their references passed\n",
               pl_ranks_checks_passed(n->ranks, r));
    }
    puts(ranks > 1 ? "collectives: passed" : "collectives: none to test, with one rank");
}

bool pl_command_doctor(const pl_options *o, pl_status *st) {
    pl_node *n = pl_node_create(o, st);
    if (n && open_ranks(n, st)) {
        if (o->json) {
            print_as_json(n, st);
        } else {
            print_as_text(n);
        }
    }
    return pl_node_destroy(n, st);
}
