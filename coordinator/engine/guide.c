#include "coordinator/engine/guide.h"

#include "common/base/size.h"
#include "common/step/masks.h"

/* How many of the latest places in the text are remembered. It leaves room for a token after a stop string.
 */
enum { REMEMBERED_PLACES = 2 * PL_MAX_STOP_BYTES };

struct pl_guide {
    const pl_job *job;
    const pl_guidance *shared;
    uint32_t tokens, min_tokens;
    bool opens_message;
    pl_finish ending; /* set by a mask that had no token to allow */

    const pl_grammar *grammar; /* NULL if there is only a budget */
    pl_matcher *matcher;

    /* With a grammar and stop strings: a ring that says where in the text the answer could have ended. */
    uint32_t *endings; /* [REMEMBERED_PLACES / 32] */
    size_t text_bytes, dropped_bytes;

    pl_splitter *splitter; /* NULL without a budget */
    uint32_t forced;       /* how much of the end of reasoning has been written, while that is under way */
};

/* Layout */

static bool has_budget(const pl_job *job, size_t prompt) {
    pl_reply_start start = pl_job_start(job, prompt);
    return job->request.has_thinking_budget && job->served->guidance.reasoning_end.size > 0 &&
           start != PL_IN_CONTENT && start != PL_AFTER_REASONING;
}

static void *take(char *block, size_t *used, size_t bytes) {
    size_t offset = *used;
    *used += pl_round_up(bytes, sizeof(uint64_t));
    return block && bytes > 0 ? block + offset : NULL;
}

static size_t lay_out(char *block, const pl_job *job, size_t prompt, pl_guide *g) {
    const pl_reply_rules *rules = pl_job_rules(job, prompt);
    size_t used = 0;
    take(block, &used, sizeof *g);
    g->grammar = rules ? pl_reply_rules_grammar(rules) : NULL;
    g->matcher = take(block, &used, rules ? pl_matcher_bytes(g->grammar) : 0);
    g->endings = take(block, &used, rules && job->stops ? REMEMBERED_PLACES / 8 : 0);
    g->splitter = take(block, &used, has_budget(job, prompt) ? sizeof *g->splitter : 0);
    return used;
}

size_t pl_guide_bytes(const pl_job *job, size_t prompt) {
    if (!pl_job_rules(job, prompt) && !has_budget(job, prompt)) return 0;
    return lay_out(NULL, job, prompt, &(pl_guide){0});
}

static void note_place(pl_guide *g, bool may_end) {
    pl_mask_set(g->endings, g->text_bytes % REMEMBERED_PLACES, may_end);
}

pl_guide *pl_guide_start(void *block, const pl_job *job, size_t prompt) {
    pl_guide *g = block;
    *g = (pl_guide){.job = job,
                    .shared = &job->served->guidance,
                    .min_tokens = pl_job_min_tokens(job, prompt),
                    .opens_message = job->prompts[prompt].opens_message};
    lay_out(block, job, prompt, g);
    if (g->matcher) pl_matcher_start(g->matcher, g->grammar);
    if (g->endings) {
        memset(g->endings, 0, REMEMBERED_PLACES / 8);
        note_place(g, pl_matcher_may_end(g->matcher));
    }
    if (g->splitter)
        *g->splitter = pl_splitter_start(job->format, pl_job_start(job, prompt), pl_job_rules(job, prompt));
    return g;
}

/* The thinking budget */

static int64_t budget_left(const pl_guide *g) {
    return g->job->request.thinking_budget - g->splitter->reasoning_tokens;
}

/* The token that the budget demands next, or -1. */
static int32_t forced_token(const pl_guide *g) {
    if (!g->splitter) return -1;
    bool is_spent = budget_left(g) <= 0 && g->splitter->in_reasoning;
    if (!is_spent && g->forced == 0) return -1;
    int32_t token = ((const int32_t *)g->shared->reasoning_end.data)[g->forced];
    return (uint32_t)token < g->job->served->settings.model.vocab ? token : -1;
}

static void follow_forced_tokens(pl_guide *g, int32_t token) {
    size_t count = g->shared->reasoning_end.size / sizeof token;
    g->forced = token == forced_token(g) && g->forced + 1 < count ? g->forced + 1 : 0;
}

bool pl_guide_wants_masks(const pl_guide *g) {
    return g->matcher || budget_left(g) <= PL_STEPS_IN_FLIGHT;
}

bool pl_guide_reads_text(const pl_guide *g) {
    return g->splitter != NULL;
}

void pl_guide_read_text(pl_guide *g, pl_slice text, pl_slice held) {
    if (g->splitter) pl_splitter_feed(g->splitter, text, held, NULL);
}

/* Masks */

static bool is_respelled(const pl_guide *g, uint32_t token) {
    return g->tokens == 0 && g->opens_message && pl_mask_allows(g->shared->respelled, token);
}

static pl_slice text_of(const pl_guide *g, uint32_t token) {
    const pl_tokenizer *tokenizer = g->job->served->text.tokenizer;
    pl_slice text;
    text.data = is_respelled(g, token) ? pl_tokenizer_opening_bytes(tokenizer, (int32_t)token, &text.size)
                                       : pl_tokenizer_token_bytes(tokenizer, (int32_t)token, &text.size);
    return text;
}

static bool is_empty(const pl_guide *g, const uint32_t *mask) {
    for (uint32_t word = 0; word < g->shared->mask_words; word++)
        if (mask[word]) return false;
    return true;
}

static bool write_grammar_mask(pl_guide *g, uint32_t *mask) {
    pl_match match = pl_matcher_fill_mask(g->matcher, g->shared->workspace, mask);
    if (match == PL_MATCH_TOO_DEEP) return false;
    /* A message's first token is judged by the text that the client will get. So a token for " yes" can begin
     * the choice "yes", as the model expects, and cannot begin " yes". */
    if (g->tokens == 0 && g->opens_message && !is_empty(g, g->shared->respelled) &&
        pl_matcher_judge_openings(g->matcher, g->shared->workspace, g->shared->respelled, mask) !=
            PL_MATCH_OK)
        return false;
    /* Tokens without text are of no use, but a free request could draw one, and prose must not differ. */
    if (match == PL_MATCH_OK && !pl_constrains_content(&g->job->request) && pl_matcher_may_end(g->matcher))
        for (uint32_t word = 0; word < g->shared->mask_words; word++) mask[word] |= g->shared->silent[word];
    return true;
}

static void set_tokens(const pl_guide *g, uint32_t *mask, size_t count, bool allowed) {
    for (size_t i = 0; i < count; i++) {
        uint32_t token = (uint32_t)g->job->end_tokens[i];
        if (token < g->job->served->settings.model.vocab) pl_mask_set(mask, token, allowed);
    }
}

/* The biases ban end tokens before min_tokens anyway, but the mask must show whether any token is left. */
static void set_end_tokens(const pl_guide *g, uint32_t *mask, bool may_end) {
    set_tokens(g, mask, g->job->end_token_count, may_end);
    if (g->tokens < g->min_tokens) set_tokens(g, mask, g->job->early_ban_count, false);
}

bool pl_guide_write_mask(pl_guide *g, uint32_t *mask) {
    size_t mask_bytes = g->shared->mask_words * sizeof *mask;
    int32_t forced = forced_token(g);
    bool may_end = !g->matcher || pl_matcher_may_end(g->matcher);
    if (!g->matcher) {
        if (forced < 0) return false;
        memset(mask, 0xFF, mask_bytes);
    } else if (!write_grammar_mask(g, mask)) {
        g->ending = PL_FINISH_LENGTH;
        return false;
    }
    set_end_tokens(g, mask, may_end);
    if (forced >= 0 && pl_mask_allows(mask, (uint32_t)forced)) {
        memset(mask, 0, mask_bytes);
        pl_mask_set(mask, (uint32_t)forced, true);
        return true;
    }
    if (!g->matcher) return false;
    if (is_empty(g, mask)) g->ending = may_end ? PL_FINISH_STOP : PL_FINISH_LENGTH;
    return g->ending == PL_UNFINISHED;
}

/* Tokens */

/* A stop string may begin inside a token, so the matcher then takes a byte at a time. */
static pl_match accept_noting_places(pl_guide *g, uint32_t token) {
    pl_slice text = text_of(g, token);
    bool is_control = pl_mask_allows(g->shared->controls, token);
    pl_match match =
        is_control ? pl_matcher_accept(g->matcher, g->shared->workspace, (int32_t)token) : PL_MATCH_OK;
    for (size_t i = 0; match == PL_MATCH_OK && i < text.size; i++) {
        if (!is_control)
            match =
                pl_matcher_accept_text(g->matcher, g->shared->workspace, pl_slice_between(text, i, i + 1));
        g->text_bytes++;
        note_place(g, (!is_control || i + 1 == text.size) && pl_matcher_may_end(g->matcher));
    }
    return match;
}

static pl_match advance_matcher(pl_guide *g, uint32_t token) {
    if (pl_job_is_end_token(g->job, (int32_t)token))
        return pl_matcher_may_end(g->matcher) ? PL_MATCH_OK : PL_MATCH_REJECTED;
    if (pl_mask_allows(g->shared->silent, token)) return PL_MATCH_OK;
    if (g->endings) return accept_noting_places(g, token);
    if (is_respelled(g, token))
        return pl_matcher_accept_text(g->matcher, g->shared->workspace, text_of(g, token));
    return pl_matcher_accept(g->matcher, g->shared->workspace, (int32_t)token);
}

bool pl_guide_accept(pl_guide *g, int32_t token, pl_finish *finish, pl_status *st) {
    if (g->matcher && g->ending == PL_UNFINISHED) {
        pl_match match = advance_matcher(g, (uint32_t)token);
        if (match == PL_MATCH_REJECTED)
            return pl_fail(st, PL_INTERNAL,
                           "token %d was sampled as the answer's token %u, where its grammar does not allow "
                           "it; please report this as a bug",
                           token, g->tokens);
        if (match == PL_MATCH_TOO_DEEP) g->ending = PL_FINISH_LENGTH;
    }
    *finish = g->ending;
    follow_forced_tokens(g, token);
    g->tokens++;
    return true;
}

/* Stop strings */

static bool leaves_valid_answer(void *context, size_t dropped_bytes) {
    pl_guide *g = context;
    bool is_valid =
        !g->endings || (dropped_bytes <= PL_MIN(g->text_bytes, (size_t)REMEMBERED_PLACES - 1) &&
                        pl_mask_allows(g->endings, (g->text_bytes - dropped_bytes) % REMEMBERED_PLACES));
    if (is_valid) g->dropped_bytes = dropped_bytes;
    return is_valid;
}

pl_stop_gate pl_guide_stop_gate(pl_guide *g) {
    return (pl_stop_gate){.allows = leaves_valid_answer, .context = g};
}

static bool is_final_stop(void *context, size_t dropped_bytes) {
    return dropped_bytes == ((const pl_guide *)context)->dropped_bytes;
}

pl_stop_gate pl_guide_final_stop_gate(pl_guide *g) {
    return (pl_stop_gate){.allows = is_final_stop, .context = g};
}
