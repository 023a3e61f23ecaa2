/* stencil.h: writes a long output a piece at a time, from a description that looks like the output. A stencil
 * is the text to write, with ' in place of " and with slots, such as $MODEL, that a table knows how to fill.
 *     static const pl_slot slots[] = {{"MODEL", .put = put_model}, {"TEXT", .repeat = put_piece}, {0}};
 *     pl_stencil_run run = pl_stencil_start("{'model':$MODEL,'text':'$TEXT'}", slots, NULL);
 *     while (pl_stencil_continue(&run, adapter, out) == PL_CALL_REPLY) send(out); */
#pragma once

#include "coordinator/engine/engine.h"

typedef struct pl_adapter pl_adapter;

typedef struct {
    bool first;          /* No earlier round of this slot has given PL_CALL_REPLY. */
    const char *stencil; /* The round may set one, which is written before the next round. */
} pl_round;

/* A slot has a name, of capital letters and underscores, and one way to be filled. */
typedef struct {
    const char *name;
    const char *(*choose)(pl_adapter *a); /* returns a stencil */
    int64_t (*number)(const pl_adapter *a);
    void (*put)(pl_adapter *a); /* writes something short */
    /* Runs in rounds, of which each writes something short. PL_CALL_REPLY asks for another, and PL_CALL_DONE
     * says that there was nothing left. */
    pl_call_state (*repeat)(pl_adapter *a, pl_round *round);
} pl_slot;

#define PL_STENCIL_DEPTH 8

typedef struct {
    const pl_slot *tables[2]; /* Each ends with a slot that has no name. */
    struct {
        const char *rest;
        bool repeating; /* `rest` begins with a slot that has had a round. */
    } frames[PL_STENCIL_DEPTH];
    size_t depth;
} pl_stencil_run;

pl_stencil_run pl_stencil_start(const char *stencil, const pl_slot *slots, const pl_slot *more_slots);
/* Writes up to the end of the next round, and gives its state. PL_CALL_DONE ends the whole stencil. */
pl_call_state pl_stencil_continue(pl_stencil_run *run, pl_adapter *a, pl_buffer *out);
