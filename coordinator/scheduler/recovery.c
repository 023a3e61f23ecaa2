/* Recovers from failed steps, finds the call that causes them, and spares its company. Every call in a step
 * that failed is suspect. The rows that it had in that step run again in a trial: a step with no other call
 * in it, and no other step in flight. So a call that brings the ranks down does so a second time alone, and
 * is at fault. A suspect that goes on for a turn is cleared, so two failures far apart are not held against
 * one long call. */
#include "coordinator/scheduler/state.h"

void pl_lift_doubt(pl_sequence *seq) {
    seq->party->doubted -= seq->progress.doubted_end > 0;
    seq->progress.doubted_end = 0;
}

void pl_note_advance(const pl_scheduler *s, pl_sequence *seq) {
    pl_party *party = seq->party;
    if (party->suspect_steps == 0 || party->doubted > 0 || party->advanced_step > s->steps_formed) return;
    party->advanced_step = s->steps_formed + 1;
    party->suspect_steps--;
}

/* The chunks of the steps in flight, oldest first, and then NULL. */
static const pl_step_chunk *chunk_in_flight(const pl_scheduler *s, uint32_t index) {
    for (uint64_t number = s->steps_retired; number < s->steps_formed; number++) {
        const pl_step *step = &s->steps[number % PL_STEPS_IN_FLIGHT];
        if (index < step->chunk_count) return &step->chunks[index];
        index -= step->chunk_count;
    }
    return NULL;
}

/* A suspect that fails again in company has all of its rows put in doubt, since it may be those before. */
static void doubt(const pl_step_chunk *chunk) {
    pl_sequence_progress *p = &chunk->sequence->progress;
    if (p->doubted_end == 0) {
        p->doubted_first = chunk->first_position;
        chunk->sequence->party->doubted++;
    }
    if (chunk->sequence->party->suspect_steps > 0) p->doubted_first = 0;
    p->doubted_end = PL_MAX(p->doubted_end, chunk->first_position + chunk->row_count);
}

static void rewind_sequence(pl_scheduler *s, pl_sequence *seq) {
    seq->party->suspect_steps = PL_TURN_STEPS;
    pl_step_forget(seq);
    seq->progress.scheduled = seq->progress.received;
    seq->progress.rope = pl_sequence_rope(seq, s->config.short_rope_tokens);
    pl_resume(s, seq);
}

pl_party *pl_sched_reset(pl_scheduler *s) {
    pl_party *party = NULL;
    bool is_alone = true; /* a sequence that has left may have been anybody's */
    const pl_step_chunk *chunk;
    for (uint32_t i = 0; (chunk = chunk_in_flight(s, i)); i++) {
        is_alone &= chunk->sequence && (!party || chunk->sequence->party == party);
        if (!chunk->sequence) continue;
        party = chunk->sequence->party;
        doubt(chunk);
    }
    bool is_at_fault = party && is_alone && party->suspect_steps > 0;

    while (s->running_count > 0) pl_unseat(s, TAILQ_FIRST(&s->running));
    while (s->benched_count > 0) pl_unseat(s, TAILQ_FIRST(&s->benched));
    for (uint32_t i = 0; (chunk = chunk_in_flight(s, i)); i++)
        if (chunk->sequence) rewind_sequence(s, chunk->sequence);
    s->steps_retired = s->steps_formed;
    pl_pools_forget(&s->pools);
    return is_at_fault ? party : NULL;
}
