#include "coordinator/scheduler/step.h"

#include <string.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "common/step/masks.h"
#include "coordinator/scheduler/sequence.h"

void pl_step_begin(pl_step *step, uint64_t number) {
    *step = (pl_step){.limit = step->limit, .chunks = step->chunks, .number = number};
}

/* Takes room for the biases and the mask of the sampler that chooses the token at `position`. */
static bool take_sampler_room(pl_step *step, const pl_sequence *seq, uint32_t position) {
    uint32_t count = pl_sequence_biases(seq, position)->count, share = seq->masked ? seq->mask_share : 0;
    if (count > step->limit.biases - step->bias_count || share > PL_MASK_SHARES - step->mask_shares)
        return false;
    step->bias_count += count;
    step->mask_shares += share;
    return true;
}

uint32_t pl_step_add(pl_step *step, pl_sequence *seq, uint32_t rows) {
    pl_sequence_progress *p = &seq->progress;
    rows = PL_MIN(rows, step->limit.rows - step->row_count);
    bool samples = rows > 0 && p->computed + rows >= PL_MAX(p->scheduled, seq->prompt_tokens);
    if (samples && !take_sampler_room(step, seq, p->computed + rows)) {
        samples = false;
        rows--;
    }
    if (rows == 0) return 0;

    uint32_t yields = (uint32_t)pl_sub((size_t)p->computed + rows + 1, p->scheduled);
    pl_step_chunk *chunk = p->chunks[step->number % PL_STEPS_IN_FLIGHT];
    if (!chunk) {
        chunk = p->chunks[step->number % PL_STEPS_IN_FLIGHT] = &step->chunks[step->chunk_count++];
        *chunk = (pl_step_chunk){.sequence = seq, .first_position = p->computed};
    }
    chunk->row_count += rows;
    chunk->target_count += yields - samples;
    chunk->samples = samples;
    step->row_count += rows;
    p->computed += rows;
    p->scheduled += yields;
    p->ready_step = step->number + 1;
    if (samples) p->sampled_step = step->number + 1;
    return rows;
}

/* Writes the span's page table and rows for one pool. In a window's pool, the pages that it has passed are 0.
 */
static void write_pool(const pl_sequence *seq, const pl_span *span, uint32_t pool, pl_batch *b) {
    uint32_t end = span->first_position + span->row_count, known = pl_sequence_known_tokens(seq);
    uint32_t *table = b->pages[pool] + span->first_page;
    size_t first = seq->progress.held[pool].first, pages = pl_ceil_div(end, PL_PAGE_TOKENS);
    memset(table, 0, first * sizeof *table);
    memcpy(table + first, seq->pages[pool] + first, (pages - first) * sizeof *table);

    pl_row *row = b->rows[pool] + span->first_row;
    for (uint32_t at = span->first_position; at < end; at++)
        *row++ = (pl_row){.token = at < known ? pl_sequence_token(seq, at)
                                              : PL_PENDING_TOKEN(seq->progress.sampler),
                          .position = at,
                          .page = table[at / PL_PAGE_TOKENS],
                          .rope = seq->progress.rope};
}

static void write_span(const pl_step_chunk *chunk, const pl_pools *pools, pl_batch *b) {
    pl_batch_size *count = &b->header.count;
    pl_span *span = &b->spans[count->spans++];
    *span = (pl_span){.first_row = count->rows,
                      .row_count = chunk->row_count,
                      .first_position = chunk->first_position,
                      .first_page = count->pages,
                      .state = chunk->state};
    write_pool(chunk->sequence, span, PL_MAIN_POOL, b);
    PL_FOR_EACH_WINDOW(pool, pools) write_pool(chunk->sequence, span, pool->index, b);
    count->rows += chunk->row_count;
    count->pages += (uint32_t)pl_ceil_div(chunk->first_position + chunk->row_count, PL_PAGE_TOKENS);
}

/* These two follow write_span, and refer to the rows that it wrote. */
static void write_targets(pl_step_chunk *chunk, pl_batch *b) {
    const pl_sequence *seq = chunk->sequence;
    pl_batch_size *count = &b->header.count;
    chunk->first_target = count->targets;
    uint32_t end_row = count->rows - chunk->samples;
    for (uint32_t row = end_row - chunk->target_count; row < end_row; row++)
        b->targets[count->targets++] =
            (pl_target){.row = row,
                        .token = seq->prompt[b->rows[PL_MAIN_POOL][row].position + 1],
                        .logprobs = seq->prompt_logprobs};
}

static void write_sampler(pl_step_chunk *chunk, pl_batch *b) {
    pl_sequence *seq = chunk->sequence;
    pl_batch_size *count = &b->header.count;
    uint32_t position = chunk->first_position + chunk->row_count;
    const pl_bias_list *biases = pl_sequence_biases(seq, position);
    pl_sampler sampler = seq->sampler;
    sampler.key = pl_random_at(seq->sampler.key, position);
    sampler.row = count->rows - 1;
    sampler.span = count->spans - 1;
    sampler.prompt_tokens = seq->prompt_tokens;
    sampler.first_bias = count->biases;
    sampler.bias_count = (uint16_t)biases->count;
    chunk->mask = sampler.mask = seq->masked ? ++b->header.masks : 0;
    for (uint32_t i = 0; i < biases->count; i++) b->biases[count->biases++] = biases->entries[i];
    chunk->sampler = seq->progress.sampler = count->samplers;
    b->samplers[count->samplers++] = sampler;
}

static void write_chunks(pl_step *step, bool single_rows, const pl_pools *pools, pl_batch *b) {
    for (uint32_t i = 0; i < step->chunk_count; i++) {
        pl_step_chunk *chunk = &step->chunks[i];
        if ((chunk->row_count == 1) != single_rows) continue;
        write_span(chunk, pools, b);
        write_targets(chunk, b);
        if (chunk->samples) write_sampler(chunk, b);
    }
}

void pl_step_write(pl_step *step, const pl_pools *pools, pl_batch *batch) {
    batch->header = (pl_batch_header){0};
    write_chunks(step, true, pools, batch);
    write_chunks(step, false, pools, batch);
    pl_batch_summarise(batch);
}

/* The token of a sequence that has gone is discarded, so it needs no mask. */
bool pl_step_next_mask(pl_step *step, pl_batch *batch, pl_wanted_mask *wanted) {
    const pl_masks *masks = &batch->masks;
    while (step->chunks_masked < step->chunk_count) {
        const pl_step_chunk *chunk = &step->chunks[step->chunks_masked++];
        if (chunk->mask == 0) continue;
        uint32_t index = chunk->mask - 1;
        masks->in_force[index] = chunk->sequence != NULL;
        if (!chunk->sequence) continue;
        *wanted = (pl_wanted_mask){.sequence = chunk->sequence,
                                   .position = chunk->first_position + chunk->row_count,
                                   .words = pl_mask_at(masks, index),
                                   .word_count = masks->mask_words,
                                   .in_force = &masks->in_force[index]};
        return true;
    }
    return false;
}

static const pl_score *next_score(pl_step *step, pl_step_chunk *chunk, const pl_batch *done) {
    if (step->targets_taken < chunk->target_count)
        return &done->scored[chunk->first_target + step->targets_taken++];
    if (!chunk->samples) return NULL;
    chunk->samples = false;
    return &done->sampled[chunk->sampler];
}

bool pl_step_take_result(pl_step *step, const pl_batch *done, pl_result *result) {
    for (; step->chunks_taken < step->chunk_count; step->chunks_taken++, step->targets_taken = 0) {
        pl_step_chunk *chunk = &step->chunks[step->chunks_taken];
        pl_sequence *seq = chunk->sequence;
        if (!seq) continue;
        const pl_score *score = next_score(step, chunk, done);
        if (!score) {
            seq->progress.chunks[step->number % PL_STEPS_IN_FLIGHT] = NULL;
            continue;
        }
        uint32_t position = seq->progress.received;
        *result = (pl_result){.sequence = seq, .position = position, .score = score};
        if (score->token == PL_NO_TOKEN) return true;
        if (position >= seq->prompt_tokens) seq->output[position - seq->prompt_tokens] = score->token;
        seq->progress.received++;
        return true;
    }
    return false;
}

void pl_step_forget(pl_sequence *seq) {
    pl_step_chunk **chunks = seq->progress.chunks;
    for (size_t i = 0; i < PL_COUNT(seq->progress.chunks); i++) {
        if (chunks[i]) chunks[i]->sequence = NULL;
        chunks[i] = NULL;
    }
}
