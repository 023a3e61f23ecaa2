#include "coordinator/api/adapter/stencil.h"

#include "common/base/size.h"
#include "coordinator/util/json_writer.h"

static void enter(pl_stencil_run *run, const char *stencil) {
    PL_ASSERT(run->depth < PL_STENCIL_DEPTH);
    run->frames[run->depth].rest = stencil;
    run->frames[run->depth++].repeating = false;
}

pl_stencil_run pl_stencil_start(const char *stencil, const pl_slot *slots, const pl_slot *more_slots) {
    pl_stencil_run run = {.tables = {slots, more_slots}};
    enter(&run, stencil);
    return run;
}

static const pl_slot *find_slot(const pl_stencil_run *run, pl_slice name) {
    for (size_t i = 0; i < PL_COUNT(run->tables); i++)
        for (const pl_slot *slot = run->tables[i]; slot && slot->name; slot++)
            if (slot->name[0] == name.data[0] && pl_slice_is(name, slot->name)) return slot;
    return NULL;
}

/* Returns where the next slot begins, or the stencil ends. */
static const char *copy_text(const char *stencil, pl_buffer *out) {
    size_t start = out->size, bytes = strcspn(stencil, "$");
    pl_buffer_append(out, stencil, bytes);
    for (size_t i = start; i < out->size; i++)
        if (out->data[i] == '\'') out->data[i] = '"';
    return stencil + bytes;
}

static void fill_at_once(pl_stencil_run *run, const pl_slot *slot, pl_adapter *a, pl_buffer *out) {
    if (slot->choose) enter(run, slot->choose(a));
    if (slot->number) pl_json_put_integer(&(pl_json_writer){.out = out}, NULL, slot->number(a));
    if (slot->put) slot->put(a);
}

pl_call_state pl_stencil_continue(pl_stencil_run *run, pl_adapter *a, pl_buffer *out) {
    while (run->depth > 0) {
        const char **rest = &run->frames[run->depth - 1].rest;
        bool *repeating = &run->frames[run->depth - 1].repeating;
        *rest = copy_text(*rest, out);
        if (**rest == '\0') {
            run->depth--;
            continue;
        }
        pl_slice name = {*rest + 1, strspn(*rest + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_")};
        const pl_slot *slot = find_slot(run, name);
        PL_ASSERT(slot);
        if (slot->repeat) {
            pl_round round = {.first = !*repeating};
            pl_call_state state = slot->repeat(a, &round);
            *repeating |= state == PL_CALL_REPLY;
            if (state == PL_CALL_REPLY && round.stencil) enter(run, round.stencil);
            if (state != PL_CALL_DONE) return state;
        }
        *rest = name.data + name.size;
        *repeating = false;
        fill_at_once(run, slot, a, out);
    }
    return PL_CALL_DONE;
}
