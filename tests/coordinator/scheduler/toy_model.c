#include "tests/coordinator/scheduler/toy_model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "common/base/status.h"

#define REQUIRE(rule)                                                                                        \
    do {                                                                                                     \
        if (!(rule)) return #rule;                                                                           \
    } while (0)

struct toy_page {
    int32_t tokens[PL_PAGE_TOKENS];
    uint64_t contexts[PL_PAGE_TOKENS];
    uint32_t ropes[PL_PAGE_TOKENS];
    uint64_t written_in_step;
    uint32_t written_by_span;
};

struct toy_slot {
    uint64_t context;
    uint32_t rope;
    uint64_t used_in_step;
    bool written; /* in that step */
};

toy_model toy_create(uint32_t vocab, uint32_t page_count, pl_batch_size limit) {
    toy_model m = {.vocab = vocab,
                   .page_count = page_count,
                   .limit = limit,
                   .pages = calloc(page_count, sizeof(toy_page)),
                   .last_sampled = calloc(limit.samplers, sizeof(int32_t)),
                   .fatal_token = -1};
    PL_ASSERT(m.pages && m.last_sampled);
    return m;
}

void toy_add_window(toy_model *m, uint32_t pool, uint32_t window, uint32_t page_count) {
    m->windows[pool].window = window;
    m->windows[pool].page_count = page_count;
    m->windows[pool].pages = calloc(page_count, sizeof(toy_page));
    PL_ASSERT(m->windows[pool].pages);
}

void toy_add_state(toy_model *m, uint32_t slot_count) {
    m->slot_count = slot_count;
    m->slots = calloc(slot_count, sizeof *m->slots);
    PL_ASSERT(m->slots);
}

void toy_wipe(toy_model *m) {
    if (m->slots) memset(m->slots, 0, m->slot_count * sizeof *m->slots);
    memset(m->pages, 0, m->page_count * sizeof *m->pages);
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++)
        if (m->windows[pool].pages)
            memset(m->windows[pool].pages, 0, m->windows[pool].page_count * sizeof(toy_page));
    m->last_samplers = 0;
}

void toy_free(toy_model *m) {
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++) free(m->windows[pool].pages);
    free(m->slots);
    free(m->pages);
    free(m->last_sampled);
}

static size_t batch_bytes(const pl_batch_size *limit) {
    pl_arena count = {0};
    pl_batch_carve(&count, limit, &(pl_batch){0});
    return count.used;
}

pl_batch toy_batch_create(const pl_batch_size *limit) {
    pl_arena block = {.size = batch_bytes(limit)};
    block.base = aligned_alloc(PL_ARENA_ALIGN, block.size);
    PL_ASSERT(block.base);
    pl_batch b;
    pl_batch_carve(&block, limit, &b);
    return b;
}

void toy_batch_add_masks(pl_batch *b, const toy_model *m) {
    b->masks.mask_words = pl_mask_words(m->vocab);
    b->masks.in_force = calloc(m->limit.samplers, sizeof *b->masks.in_force);
    b->masks.words = calloc(m->limit.samplers, pl_mask_bytes(&b->masks));
    PL_ASSERT(b->masks.in_force && b->masks.words);
}

void toy_spoil_masks(pl_batch *b) {
    for (uint32_t i = 0; i < b->header.masks; i++) {
        b->masks.in_force[i] = UINT32_MAX;
        memset(pl_mask_at(&b->masks, i), 0, pl_mask_bytes(&b->masks));
    }
}

void toy_batch_free(pl_batch *b, const pl_batch_size *limit) {
    free(b->masks.in_force);
    free(b->masks.words);
    pl_arena_forget(b->rows[PL_MAIN_POOL], batch_bytes(limit));
    free(b->rows[PL_MAIN_POOL]);
}

uint64_t toy_extend(uint64_t context, int32_t token) {
    return pl_random_at(context, (uint32_t)token);
}

uint64_t toy_context(const int32_t *tokens, size_t count) {
    uint64_t context = 0;
    for (size_t i = 0; i < count; i++) context = toy_extend(context, tokens[i]);
    return context;
}

static float logit(uint64_t context, int32_t token) {
    return -pl_random_unit(toy_extend(context, token));
}

pl_score toy_score(const toy_model *m, uint64_t context, int32_t token, int32_t alternatives) {
    pl_score score = {.token = token};
    if (alternatives < 0) return score;
    score.logprob = logit(context, token);
    score.rank = 1 + (uint32_t)(toy_extend(context, token) % m->vocab);
    for (int32_t i = 0; i < alternatives; i++) {
        score.top_tokens[i] = (int32_t)((context + (uint32_t)i) % m->vocab);
        score.top_logprobs[i] = i == PL_MAX_LOGPROBS - 1 ? -INFINITY : logit(context, score.top_tokens[i]);
    }
    return score;
}

static float bias_of(const pl_sampler *sampler, const pl_bias *biases, int32_t token) {
    for (uint32_t i = 0; i < sampler->bias_count; i++)
        if (biases[i].token == token) return biases[i].value;
    return 0;
}

/* The best of a few drawn tokens and the biased ones, which is cheap at any size of vocabulary. */
pl_score toy_sample(const toy_model *m, uint64_t context, const pl_sampler *sampler, const pl_bias *biases) {
    enum { DRAWS = 4 };
    uint64_t key = sampler->temperature > 0 ? context ^ sampler->key : context;
    int32_t best = PL_NO_TOKEN;
    float best_value = -INFINITY;
    for (uint32_t i = 0; i < DRAWS + (uint32_t)sampler->bias_count; i++) {
        int32_t token = i < DRAWS ? (int32_t)((key + i) % m->vocab) : biases[i - DRAWS].token;
        float bias = i < DRAWS ? bias_of(sampler, biases, token) : biases[i - DRAWS].value;
        float value = logit(key, token) + bias;
        if (value <= best_value) continue;
        best = token;
        best_value = value;
    }
    return toy_score(m, context, best, sampler->logprobs);
}

static bool may_choose(const pl_sampler *sampler, const pl_bias *biases, const uint32_t *mask,
                       int32_t token) {
    return (!mask || pl_mask_allows(mask, (uint32_t)token)) && bias_of(sampler, biases, token) > -INFINITY;
}

pl_score toy_masked_sample(const toy_model *m, uint64_t context, const pl_sampler *sampler,
                           const pl_bias *biases, const uint32_t *mask) {
    pl_score free_choice = toy_sample(m, context, sampler, biases);
    if (!mask || (free_choice.token != PL_NO_TOKEN && may_choose(sampler, biases, mask, free_choice.token)))
        return free_choice;
    uint64_t first = toy_extend(sampler->temperature > 0 ? context ^ sampler->key : context, 0) % m->vocab;
    for (uint32_t i = 0; i < m->vocab; i++) {
        int32_t token = (int32_t)((first + i) % m->vocab);
        if (may_choose(sampler, biases, mask, token)) return toy_score(m, context, token, sampler->logprobs);
    }
    return (pl_score){.token = PL_NO_TOKEN};
}

bool toy_same_score(const pl_score *a, const pl_score *b, int32_t alternatives) {
    if (a->token != b->token) return false;
    if (alternatives >= 0 && (a->logprob != b->logprob || a->rank != b->rank)) return false;
    for (int32_t i = 0; i < alternatives; i++)
        if (a->top_tokens[i] != b->top_tokens[i] || a->top_logprobs[i] != b->top_logprobs[i]) return false;
    return true;
}

static const char *check_shape(const toy_model *m, const pl_batch *b) {
    const pl_batch_size *count = &b->header.count;
    REQUIRE(count->rows > 0 && count->rows <= m->limit.rows && count->spans <= m->limit.spans);
    REQUIRE(count->pages <= m->limit.pages && count->biases <= m->limit.biases);
    REQUIRE(count->samplers <= count->spans && count->targets <= count->rows);
    uint32_t row = 0;
    for (uint32_t i = 0; i < count->spans; i++) {
        const pl_span *span = &b->spans[i];
        REQUIRE(span->first_row == row && span->row_count > 0);
        REQUIRE((span->row_count == 1) == (i < b->header.single_spans));
        uint32_t last_position = span->first_position + span->row_count - 1;
        REQUIRE(span->first_page + last_position / PL_PAGE_TOKENS < count->pages);
        REQUIRE(span->row_count <= b->header.longest_span && last_position < b->header.longest_context);
        row += span->row_count;
    }
    REQUIRE(row == count->rows);
    for (uint32_t i = 0; i < count->pages; i++) REQUIRE(b->pages[PL_MAIN_POOL][i] < m->page_count);
    return NULL;
}

static toy_page *page_at(const toy_model *m, const pl_batch *b, const pl_span *span, uint32_t position) {
    return &m->pages[b->pages[PL_MAIN_POOL][span->first_page + position / PL_PAGE_TOKENS]];
}

static const char *write_span(toy_model *m, const pl_batch *b, uint32_t index) {
    const pl_span *span = &b->spans[index];
    for (uint32_t i = 0; i < span->row_count; i++) {
        const pl_row *row = &b->rows[PL_MAIN_POOL][span->first_row + i];
        uint32_t at = span->first_position + i;
        toy_page *page = page_at(m, b, span, at);
        REQUIRE(row->position == at && &m->pages[row->page] == page);
        REQUIRE(page->written_in_step != m->steps || page->written_by_span == index);
        if (at % PL_PAGE_TOKENS == 0) memset(page, 0xFF, sizeof *page);
        page->written_in_step = m->steps;
        page->written_by_span = index;

        uint32_t pending = (uint32_t)PL_PENDING_TOKEN(row->token);
        REQUIRE(row->token >= 0 ? (uint32_t)row->token < m->vocab : pending < m->last_samplers);
        int32_t token = row->token >= 0 ? row->token : m->last_sampled[pending];
        uint64_t before = at > 0 ? page_at(m, b, span, at - 1)->contexts[(at - 1) % PL_PAGE_TOKENS] : 0;
        page->tokens[at % PL_PAGE_TOKENS] = token;
        page->ropes[at % PL_PAGE_TOKENS] = row->rope;
        page->contexts[at % PL_PAGE_TOKENS] = toy_extend(before, token);
    }
    return NULL;
}

static const char *read_span(const toy_model *m, const pl_batch *b, uint32_t index) {
    const pl_span *span = &b->spans[index];
    uint64_t context = 0;
    for (uint32_t at = 0; at < span->first_position + span->row_count; at++) {
        const toy_page *page = page_at(m, b, span, at);
        context = toy_extend(context, page->tokens[at % PL_PAGE_TOKENS]);
        REQUIRE(page->contexts[at % PL_PAGE_TOKENS] == context);
        REQUIRE(page->ropes[at % PL_PAGE_TOKENS] == b->rows[PL_MAIN_POOL][span->first_row].rope);
        REQUIRE(page->written_in_step != m->steps || page->written_by_span == index);
    }
    return NULL;
}

static toy_page *window_page_at(const toy_model *m, const pl_batch *b, uint32_t pool, const pl_span *span,
                                uint32_t position) {
    return &m->windows[pool].pages[b->pages[pool][span->first_page + position / PL_PAGE_TOKENS]];
}

/* A windowed layer's KV is a copy of the other's. */
static const char *write_window(toy_model *m, const pl_batch *b, uint32_t pool, uint32_t index) {
    const pl_span *span = &b->spans[index];
    for (uint32_t i = 0, at = span->first_position; i < span->row_count; i++, at++) {
        const pl_row *row = &b->rows[pool][span->first_row + i];
        toy_page *page = window_page_at(m, b, pool, span, at);
        REQUIRE(row->position == at && &m->windows[pool].pages[row->page] == page);
        if (at % PL_PAGE_TOKENS == 0) memset(page, 0xFF, sizeof *page);
        page->written_in_step = m->steps;
        page->written_by_span = index;
        page->contexts[at % PL_PAGE_TOKENS] = page_at(m, b, span, at)->contexts[at % PL_PAGE_TOKENS];
    }
    return NULL;
}

static const char *read_window(const toy_model *m, const pl_batch *b, uint32_t pool, uint32_t index) {
    const pl_span *span = &b->spans[index];
    for (uint32_t at = (uint32_t)pl_sub(span->first_position + 1, m->windows[pool].window);
         at < span->first_position + span->row_count; at++) {
        const toy_page *page = window_page_at(m, b, pool, span, at);
        REQUIRE(page->contexts[at % PL_PAGE_TOKENS] ==
                page_at(m, b, span, at)->contexts[at % PL_PAGE_TOKENS]);
        REQUIRE(page->written_in_step != m->steps || page->written_by_span == index);
    }
    return NULL;
}

static uint64_t context_after(const toy_model *m, const pl_row *row) {
    return m->pages[row->page].contexts[row->position % PL_PAGE_TOKENS];
}

static const char *write_slot(toy_model *m, uint32_t slot, const pl_row *row) {
    REQUIRE(slot < m->slot_count && m->slots[slot].used_in_step != m->steps);
    m->slots[slot] = (toy_slot){
        .context = context_after(m, row), .rope = row->rope, .used_in_step = m->steps, .written = true};
    return NULL;
}

/* A recurrent layer's state is the context after the last row that it saw, so it must match the pages. */
static const char *run_recurrence(toy_model *m, const pl_batch *b, const pl_span *span) {
    const pl_span_state *state = &span->state;
    const pl_row *rows = &b->rows[PL_MAIN_POOL][span->first_row];
    if (span->first_position > 0) {
        REQUIRE(state->from < m->slot_count);
        toy_slot *from = &m->slots[state->from];
        uint32_t before = span->first_position - 1;
        REQUIRE(from->used_in_step != m->steps || !from->written);
        REQUIRE(from->context == page_at(m, b, span, before)->contexts[before % PL_PAGE_TOKENS]);
        REQUIRE(from->rope == rows->rope);
        from->written = false;
        if (state->from != state->to) from->used_in_step = m->steps;
    }
    const char *broken = write_slot(m, state->to, &rows[span->row_count - 1]);
    if (broken || state->saved_rows == 0) return broken;
    REQUIRE(state->saved_rows <= span->row_count && state->saved != state->from);
    m->saves++;
    return write_slot(m, state->saved, &rows[state->saved_rows - 1]);
}

static bool is_fatal(const toy_model *m, const pl_row *row) {
    return m->pages[row->page].tokens[row->position % PL_PAGE_TOKENS] == m->fatal_token;
}

static const char *sample(toy_model *m, pl_batch *b, uint32_t index) {
    const pl_sampler *sampler = &b->samplers[index];
    REQUIRE(sampler->span < b->header.count.spans);
    REQUIRE(index == 0 || sampler->row > sampler[-1].row);
    REQUIRE(sampler->first_bias + sampler->bias_count <= b->header.count.biases);
    const pl_span *span = &b->spans[sampler->span];
    REQUIRE(sampler->row >= span->first_row && sampler->row < span->first_row + span->row_count);
    const pl_row *row = &b->rows[PL_MAIN_POOL][sampler->row];
    REQUIRE(row->position + 1 >= sampler->prompt_tokens);
    REQUIRE(row->rope == (m->short_rope_tokens > 0 && row->position + 1 > m->short_rope_tokens));

    const pl_bias *biases = b->biases + sampler->first_bias;
    uint32_t output = row->position + 1 - sampler->prompt_tokens;
    REQUIRE(sampler->mask <= b->header.masks);
    REQUIRE(sampler->mask == 0 || b->masks.in_force[sampler->mask - 1] <= 1);
    const uint32_t *mask = pl_mask_of(b, sampler);
    bool scripted = output < m->script_length && may_choose(sampler, biases, mask, m->script[output]);
    uint64_t context = context_after(m, row);
    b->sampled[index] = scripted ? toy_score(m, context, m->script[output], sampler->logprobs)
                                 : toy_masked_sample(m, context, sampler, biases, mask);
    if (is_fatal(m, row)) b->sampled[index].token = PL_NO_TOKEN;
    m->last_sampled[index] = b->sampled[index].token;
    return NULL;
}

static const char *score(const toy_model *m, pl_batch *b, uint32_t index) {
    const pl_target *target = &b->targets[index];
    REQUIRE(target->row < b->header.count.rows && (index == 0 || target->row > target[-1].row));
    const pl_row *row = &b->rows[PL_MAIN_POOL][target->row];
    b->scored[index] = toy_score(m, context_after(m, row), target->token, target->logprobs);
    if (is_fatal(m, row)) b->scored[index].token = PL_NO_TOKEN;
    return NULL;
}

const char *toy_run(toy_model *m, pl_batch *b) {
    const pl_batch_size *count = &b->header.count;
    m->steps++;
    m->rows += count->rows;
    const char *broken = check_shape(m, b);
    for (uint32_t i = 0; !broken && i < count->spans; i++) broken = write_span(m, b, i);
    for (uint32_t i = 0; !broken && i < count->spans; i++) broken = read_span(m, b, i);
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++) {
        if (!m->windows[pool].pages) continue;
        for (uint32_t i = 0; !broken && i < count->spans; i++) broken = write_window(m, b, pool, i);
        for (uint32_t i = 0; !broken && i < count->spans; i++) broken = read_window(m, b, pool, i);
    }
    for (uint32_t i = 0; !broken && m->slots && i < count->spans; i++)
        broken = run_recurrence(m, b, &b->spans[i]);
    for (uint32_t i = 0; !broken && i < count->samplers; i++) broken = sample(m, b, i);
    for (uint32_t i = 0; !broken && i < count->targets; i++) broken = score(m, b, i);
    m->last_samplers = count->samplers;
    return broken;
}
