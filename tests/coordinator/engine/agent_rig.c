#include "tests/coordinator/engine/agent_rig.h"

#include <stdio.h>

#include "common/base/size.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/util/json_request.h"

#define SLICE(text) {text, sizeof(text) - 1}

static const pl_message question = {SLICE("user"), SLICE("Hi")}, riddle = {SLICE("riddler"), SLICE("Hi")};
const pl_prompt may_reason = {.kind = PL_PROMPT_MESSAGES, .messages = &question, .count = 1};
const pl_prompt in_reasoning = {.kind = PL_PROMPT_MESSAGES, .messages = &riddle, .count = 1};
const pl_tool tide_tool = {
    .name = SLICE("tide"),
    .parameters =
        SLICE("{\"type\": \"object\", \"properties\": {\"port\": {\"enum\": [\"Leith\", \"Hull\"]}},"
              "\"required\": [\"port\"], \"additionalProperties\": false}"),
    .strict = true};

pl_engine_text agent_text;
static pl_tokenizer *tokenizer;
static pl_chat_template *chat_template;
static pl_buffer script;

static const char template_source[] = "{% for m in messages %}<turn>{{ m.content }}{% endfor %}<turn>"
                                      "{% if messages[0].role == 'riddler' %}<think>{% endif %}"
                                      "{% if false %}</think><tool_call></tool_call>{% endif %}";

static void write_tokenizer(pl_buffer *json) {
    /* The first two are END_TOKEN and TURN_TOKEN. */
    static const struct {
        const char *text;
        bool special;
    } added[] = {{"<end>", true},        {"<turn>", true},        {"<think>", true}, {"</think>", true},
                 {"<tool_call>", false}, {"</tool_call>", false}, {" yes", false},   {"0;1;2", false}};
    pl_buffer_append_text(json, "{\"added_tokens\": [");
    for (size_t i = 0; i < PL_COUNT(added); i++)
        pl_buffer_printf(json, "%s{\"id\": %zu, \"content\": \"%s\", \"special\": %s, \"normalized\": false}",
                         i ? "," : "", 256 + i, added[i].text, added[i].special ? "true" : "false");
    pl_buffer_append_text(
        json, "], \"decoder\": {\"type\": \"Sequence\", \"decoders\": ["
              "{\"type\": \"ByteFallback\"}, {\"type\": \"Fuse\"},"
              "{\"type\": \"Strip\", \"content\": \" \", \"start\": 1, \"stop\": 0}]},"
              "\"model\": {\"type\": \"BPE\", \"byte_fallback\": true, \"merges\": [], \"vocab\": {");
    for (int byte = 0; byte < 256; byte++)
        pl_buffer_printf(json, "%s\"<0x%02X>\": %d", byte ? "," : "", byte, byte);
    pl_buffer_append_text(json, "}}}");
}

int agent_load_text(void **state) {
    (void)state;
    pl_status st = {0};
    pl_buffer text = {0};
    write_tokenizer(&text);
    json_t *root = pl_json_parse_request(text.data, text.size, PL_MIB, "the tokenizer", &st);
    json_t *config = json_pack("{s:s}", "chat_template", template_source);
    assert_succeeds(root && (tokenizer = pl_tokenizer_from_json(root, NULL, &st)), st);
    assert_succeeds(chat_template = pl_chat_template_from_json(config, NULL, &st), st);
    assert_succeeds(pl_chat_template_bind(chat_template, tokenizer, &st), st);
    json_decref(config);
    json_decref(root);
    pl_buffer_free(&text);
    return 0;
}

int agent_free_text(void **state) {
    (void)state;
    pl_buffer_free(&script);
    pl_chat_template_free(chat_template);
    pl_tokenizer_free(tokenizer);
    return 0;
}

rig_options agent_defaults(void) {
    rig_options options = rig_defaults();
    agent_text = (pl_engine_text){.tokenizer = tokenizer,
                                  .chat_template = chat_template,
                                  .end_tokens = options.end_tokens,
                                  .end_token_count = options.end_token_count};
    pl_status st = {0};
    assert_succeeds(pl_reply_format_choose(pl_slice_of(""), "hermes", "qwen3", &agent_text.format, &st), st);
    options.settings.model.vocab = AGENT_VOCAB;
    options.text = &agent_text;
    return options;
}

static void encode(const char *text, pl_buffer *tokens) {
    pl_status st = {0};
    assert_succeeds(pl_tokenizer_encode(tokenizer, text, strlen(text), false, SIZE_MAX, tokens, &st), st);
}

/* The last step of an answer that ended early may still be in flight, and would read the script. */
void say(const char *text) {
    toy_ranks_hold(rig.ranks, true);
    pl_buffer_truncate(&script, 0);
    encode(text, &script);
    rig.model->script = (const int32_t *)script.data;
    rig.model->script_length = script.size / sizeof(int32_t);
    toy_ranks_hold(rig.ranks, false);
}

int32_t token_for(const char *text) {
    pl_buffer tokens = {0};
    encode(text, &tokens);
    assert_int_equal(tokens.size, sizeof(int32_t));
    int32_t token = *(const int32_t *)tokens.data;
    pl_buffer_free(&tokens);
    return token;
}

pl_constraint constraint_of(pl_constraint_kind kind, const char *text) {
    return (pl_constraint){.kind = kind, .text = pl_slice_of(text)};
}

pl_request chat_for(const pl_prompt *prompt) {
    pl_request r = request_for(prompt, 300);
    r.sampling.ignore_eos = false;
    r.splits_reply = true;
    return r;
}

pl_request completion_for(pl_constraint_kind kind, const char *constraint) {
    static const pl_prompt prompt = {.kind = PL_PROMPT_TEXT, .text = SLICE("Go")};
    pl_request r = chat_for(&prompt);
    r.splits_reply = false;
    r.constraint = constraint_of(kind, constraint);
    return r;
}
