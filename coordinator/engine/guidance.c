#include "coordinator/engine/guidance.h"

#include <stdlib.h>

#include "common/base/size.h"
#include "common/step/masks.h"
#include "coordinator/text/chat_template.h"

enum { TOKEN_SETS = 3 };

static bool sort_tokens(pl_guidance *g, const pl_tokenizer *tokenizer, pl_controls controls, uint32_t vocab,
                        pl_status *st) {
    g->mask_words = pl_mask_words(vocab);
    g->controls = calloc((size_t)TOKEN_SETS * g->mask_words, sizeof *g->controls);
    if (!g->controls) return pl_fail_memory(st);
    g->silent = g->controls + g->mask_words;
    g->respelled = g->silent + g->mask_words;
    for (int32_t id = 0; (uint32_t)id < vocab; id++) {
        pl_slice bytes, opening;
        bytes.data = pl_tokenizer_token_bytes(tokenizer, id, &bytes.size);
        opening.data = pl_tokenizer_opening_bytes(tokenizer, id, &opening.size);
        if (bytes.size == 0) {
            pl_mask_set(g->silent, (uint32_t)id, true);
        } else if (pl_tokenizer_is_special(tokenizer, id) || pl_is_control(controls, id)) {
            pl_mask_set(g->controls, (uint32_t)id, true);
        } else if (!pl_slice_equal(bytes, opening)) {
            pl_mask_set(g->respelled, (uint32_t)id, true);
        }
    }
    return true;
}

static void find_format_end_tokens(pl_guidance *g, const pl_engine_text *text, uint32_t vocab) {
    const char *wanted;
    for (size_t i = 0; (wanted = pl_reply_format_end_token(text->format, i)); i++) {
        for (uint32_t id = 0; id < vocab; id++) {
            if (!pl_mask_allows(g->controls, id)) continue;
            pl_slice bytes;
            bytes.data = pl_tokenizer_token_bytes(text->tokenizer, (int32_t)id, &bytes.size);
            if (!pl_slice_is(bytes, wanted)) continue;
            g->format_end_tokens[g->format_end_token_count++] = (int32_t)id;
            break;
        }
    }
}

static bool encode_reasoning_end(pl_guidance *g, const pl_engine_text *text, pl_controls controls,
                                 pl_status *st) {
    if (!text->format.reasoning || !controls.bits) return true;
    pl_taint_buffer marker = {0};
    pl_taint_append_as(&marker, pl_reply_format_reasoning_end(text->format), true);
    bool ok = (!marker.text.failed || pl_fail_memory(st)) &&
              pl_tokenizer_encode_chat(text->tokenizer, pl_taint_view(&marker), controls, false,
                                       &g->reasoning_end, st);
    pl_taint_buffer_free(&marker);
    return ok;
}

bool pl_guidance_create(pl_guidance *g, const pl_engine_text *text, const pl_settings *settings,
                        pl_status *st) {
    uint32_t vocab = settings->model.vocab;
    if (!text->tokenizer) return true;
    pl_controls controls =
        text->chat_template ? pl_chat_template_controls(text->chat_template) : (pl_controls){0};
    if (!sort_tokens(g, text->tokenizer, controls, vocab, st) || !encode_reasoning_end(g, text, controls, st))
        return false;
    find_format_end_tokens(g, text, vocab);
    g->vocabulary = pl_vocabulary_create(text->tokenizer, controls, vocab, st);
    if (g->vocabulary) g->workspace = pl_workspace_create(g->vocabulary, settings->max_spans, st);
    return g->workspace != NULL;
}

void pl_guidance_free(pl_guidance *g) {
    if (g->workspace) pl_workspace_free(g->workspace);
    if (g->vocabulary) pl_vocabulary_free(g->vocabulary);
    free(g->controls);
    pl_buffer_free(&g->reasoning_end);
}

size_t pl_guidance_host_bytes(const pl_settings *settings) {
    uint32_t vocab = settings->model.vocab;
    size_t sets = (size_t)TOKEN_SETS * pl_mask_words(vocab) * sizeof(uint32_t);
    return pl_add(
        sets, pl_add(pl_vocabulary_host_bytes(vocab), pl_workspace_host_bytes(vocab, settings->max_spans)));
}
