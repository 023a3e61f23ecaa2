/* Recovers from failed steps, and finds the call that causes them without failing the others. Every call
 * in a step that failed is suspect. The rows that it had there run again in an isolated step, which holds
 * no other call and runs with no other step in flight. So a call that brings the ranks down does so a
 * second time alone, and is at fault. A suspect that advances for a quantum is cleared, so that two
 * failures far apart are not held against one long call. */
#include "coordinator/scheduler/state.h"

void pl_clear_failed_rows(pl_sequence *seq) {
    seq->call->failed_sequences -= seq->progress.failed_end > 0;
    seq->progress.failed_end = 0;
}

void pl_note_advance(const pl_scheduler *s, pl_sequence *seq) {
    pl_sched_call *call = seq->call;
    if (call->suspect_steps == 0 || call->failed_sequences > 0 || call->advanced_step > s->steps_formed)
        return;
    call->advanced_step = s->steps_formed + 1;
    call->suspect_steps--;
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

/* If a suspect is in a second step that fails, all of its rows run in isolation, since earlier rows may be
 * the cause. */
static void mark_failed_rows(const pl_step_chunk *chunk) {
    pl_sequence_progress *p = &chunk->sequence->progress;
    if (p->failed_end == 0) {
        p->failed_first = chunk->first_position;
        chunk->sequence->call->failed_sequences++;
    }
    if (chunk->sequence->call->suspect_steps > 0) p->failed_first = 0;
    p->failed_end = PL_MAX(p->failed_end, chunk->first_position + chunk->row_count);
}

static void rewind_sequence(pl_scheduler *s, pl_sequence *seq) {
    seq->call->suspect_steps = PL_QUANTUM_STEPS;
    pl_step_forget(seq);
    seq->progress.scheduled = seq->progress.received;
    seq->progress.rope = pl_sequence_rope(seq, s->config.short_rope_tokens);
    pl_unpause(s, seq);
}

pl_sched_call *pl_sched_reset(pl_scheduler *s) {
    pl_sched_call *call = NULL;
    bool is_alone = true; /* a sequence that has been removed may have belonged to any call */
    const pl_step_chunk *chunk;
    for (uint32_t i = 0; (chunk = chunk_in_flight(s, i)); i++) {
        is_alone &= chunk->sequence && (!call || chunk->sequence->call == call);
        if (!chunk->sequence) continue;
        call = chunk->sequence->call;
        mark_failed_rows(chunk);
    }
    bool is_at_fault = call && is_alone && call->suspect_steps > 0;

    while (s->running_count > 0) pl_unseat(s, TAILQ_FIRST(&s->running));
    while (s->suspended_count > 0) pl_unseat(s, TAILQ_FIRST(&s->suspended));
    for (uint32_t i = 0; (chunk = chunk_in_flight(s, i)); i++)
        if (chunk->sequence) rewind_sequence(s, chunk->sequence);
    s->steps_retired = s->steps_formed;
    pl_pools_forget(&s->pools);
    return is_at_fault ? call : NULL;
}
