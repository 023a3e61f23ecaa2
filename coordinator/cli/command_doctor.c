/* command_doctor.c: maps the machine, and starts ranks as `serve` would, for the model that is named or a
 * made-up one. Each checks all of its kernels, and together they test their collectives. GPUs then choose
 * among their candidates. No weight is read. */
#include <stdio.h>

#include "common/model/family.h"
#include "coordinator/cli/choice_table.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/configure.h"
#include "coordinator/cli/hardware_map.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/node/planning.h"
#include "coordinator/plan/concerns.h"

#define LARGE_MODEL_BYTES (7 * PL_GIB) /* ample for it, with a reserve and a step */

/* Times mean something only at a real size, so the large one is a quarter of Llama 3.1 8B: 8 of its layers,
 * and as much of its vocabulary. */
static void make_up_model(const pl_node *n, bool is_large, pl_config *c) {
    *c = (pl_config){.family = &pl_families[0], .stored_dtype = is_large ? PL_BF16 : PL_F16};
    pl_hparams *h = &c->hparams;
    *h = c->family->defaults;
    h->layers = is_large ? 8 : 1;
    h->hidden = is_large ? 4096 : 128;
    h->mlp_width = is_large ? 14336 : 128;
    h->vocab = is_large ? 32000 : 128;
    h->heads = is_large ? 32 : 4;
    h->kv_heads = is_large ? 8 : 4;
    h->head_size = h->hidden / h->heads;
    h->max_positions = PL_MAX(is_large ? 8192U : 64U, n->config.planner.max_model_len);
    pl_model_build(h, &c->model);
}

static bool place_ranks(pl_node *n, pl_status *st) {
    if (n->config.model.name) return pl_node_plan(n, PL_NEED_CONFIG, st);
    pl_config model;
    make_up_model(n, false, &model);
    if (!pl_node_plan_without_files(n, &model, st)) return false;
    bool wants_large = n->hardware.device == PL_CUDA && n->plan.settings.gpu.kernels.timed;
    for (uint32_t r = 0; r < n->plan.settings.ranks; r++)
        wants_large &= n->plan.ranks[r].budget_bytes >= LARGE_MODEL_BYTES;
    if (wants_large) make_up_model(n, true, &model);
    return !wants_large || pl_node_plan_without_files(n, &model, st);
}

/* A made-up model need not fit for the kernels to be checked. */
static bool start_ranks(pl_node *n, pl_status *st) {
    bool is_open = n->config.model.name ? pl_node_adopt_plan(n, st) : pl_node_open_ranks(n, &n->plan, st);
    return is_open && (!n->plan.fits || pl_node_choose_kernels(n, st));
}

static void put_rank(pl_json_writer *w, const pl_node *n, uint32_t rank) {
    const pl_device_info *d = &pl_leader_plan(n->leader)->ranks[rank].device;
    pl_json_begin_object(w, NULL);
    pl_json_put_text(w, "device_name", d->name);
    if (n->hardware.device == PL_CPU) {
        pl_json_put_integer(w, "threads", n->plan.ranks[rank].threads);
    } else {
        pl_json_put_integer(w, "device_id", n->planner.devices.ordinals[rank]);
        pl_json_put_integer(w, "capability", d->capability);
        pl_json_put_integer(w, "total_bytes", pl_json_size(d->total_bytes));
        pl_put_choices(w, pl_boards_record(&n->boards, rank));
    }
    pl_json_put_integer(w, "checks_passed", pl_leader_checks_passed(n->leader, rank));
    pl_json_end_object(w);
}

static bool print_as_json(const pl_node *n, const pl_concerns *concerns, pl_status *st) {
    pl_buffer json = {0};
    pl_json_writer *w = &(pl_json_writer){.out = &json};
    pl_json_begin_object(w, NULL);
    pl_json_put_text(w, "device", n->hardware.device == PL_CPU ? "cpu" : "cuda");
    pl_json_begin_array(w, "ranks");
    for (uint32_t r = 0; r < n->plan.settings.ranks; r++) put_rank(w, n, r);
    pl_json_end_array(w);
    pl_json_begin_array(w, "concerns");
    for (uint32_t i = 0; i < concerns->count; i++) {
        pl_json_begin_object(w, NULL);
        pl_json_put_text(w, "problem", concerns->items[i].problem);
        pl_json_put_text(w, "remedy", concerns->items[i].remedy);
        pl_json_end_object(w);
    }
    pl_json_end_array(w);
    pl_put_hardware_map(w, &n->hardware);
    pl_json_end_object(w);
    return pl_print_json(&json, st);
}

static void print_concerns(const pl_concerns *concerns) {
    for (uint32_t i = 0; i < concerns->count; i++)
        printf("concern: %s\n  remedy: %s\n", concerns->items[i].problem, concerns->items[i].remedy);
    puts(concerns->count > 0 ? "" : "concerns: none\n");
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
        if (n->hardware.device == PL_CUDA) pl_print_choices(pl_boards_record(&n->boards, r));
    }
    puts(ranks > 1 ? "collectives: passed" : "collectives: none to test, with one rank");
}

bool pl_command_doctor(const pl_options *o, pl_status *st) {
    pl_node *n = pl_create_configured_node(o, st);
    if (!n || !place_ranks(n, st)) return pl_node_destroy(n, st);
    pl_concerns concerns;
    pl_find_concerns(&n->planner, &concerns);
    if (o->json) {
        if (start_ranks(n, st)) print_as_json(n, &concerns, st);
    } else {
        /* These come first, since they may be why the checks fail. */
        pl_print_hardware_map(&n->hardware);
        print_concerns(&concerns);
        fflush(stdout);
        if (start_ranks(n, st)) print_as_text(n);
    }
    return pl_node_destroy(n, st);
}
