#include "coordinator/grammar/schema/emitter.h"

#include <stdio.h>

void pl_term_list_add(pl_emitter *e, pl_term_list *list, pl_term term) {
    pl_job_spend(e->job, 10);
    if (term != PL_NOTHING) PL_JOB_PUSH(e->job, list->items, list->count, term);
}

void pl_emit_obstacle(pl_emitter *e, const pl_site *keyword, const char *problem) {
    if (!e->job->lenient) pl_site_refuse(e->job, keyword, problem);
}

void pl_emit_failure(pl_emitter *e, const pl_site *keyword, const pl_status *cause) {
    if (!pl_terms_check(e->t, e->job->st)) pl_job_stop(e->job);
    if (cause->code != PL_INVALID) {
        *e->job->st = *cause;
        pl_job_stop(e->job);
    }
    char problem[sizeof cause->text + 32];
    snprintf(problem, sizeof problem, "cannot be enforced: %s", cause->text);
    pl_emit_obstacle(e, keyword, problem);
}

void pl_emit_obstacles(pl_emitter *e, const pl_case *c) {
    const pl_condition *first = NULL; /* The list runs from the newest, which may only follow from it. */
    for (const pl_condition *k = c->conditions; k; k = k->next) {
        pl_job_spend(e->job, 1);
        if (k->kind == PL_IS_OBSTACLE) first = k;
    }
    if (first) pl_emit_obstacle(e, first->keyword, first->problem);
}
