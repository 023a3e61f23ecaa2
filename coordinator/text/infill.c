/* infill.c: the table of conventions for filling in the middle, and the prompts that they make. */
#include "coordinator/text/infill.h"

#include "common/base/size.h"
#include "coordinator/text/tokenizer/pipeline.h"

/* A character that merges with nothing after it. Code Llama's and Codestral's own code put this one before a
 * suffix, to take the space that the tokenizer adds. */
#define SPACE_TAKER "☺"

enum { MARKER_COUNT = 3 };

typedef struct {
    const char *name;
    const char *prefix, *suffix, *middle;
    bool suffix_first;
    const char *ends[PL_INFILL_END_TOKENS - MARKER_COUNT]; /* A vocabulary need not have all of them. */
} convention;

/* clang-format off */
static const convention conventions[] = {
    {.name = "qwen", /* also CodeGemma's */
     .prefix = "<|fim_prefix|>", .suffix = "<|fim_suffix|>", .middle = "<|fim_middle|>",
     .ends = {"<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|repo_name|>", "<|file_separator|>",
              "<|im_start|>", "<|im_end|>"}},
    {.name = "starcoder",
     .prefix = "<fim_prefix>", .suffix = "<fim_suffix>", .middle = "<fim_middle>",
     .ends = {"<|endoftext|>", "<fim_pad>", "<file_sep>", "<repo_name>"}},
    {.name = "santacoder",
     .prefix = "<fim-prefix>", .suffix = "<fim-suffix>", .middle = "<fim-middle>",
     .ends = {"<|endoftext|>", "<fim-pad>"}},
    {.name = "deepseek",
     .prefix = "<｜fim▁begin｜>", .suffix = "<｜fim▁hole｜>", .middle = "<｜fim▁end｜>",
     .ends = {"<｜end▁of▁sentence｜>", "<|EOT|>"}},
    {.name = "codellama",
     .prefix = "<PRE>", .suffix = "<SUF>", .middle = "<MID>",
     .ends = {"<EOT>"}},
    {.name = "codestral",
     .prefix = "[PREFIX]", .suffix = "[SUFFIX]", .suffix_first = true,
     .ends = {"[MIDDLE]"}},
    {.name = "glm",
     .prefix = "<|code_prefix|>", .suffix = "<|code_suffix|>", .middle = "<|code_middle|>",
     .ends = {"<|endoftext|>", "<|user|>", "<|observation|>"}},
};
/* clang-format on */

/* Recognition */

/* Code Llama's markers begin with SentencePiece's space, which a decoder may have made a plain one. */
static bool spells(pl_slice token, pl_slice marker) {
    if (!pl_slice_ends_with(token, marker)) return false;
    pl_slice before = pl_slice_between(token, 0, token.size - marker.size);
    return before.size == 0 || pl_slice_is(before, " ") || pl_slice_is(before, PL_SPACE_MARK);
}

static pl_slice bytes_of(const pl_tokenizer *t, int32_t id) {
    pl_slice bytes;
    bytes.data = pl_tokenizer_token_bytes(t, id, &bytes.size);
    return bytes;
}

/* Returns -1 if there is no such token. */
static int32_t find_token(const pl_tokenizer *t, const char *marker) {
    if (!marker) return -1;
    pl_slice sought = pl_slice_of(marker);
    for (int32_t id = (int32_t)pl_tokenizer_id_count(t) - 1; id >= 0; id--)
        if (spells(bytes_of(t, id), sought)) return id;
    return -1;
}

static bool find_markers(pl_infill *infill, const convention *c) {
    infill->prefix_token = find_token(infill->tokenizer, c->prefix);
    if (infill->prefix_token < 0) return false;
    infill->suffix_token = find_token(infill->tokenizer, c->suffix);
    infill->middle_token = find_token(infill->tokenizer, c->middle);
    return infill->suffix_token >= 0 && (infill->middle_token >= 0 || !c->middle);
}

/* What ends the middle must not be spelled by a user's text either. */
static void add_end_token(pl_infill *infill, int32_t id) {
    if (id < 0) return;
    infill->end_tokens[infill->end_token_count++] = id;
    pl_add_control(&infill->controls, id);
}

/* Encodes `lead` and `text` as one. */
static bool encode_text(const pl_infill *infill, const char *lead, pl_slice text, pl_buffer *ids,
                        pl_status *st) {
    pl_taint_buffer tainted = {0};
    pl_taint_append_as(&tainted, pl_slice_of(lead), false);
    pl_taint_append_as(&tainted, text, false);
    bool ok = (!tainted.text.failed || pl_fail_memory(st)) &&
              pl_tokenizer_encode_chat(infill->tokenizer, pl_taint_view(&tainted), infill->controls, false,
                                       ids, st);
    pl_taint_buffer_free(&tainted);
    return ok;
}

static bool find_added_space(pl_infill *infill, pl_status *st) {
    pl_buffer ids = {0};
    bool ok = encode_text(infill, "", pl_slice_of("a"), &ids, st);
    if (ok && ids.size > 0)
        infill->adds_space = bytes_of(infill->tokenizer, *(const int32_t *)ids.data).data[0] == ' ';
    pl_buffer_free(&ids);
    return ok;
}

bool pl_infill_find(pl_infill *infill, const pl_tokenizer *tokenizer, pl_status *st) {
    infill->tokenizer = tokenizer;
    const convention *c = conventions;
    while (!find_markers(infill, c))
        if (++c == conventions + PL_COUNT(conventions)) return true;

    if (!pl_tokenizer_add_controls(tokenizer, pl_slice_of(""), &infill->controls, st)) return false;
    infill->name = c->name;
    infill->suffix_first = c->suffix_first;
    add_end_token(infill, infill->prefix_token);
    add_end_token(infill, infill->suffix_token);
    add_end_token(infill, infill->middle_token);
    for (size_t i = 0; i < PL_COUNT(c->ends); i++) add_end_token(infill, find_token(tokenizer, c->ends[i]));
    return find_added_space(infill, st);
}

void pl_infill_free(pl_infill *infill) {
    pl_controls_free(&infill->controls);
    *infill = (pl_infill){0};
}

bool pl_infill_check(const pl_infill *infill, pl_status *st) {
    return infill->name ||
           pl_fail(st, PL_INVALID,
                   "suffix is not supported with this model: its vocabulary has no tokens for filling in "
                   "the middle; leave it out, or serve a model for code, such as Qwen2.5-Coder");
}

/* Prompts */

static void append_token(pl_buffer *ids, int32_t id) {
    if (id >= 0) pl_buffer_append(ids, &id, sizeof id);
}

static bool encode_prefix(const pl_infill *infill, pl_slice prefix, pl_buffer *ids, pl_status *st) {
    append_token(ids, infill->prefix_token);
    return prefix.size == 0 || encode_text(infill, "", prefix, ids, st);
}

/* A suffix starts in the middle of a text, so it gets no space. */
static bool encode_suffix(const pl_infill *infill, pl_slice suffix, pl_buffer *ids, pl_status *st) {
    append_token(ids, infill->suffix_token);
    if (suffix.size == 0) return true;
    const char *lead = infill->adds_space ? SPACE_TAKER : "";
    pl_buffer lead_ids = {0};
    size_t start = ids->size;
    bool ok = (!infill->adds_space || encode_text(infill, lead, pl_slice_of(""), &lead_ids, st)) &&
              encode_text(infill, lead, suffix, ids, st);
    if (ok) {
        size_t kept = pl_sub(ids->size - start, lead_ids.size);
        memmove(ids->data + start, ids->data + ids->size - kept, kept);
        pl_buffer_truncate(ids, start + kept);
    }
    pl_buffer_free(&lead_ids);
    return ok || pl_while(st, "reading the suffix");
}

bool pl_infill_encode(const pl_infill *infill, pl_slice prefix, pl_slice suffix, bool add_special_tokens,
                      pl_buffer *ids, pl_status *st) {
    PL_ASSERT(infill->name);
    size_t start = ids->size;
    if (add_special_tokens) pl_buffer_append_slice(ids, pl_slice_of_buffer(&infill->tokenizer->before));
    bool ok = infill->suffix_first
                  ? encode_suffix(infill, suffix, ids, st) && encode_prefix(infill, prefix, ids, st)
                  : encode_prefix(infill, prefix, ids, st) && encode_suffix(infill, suffix, ids, st);
    append_token(ids, infill->middle_token);
    if (ok && (!ids->failed || pl_fail_memory(st))) return true;
    pl_buffer_truncate(ids, start);
    return false;
}
