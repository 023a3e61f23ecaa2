/* command_doctor.c: maps the machine, and starts ranks as `serve` would, for a small made-up model. Each
 * checks all of its kernels, and then together they test their collectives. */
#include <stdio.h>

#include "common/model/family.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/configure.h"
#include "coordinator/cli/doctor.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/node/planning.h"

static void make_up_model(pl_config *c) {
    c->family = &pl_families[0];
    c->stored_dtype = PL_F16;
    pl_hparams *h = &c->hparams;
    *h = c->family->defaults;
    h->layers = 1;
    h->hidden = h->mlp_width = h->vocab = 128;
    h->heads = h->kv_heads = 4;
    h->head_size = 32;
    h->max_positions = 64;
    pl_model_build(h, &c->model);
}

static bool place_ranks(pl_node *n, pl_status *st) {
    pl_config model = {0};
    make_up_model(&model);
    return pl_node_plan_without_files(n, &model, st);
}

static json_t *describe_rank(const pl_node *n, uint32_t rank) {
    const pl_device_info *d = &pl_leader_plan(n->leader)->ranks[rank].device;
    int checks = (int)pl_leader_checks_passed(n->leader, rank);
    if (n->hardware.device == PL_CPU)
        return json_pack("{ss si si}", "device_name", d->name, "threads", (int)n->plan.ranks[rank].threads,
                         "checks_passed", checks);
    return json_pack("{ss si si sI si}", "device_name", d->name, "device_id",
                     (int)n->planner.devices.ordinals[rank], "capability", (int)d->capability, "total_bytes",
                     pl_json_size(d->total_bytes), "checks_passed", checks);
}

static bool print_as_json(const pl_node *n, json_t *concerns, pl_status *st) {
    json_t *ranks = json_array();
    for (uint32_t r = 0; r < n->plan.settings.ranks; r++) pl_json_append(&ranks, describe_rank(n, r));
    json_t *report = json_pack("{ss so sO}", "device", n->hardware.device == PL_CPU ? "cpu" : "cuda", "ranks",
                               ranks, "concerns", concerns);
    if (pl_hardware_describe(&n->hardware, report)) return pl_print_json(report, st);
    json_decref(report);
    return pl_fail_memory(st);
}

static void print_concerns(const json_t *concerns) {
    for (size_t i = 0; i < json_array_size(concerns); i++) {
        const json_t *concern = json_array_get(concerns, i);
        printf("concern: %s\n  remedy: %s\n", json_string_value(json_object_get(concern, "problem")),
               json_string_value(json_object_get(concern, "remedy")));
    }
    puts(json_array_size(concerns) ? "" : "concerns: none\n");
}

static void print_as_text(const pl_node *n) {
    uint32_t ranks = n->plan.settings.ranks;
    for (uint32_t r = 0; r < ranks; r++) {
        const pl_device_info *d = &pl_leader_plan(n->leader)->ranks[r].device;
        if (n->hardware.device == PL_CPU) {
            printf("rank %u: CPU, %s, %u thread%s", r, d->name, n->plan.ranks[r].threads,
                   n->plan.ranks[r].threads == 1 ? "" : "s");
        } else {
            printf("rank %u: GPU %u, %s, %s, compute capability %u.%u", r, n->planner.devices.ordinals[r],
                   d->name, pl_size_text(d->total_bytes).text, d->capability / 10, d->capability % 10);
        }
        printf("\n  kernels: all %u checks against their references passed\n",
               pl_leader_checks_passed(n->leader, r));
    }
    puts(ranks > 1 ? "collectives: passed" : "collectives: none to test, with one rank");
}

bool pl_command_doctor(const pl_options *o, pl_status *st) {
    pl_node *n = pl_create_configured_node(o, st);
    if (!n || !place_ranks(n, st)) return pl_node_destroy(n, st);
    json_t *concerns = pl_find_concerns(&n->planner);
    if (!concerns) {
        pl_fail_memory(st);
    } else if (o->json) {
        if (pl_node_open_ranks(n, &n->plan, st)) print_as_json(n, concerns, st);
    } else {
        /* These come first, since they may be why the checks fail. */
        pl_hardware_print(&n->hardware);
        print_concerns(concerns);
        fflush(stdout);
        if (pl_node_open_ranks(n, &n->plan, st)) print_as_text(n);
    }
    json_decref(concerns);
    return pl_node_destroy(n, st);
}
