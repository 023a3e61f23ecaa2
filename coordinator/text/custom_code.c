#include "coordinator/text/custom_code.h"

#include "common/base/size.h"
#include "coordinator/text/folder.h"
#include "coordinator/text/tokenizer/pipeline.h"
#include "coordinator/text/tokenizer/sentencepiece.h"

#define DIVIDER "\xEF\xB7\x90"
#define SOP "\xEF\xB7\x91"
#define EACH_MESSAGE "{% for m in messages %}{% set text = m.content or '' %}"
#define NO_OTHER_ROLE                                                                                        \
    "{% else %}{{ raise_exception('this model has no ' ~ m.role ~ ' message at this place') }}{% endif "     \
    "%}{% endfor %}"

/* clang-format off */
static const char *const templates[] = {
    [PL_CHATGLM2] = "[gMASK]" SOP EACH_MESSAGE
        "{% if m.role == 'user' and loop.index0 % 2 == 0 %}"
            "{{ '[Round ' ~ (loop.index0 // 2 + 1) ~ ']\\n\\n问：' ~ text ~ '\\n\\n答：' }}"
        "{% elif m.role == 'assistant' and loop.index0 % 2 == 1 %}{{ text ~ '\\n\\n' }}" NO_OTHER_ROLE,
    [PL_CHATGLM3] = "[gMASK]" SOP EACH_MESSAGE
        "{% if m.role in ['system', 'user', 'assistant', 'observation', 'tool'] %}"
            "<|{{ 'observation' if m.role == 'tool' else m.role }}|>{{ (m.metadata or '') ~ '\\n" DIVIDER "' ~ text }}"
        NO_OTHER_ROLE "{% if add_generation_prompt %}<|assistant|>{% endif %}",
    [PL_XVERSE] = EACH_MESSAGE
        "{% if m.role == 'assistant' %}assistant: " DIVIDER "{{ text }}<|endoftext|>"
        "{% elif m.role in ['user', 'exec', 'tool'] or (m.role == 'system' and loop.first) %}"
            "{{ ('exec' if m.role == 'tool' else m.role) ~ ': " DIVIDER "' ~ text ~ '\\n" DIVIDER "' }}"
        NO_OTHER_ROLE "{% if add_generation_prompt %}assistant: " DIVIDER "{% endif %}",
};
/* clang-format on */

/* These tokens follow the pieces of tokenizer.model, and ChatGLM2 has only the first five. `text` is what a
 * token decodes to, and `spelling` is what encodes to it, if anything does. */
enum { GMASK = 1, SOP_TOKEN = 3, CHATGLM2_TOKENS = 5, USER = 6, OBSERVATION = 8, CHATGLM3_TOKENS };
static const struct {
    const char *text, *spelling;
} chatglm_tokens[CHATGLM3_TOKENS] = {{"[MASK]", NULL},
                                     {"[gMASK]", "[gMASK]"},
                                     {"[sMASK]", NULL},
                                     {"sop", SOP},
                                     {"eop", NULL},
                                     {"<|system|>", "<|system|>"},
                                     {"<|user|>", "<|user|>"},
                                     {"<|assistant|>", "<|assistant|>"},
                                     {"<|observation|>", "<|observation|>"}};

/* The two ChatGLMs have the same config.json. ChatGLM3 is known by its name or its roles in
 * tokenizer_config.json. */
pl_custom_code pl_custom_code_of(const char *name, const char *folder) {
    if (!name) return PL_NO_CUSTOM_CODE;
    if (strcmp(name, "xverse") == 0) return PL_XVERSE;
    if (!pl_file_exists(pl_folder_file(folder, "tokenizer.model").text)) return PL_NO_CUSTOM_CODE;
    pl_buffer text = {0};
    pl_file_read_text(pl_folder_file(folder, "tokenizer_config.json").text, 16 * PL_MIB, &text,
                      &(pl_status){0});
    bool is_chatglm3 =
        strcasestr(pl_buffer_text(&text), "chatglm3") || strstr(pl_buffer_text(&text), "<|user|>");
    pl_buffer_free(&text);
    return is_chatglm3 ? PL_CHATGLM3 : PL_CHATGLM2;
}

static bool add_spelling(pl_tokenizer *t, const char *spelling, int32_t id, pl_status *st) {
    return !spelling || pl_added_insert(&t->added_raw, pl_slice_of(spelling), (pl_added_token){.id = id}) ||
           pl_fail_memory(st);
}

static bool add_chatglm_tokens(pl_tokenizer *t, int32_t count, pl_status *st) {
    int32_t first = (int32_t)pl_tokenizer_id_count(t);
    for (int32_t i = 0; i < count; i++)
        if (!pl_token_texts_set(&t->texts, first + i, pl_slice_of(chatglm_tokens[i].text), true, st) ||
            !add_spelling(t, chatglm_tokens[i].spelling, first + i, st))
            return false;
    pl_buffer_truncate(&t->before, 0);
    pl_buffer_append(&t->before, (const int32_t[]){first + GMASK, first + SOP_TOKEN}, 2 * sizeof(int32_t));
    return !t->before.failed || pl_fail_memory(st);
}

/* ChatGLM's settings are not applied, because they list `sop` as an added token, which would then be found
 * inside ordinary words. */
static pl_tokenizer *load_bare_pieces(const char *folder, pl_status *st) {
    json_t *vocabulary = pl_sentencepiece_read(pl_folder_file(folder, "tokenizer.model").text, st);
    pl_tokenizer *t = vocabulary ? pl_tokenizer_from_json(vocabulary, NULL, st) : NULL;
    json_decref(vocabulary);
    return t;
}

pl_tokenizer *pl_custom_code_tokenizer(pl_custom_code code, const char *folder, pl_status *st) {
    bool chatglm = code == PL_CHATGLM2 || code == PL_CHATGLM3;
    pl_tokenizer *t = chatglm ? load_bare_pieces(folder, st) : pl_tokenizer_load(folder, st);
    if (!t || code == PL_NO_CUSTOM_CODE) return t;
    if (add_spelling(t, DIVIDER, -1, st) &&
        (!chatglm || add_chatglm_tokens(t, code == PL_CHATGLM2 ? CHATGLM2_TOKENS : CHATGLM3_TOKENS, st)))
        return t;
    pl_tokenizer_free(t);
    return NULL;
}

/* An XVERSE that has a template of its own keeps it. ChatGLM's own template is never used, because it cannot
 * mark the parts that are encoded separately. */
pl_chat_template *pl_custom_code_template(pl_custom_code code, const char *folder, const char *file,
                                          pl_status *st) {
    if (file || code == PL_NO_CUSTOM_CODE || (code == PL_XVERSE && pl_chat_template_present(folder)))
        return pl_chat_template_load(folder, file, st);
    json_t *config = json_pack("{ss}", "chat_template", templates[code]);
    if (!config) pl_fail_memory(st);
    pl_chat_template *t = config ? pl_chat_template_from_json(config, NULL, st) : NULL;
    json_decref(config);
    return t;
}

size_t pl_custom_code_end_tokens(pl_custom_code code, const pl_tokenizer *t, int32_t ends[2]) {
    if (code != PL_CHATGLM3 || !t) return 0;
    int32_t first = (int32_t)pl_tokenizer_id_count(t) - CHATGLM3_TOKENS;
    ends[0] = first + USER;
    ends[1] = first + OBSERVATION;
    return 2;
}
