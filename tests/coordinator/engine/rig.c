#include "tests/coordinator/engine/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/text/tokenizer.h"

enum { MOST_CLIENTS = 64, LONGEST_PROMPT = 24000 };

rig_state rig;
static pl_tokenizer *tokenizer;
static pl_chat_template *chat_template;
static client clients[MOST_CLIENTS];
static size_t client_count;
static int32_t counting_tokens[256 + LONGEST_PROMPT];

static void write_tokenizer(FILE *file) {
    const char *byte_level = "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"use_regex\": true}";
    fprintf(file, "{\"pre_tokenizer\": %s, \"decoder\": %s, \"added_tokens\": [", byte_level, byte_level);
    fprintf(file, "{\"id\": %d, \"content\": \"<end>\", \"special\": true},", END_TOKEN);
    fprintf(file, "{\"id\": %d, \"content\": \"<turn>\", \"special\": true}],", TURN_TOKEN);
    fprintf(file, "\"model\": {\"type\": \"BPE\", \"merges\": [], \"vocab\": {");
    for (int byte = 0, spare = 256; byte < 256; byte++) {
        bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        fprintf(file, "%s\"\\u%04x\": %d", byte > 0 ? "," : "", printable ? byte : spare++, byte);
    }
    fprintf(file, "}}}");
}

static void write_template(FILE *file) {
    fputs(
        "{{ tools|map(attribute='function.name')|join }}"
        "{% for m in messages %}{% if m.role == 'cat' %}{{ raise_exception('no cats') }}{% endif %}"
        "<turn>{{ m.role }}:{{ m.content }}{{ m.tool_calls|map(attribute='function.name')|join }}{% endfor %}"
        "{% if add_generation_prompt %}<turn>{% endif %}",
        file);
}

int rig_load_text(void **state) {
    (void)state;
    static const struct {
        const char *name;
        void (*write)(FILE *);
    } files[] = {{"tokenizer.json", write_tokenizer}, {"chat_template.jinja", write_template}};
    char folder[] = "/tmp/plimsoll-engine-XXXXXX";
    assert_non_null(mkdtemp(folder));
    char paths[PL_COUNT(files)][64];
    for (size_t i = 0; i < PL_COUNT(files); i++) {
        snprintf(paths[i], sizeof paths[i], "%s/%s", folder, files[i].name);
        FILE *file = fopen(paths[i], "w");
        PL_ASSERT(file);
        files[i].write(file);
        assert_int_equal(fclose(file), 0);
    }
    pl_status st = {0};
    tokenizer = pl_tokenizer_load(folder, &st);
    chat_template = pl_chat_template_load(folder, NULL, &st);
    for (size_t i = 0; i < PL_COUNT(files); i++) unlink(paths[i]);
    rmdir(folder);
    assert_succeeds(tokenizer && chat_template, st);
    assert_succeeds(pl_chat_template_bind(chat_template, tokenizer, &st), st);
    for (size_t i = 0; i < PL_COUNT(counting_tokens); i++) counting_tokens[i] = (int32_t)(i % 256);
    return 0;
}

int rig_free_text(void **state) {
    (void)state;
    pl_chat_template_free(chat_template);
    pl_tokenizer_free(tokenizer);
    return 0;
}

static void count_failure(void *context, const pl_status *cause) {
    PL_ASSERT(context == &rig && cause->code == PL_DEVICE);
    rig.failures++;
}

rig_options rig_defaults(void) {
    static const int32_t end_tokens[] = {END_TOKEN};
    return (rig_options){.settings = {.model = {.vocab = VOCAB, .max_positions = 8192},
                                      .max_rows = 48,
                                      .max_spans = 4,
                                      .max_model_len = 512,
                                      .page_counts = {64}},
                         .config = {.max_queued_requests = MOST_CLIENTS,
                                    .max_queued_bytes = 16 * PL_MIB,
                                    .prefix_caching = true,
                                    .on_failure = count_failure,
                                    .context = &rig},
                         .end_tokens = end_tokens,
                         .end_token_count = PL_COUNT(end_tokens)};
}

void rig_start(rig_options options) {
    pl_status st = {0};
    rig.failures = 0;
    rig.ranks = toy_ranks_create(&options.settings);
    rig.model = toy_ranks_model(rig.ranks);
    rig.text = (pl_engine_text){.tokenizer = options.without_tokenizer ? NULL : tokenizer,
                                .chat_template = options.without_chat ? NULL : chat_template,
                                .no_chat_reason = "its template is missing",
                                .end_tokens = options.end_tokens,
                                .end_token_count = options.end_token_count};
    if (options.text) rig.text = *options.text;
    assert_succeeds(rig.engine = pl_engine_create(&options.config, &st), st);
    if (!options.unstarted) assert_succeeds(pl_engine_start(rig.engine, rig.ranks, &rig.text, &st), st);
}

void rig_pause(int failures) {
    WAIT_UNTIL(rig.failures == failures);
    pl_engine_pause(rig.engine);
}

void rig_restart(void) {
    pl_status st = {0};
    toy_ranks_revive(rig.ranks);
    assert_succeeds(pl_engine_restart(rig.engine, rig.ranks, &st), st);
}

int rig_stop(void **state) {
    (void)state;
    while (client_count > 0) client_close(&clients[--client_count]);
    pl_engine_stats left = rig_stats();
    pl_engine_destroy(rig.engine);
    toy_ranks_free(rig.ranks);
    assert_int_equal(left.open_calls + left.waiting_sequences + left.running_sequences + left.pages_held, 0);
    return 0;
}

void rig_nap(void) {
    usleep(200);
}

pl_engine_stats rig_stats(void) {
    return pl_engine_statistics(rig.engine);
}

static void wake(void *context) {
    pl_counter_advance(context);
}

void client_open(client *c, const pl_request *request) {
    *c = (client){0};
    c->call = pl_engine_submit(rig.engine, request, wake, &c->wakes, &c->status);
    c->state = c->call ? PL_CALL_WAIT : PL_CALL_FAILED;
    if (!c->call) return;
    c->choice_count = request->prompt_count * (size_t)request->sampling.n;
    c->choices = calloc(c->choice_count, sizeof *c->choices);
    PL_ASSERT(c->choices);
}

static void join_parts(choice *to, const pl_reply *reply) {
    static const char *const labels[] = {[PL_CONTENT_PART] = "[content]",
                                         [PL_REASONING_PART] = "[reasoning]",
                                         [PL_CALL_PART] = "[call]",
                                         [PL_ARGUMENTS_PART] = "[arguments]"};
    PL_ASSERT(reply->part_count == 0 || reply->text.size == 0);
    for (const pl_reply_part *part = reply->parts; part && part < reply->parts + reply->part_count; part++) {
        PL_ASSERT(part->text.size > 0 && pl_utf8_valid_size(part->text) == part->text.size);
        if (to->parts.size == 0 || part->kind != to->last_kind || part->kind == PL_CALL_PART)
            pl_buffer_append_text(&to->parts, labels[part->kind]);
        pl_buffer_append_slice(&to->parts, part->text);
        to->last_kind = part->kind;
    }
}

/* Appends a reply to its choice, and checks what engine.h promises of it. */
static void join(client *c, const pl_reply *reply) {
    PL_ASSERT(reply->index < c->choice_count);
    PL_ASSERT(reply->token_count <= PL_REPLY_ENTRIES && reply->prompt_logprob_count <= PL_REPLY_ENTRIES);
    choice *to = &c->choices[reply->index];
    PL_ASSERT(to->last.finish == PL_UNFINISHED);
    if (reply->prompt_logprob_count > 0) {
        PL_ASSERT(to->tokens.size == 0 &&
                  reply->prompt_logprob_first * sizeof(pl_score) == to->prompt_logprobs.size);
        pl_buffer_append(&to->prompt_logprobs, reply->prompt_logprobs,
                         reply->prompt_logprob_count * sizeof(pl_score));
    }
    pl_buffer_append(&to->text, reply->text.data, reply->text.size);
    join_parts(to, reply);
    pl_buffer_append(&to->tokens, reply->tokens, reply->token_count * sizeof(int32_t));
    if (reply->logprobs)
        pl_buffer_append(&to->logprobs, reply->logprobs, reply->token_count * sizeof(pl_score));
    PL_ASSERT(reply->completion_tokens * sizeof(int32_t) == to->tokens.size);
    to->last = *reply;
}

bool client_read(client *c) {
    while (c->state == PL_CALL_WAIT || c->state == PL_CALL_REPLY) {
        uint32_t wakes = pl_counter_read(&c->wakes);
        pl_reply reply;
        c->state = pl_call_next(c->call, &reply, &c->status);
        if (c->state == PL_CALL_REPLY) {
            join(c, &reply);
            return true;
        }
        if (c->state == PL_CALL_WAIT)
            PL_ASSERT(pl_counter_wait(&c->wakes, wakes + 1, 0, pl_now_ns() + RIG_TIMEOUT_NS));
    }
    for (size_t i = 0; c->state == PL_CALL_DONE && i < c->choice_count; i++)
        PL_ASSERT(c->choices[i].last.finish != PL_UNFINISHED);
    return false;
}

void client_finish(client *c) {
    while (client_read(c)) {
    }
}

static void forget(choice *c) {
    pl_buffer_free(&c->text);
    pl_buffer_free(&c->parts);
    pl_buffer_free(&c->tokens);
    pl_buffer_free(&c->logprobs);
    pl_buffer_free(&c->prompt_logprobs);
    *c = (choice){0};
}

void client_replay(client *c, uint32_t index) {
    forget(&c->choices[index]);
    pl_call_seek(c->call, index);
    for (pl_reply reply; pl_call_next(c->call, &reply, &c->status) == PL_CALL_REPLY;) join(c, &reply);
}

void client_release(client *c) {
    pl_call_release(c->call);
    c->call = NULL;
}

void client_close(client *c) {
    client_release(c);
    for (choice *at = c->choices; at && at < c->choices + c->choice_count; at++) forget(at);
    free(c->choices);
    c->choices = NULL;
}

client *client_submit(const pl_request *request) {
    PL_ASSERT(client_count < MOST_CLIENTS);
    client *c = &clients[client_count++];
    client_open(c, request);
    return c;
}

client *client_run(const pl_request *request) {
    client *c = client_submit(request);
    client_finish(c);
    assert_succeeds(c->state == PL_CALL_DONE, c->status);
    client_release(c);
    return c;
}

void assert_refused(const pl_request *request, pl_code code, const char *words) {
    client c;
    client_open(&c, request);
    bool replied = client_read(&c);
    client_close(&c);
    assert_false(replied);
    assert_contains(c.status.text, words);
    assert_int_equal(c.status.code, code);
}

pl_prompt text_prompt(const char *text) {
    return (pl_prompt){.kind = PL_PROMPT_TEXT, .text = {text, strlen(text)}};
}

pl_prompt counting_prompt(int32_t first, size_t count) {
    PL_ASSERT(count <= LONGEST_PROMPT);
    return (pl_prompt){.kind = PL_PROMPT_TOKENS, .tokens = counting_tokens + first % 256, .count = count};
}

pl_request request_for(const pl_prompt *prompt, int64_t max_tokens) {
    pl_request r = pl_request_defaults();
    r.prompts = prompt;
    r.prompt_count = 1;
    r.sampling.has_max_tokens = true;
    r.sampling.max_tokens = max_tokens;
    r.sampling.temperature = 0;
    r.sampling.ignore_eos = true;
    return r;
}

const char *text_of(const client *c, size_t index) {
    return pl_buffer_text(&c->choices[index].text);
}

const char *parts_of(const client *c, size_t index) {
    return pl_buffer_text(&c->choices[index].parts);
}

const int32_t *tokens_of(const client *c, size_t index) {
    return (const int32_t *)c->choices[index].tokens.data;
}

size_t token_count_of(const client *c, size_t index) {
    return c->choices[index].tokens.size / sizeof(int32_t);
}

static bool same_bytes(const pl_buffer *a, const pl_buffer *b) {
    return a->size == b->size && memcmp(pl_buffer_text(a), pl_buffer_text(b), a->size) == 0;
}

bool same_answer(const choice *a, const choice *b) {
    return same_bytes(&a->text, &b->text) && same_bytes(&a->parts, &b->parts) &&
           same_bytes(&a->tokens, &b->tokens) && same_bytes(&a->logprobs, &b->logprobs) &&
           same_bytes(&a->prompt_logprobs, &b->prompt_logprobs) && a->last.finish == b->last.finish;
}

bool is_greedy_answer(const client *c, size_t index, const pl_prompt *prompt) {
    uint64_t context = toy_context(prompt->tokens, prompt->count);
    for (size_t i = 0; i < token_count_of(c, index); i++) {
        int32_t token = toy_sample(rig.model, context, &(pl_sampler){.logprobs = -1}, NULL).token;
        if (tokens_of(c, index)[i] != token) return false;
        context = toy_extend(context, token);
    }
    return true;
}
