#include "coordinator/text/chat_template.h"

#include <stdlib.h>

#include "common/base/utf8.h"
#include "coordinator/text/chat/allowlist.h"
#include "coordinator/text/chat/dropped_input.h"
#include "coordinator/text/chat/fitting.h"
#include "coordinator/text/chat/markers.h"
#include "coordinator/text/chat/messages.h"
#include "coordinator/text/chat/template_files.h"
#include "coordinator/text/chat/thinking.h"
#include "coordinator/text/jinja/strings.h"
#include "coordinator/text/tokenizer/settings.h"

/* transformers appends this mark to a message that is to be continued, and cuts the prompt there. With the
 * same mark, a template treats the message as it does in transformers. The final space shows whether it
 * trims. */
#define END_WORD "CONTINUE_FINAL_MESSAGE_TAG"
#define END_MARK END_WORD " "

typedef struct {
    pl_jinja *compiled;
    pl_status fault; /* why it is NULL; zeroed if it is simply not there */
    pl_habits habits;
} variant;

struct pl_chat_template {
    variant plain, with_tools;
    json_t *defaults; /* the variables that a request may override; never changed, so threads may share it */
    pl_slice required_bos;    /* in `defaults`; empty unless every prompt must start with it */
    json_t *server_variables; /* likewise, but not trusted as the special tokens are; may be NULL */
    pl_buffer source;
    pl_controls controls;
};

/* Loading */

static bool compile(const pl_chat_template *t, const pl_template_source *source, variant *v) {
    if (!source->file) return true;
    pl_slice text = pl_slice_of_buffer(&source->text);
    v->compiled = pl_jinja_compile(text, &v->fault);
    if (!v->compiled) return pl_while(&v->fault, "reading %s", source->file);
    return pl_learn_habits(v->compiled, text, t->defaults, v == &t->with_tools, &v->habits, &v->fault);
}

static bool fail_with_fault(const variant *v, pl_status *st) {
    return pl_fail(st, v->fault.code, "%s", v->fault.text);
}

/* A fault in the model's own template for tools costs only the requests that have tools. */
static bool compile_all(pl_chat_template *t, const pl_template_sources *sources, bool is_models_own,
                        pl_status *st) {
    if (!pl_template_sources_found(sources))
        return pl_fail(st, PL_INVALID,
                       "the model has no chat template; send a prompt instead of messages, or start the "
                       "server with --chat-template");
    const pl_template_source *for_tools = sources->with_tools.file ? &sources->with_tools : &sources->plain;
    pl_buffer_append_slice(&t->source, pl_slice_of_buffer(&for_tools->text));
    if (t->source.failed) return pl_fail_memory(st);
    if (!compile(t, &sources->plain, &t->plain)) return fail_with_fault(&t->plain, st);
    return compile(t, &sources->with_tools, &t->with_tools) ||
           (is_models_own && t->with_tools.fault.code == PL_INVALID) || fail_with_fault(&t->with_tools, st);
}

static bool read_defaults(pl_chat_template *t, json_t *config, pl_status *st) {
    t->defaults = json_pack("{s:n, s:n}", "tools", "documents");
    json_t *named = json_object_get(config, "extra_special_tokens");
    if (!t->defaults || (json_is_object(named) && json_object_update(t->defaults, named) != 0))
        return pl_fail_memory(st);
    const char *key;
    json_t *value;
    json_object_foreach(config, key, value) {
        if (pl_is_special_token_key(key) && json_is_string(value) &&
            json_object_set(t->defaults, key, value) != 0)
            return pl_fail_memory(st);
    }
    bool needs_bos = json_is_true(json_object_get(config, "chat_starts_with_bos"));
    t->required_bos = pl_slice_of_json(needs_bos ? json_object_get(t->defaults, "bos_token") : NULL);
    return true;
}

static pl_chat_template *load(const char *folder, json_t *config, const char *file, pl_status *st) {
    pl_chat_template *t = calloc(1, sizeof *t);
    if (!t) pl_fail_memory(st);
    pl_template_sources sources = {0};
    bool ok = t && read_defaults(t, config, st) &&
              (file ? pl_template_sources_of_file(file, &sources, st)
                    : pl_template_sources_of_model(folder, config, &sources, st)) &&
              compile_all(t, &sources, !file, st);
    pl_template_sources_free(&sources);
    if (ok) return t;
    pl_chat_template_free(t);
    return NULL;
}

pl_chat_template *pl_chat_template_load(const char *folder, const char *file, pl_status *st) {
    json_t *config = pl_folder_tokenizer_config(folder, st);
    pl_chat_template *t = config ? load(folder, config, file, st) : NULL;
    json_decref(config);
    return t;
}

pl_chat_template *pl_chat_template_from_json(json_t *config, const char *file, pl_status *st) {
    return load(NULL, config, file, st);
}

/* A template that cannot be read counts as present, so that loading it says what is wrong. */
bool pl_chat_template_present(const char *folder) {
    pl_status st = {0};
    pl_template_sources sources = {0};
    json_t *config = pl_folder_tokenizer_config(folder, &st);
    bool present = !config || !pl_template_sources_of_model(folder, config, &sources, &st) ||
                   pl_template_sources_found(&sources);
    pl_template_sources_free(&sources);
    json_decref(config);
    return present;
}

void pl_chat_template_free(pl_chat_template *t) {
    if (!t) return;
    pl_jinja_free(t->plain.compiled);
    pl_jinja_free(t->with_tools.compiled);
    json_decref(t->defaults);
    json_decref(t->server_variables);
    pl_buffer_free(&t->source);
    pl_controls_free(&t->controls);
    free(t);
}

pl_slice pl_chat_template_source(const pl_chat_template *t) {
    return pl_slice_of_buffer(&t->source);
}

void pl_chat_template_set_variables(pl_chat_template *t, json_t *variables) {
    json_decref(t->server_variables);
    t->server_variables = json_incref(variables);
}

bool pl_chat_template_bind(pl_chat_template *t, const pl_tokenizer *tokenizer, pl_status *st) {
    pl_controls_free(&t->controls);
    const pl_jinja *variants[] = {t->plain.compiled, t->with_tools.compiled};
    for (size_t i = 0; i < PL_COUNT(variants); i++)
        if (variants[i] && !pl_find_markers(variants[i], t->defaults, tokenizer, &t->controls, st))
            return false;
    return true;
}

pl_controls pl_chat_template_controls(const pl_chat_template *t) {
    return t->controls;
}

/* Conversations */

static bool set_text(json_t *message, const char *key, pl_slice text, pl_status *st) {
    size_t valid = pl_utf8_valid_size(text);
    if (valid < text.size)
        return pl_fail(st, PL_INVALID, "a message's %s is not valid UTF-8 at byte %zu; convert it to UTF-8",
                       key, valid);
    return json_object_set_new(message, key, json_stringn_nocheck(text.size ? text.data : "", text.size)) ==
               0 ||
           pl_fail_memory(st);
}

bool pl_chat_add_message(json_t *messages, pl_slice role, pl_slice content, pl_status *st) {
    json_t *message = json_object();
    bool ok = set_text(message, "role", role, st) && set_text(message, "content", content, st) &&
              (json_array_append(messages, message) == 0 || pl_fail_memory(st));
    json_decref(message);
    return ok;
}

pl_chat pl_chat_from_json(const json_t *fields) {
    return (pl_chat){
        .messages = json_object_get(fields, "messages"),
        .tools = json_object_get(fields, "tools"),
        .variables = json_object_get(fields, "variables"),
        .add_generation_prompt = json_is_true(json_object_get(fields, "add_generation_prompt")),
        .continue_final_message = json_is_true(json_object_get(fields, "continue_final_message")),
        .reasoning_effort = pl_effort_named(pl_slice_of_json(json_object_get(fields, "reasoning_effort")))};
}

json_t *pl_chat_to_json(const pl_chat *chat) {
    return json_pack("{sO sO* sO* sb sb ss}", "messages", chat->messages, "tools", chat->tools, "variables",
                     chat->variables, "add_generation_prompt", chat->add_generation_prompt,
                     "continue_final_message", chat->continue_final_message, "reasoning_effort",
                     pl_effort_name(chat->reasoning_effort));
}

static bool check_chat(const pl_chat *chat, pl_status *st) {
    if (chat->tools && !json_is_array(chat->tools))
        return pl_fail(st, PL_INVALID, "the tools must be a list");
    if (chat->variables && !json_is_object(chat->variables))
        return pl_fail(st, PL_INVALID, "the chat template's variables must be an object");
    size_t count = json_array_size(chat->messages);
    if (count == 0) return pl_fail(st, PL_INVALID, "the conversation is empty; send at least one message");
    for (size_t i = 0; i < count; i++)
        if (!json_is_object(json_array_get(chat->messages, i)))
            return pl_fail(st, PL_INVALID, "message %zu is not an object; give it a role and a content", i);
    return !chat->continue_final_message ||
           json_is_string(json_object_get(json_array_get(chat->messages, count - 1), "content")) ||
           pl_fail(st, PL_INVALID,
                   "the last message has no text to continue; leave out continue_final_message");
}

static pl_thinking_wishes wishes_of(const pl_chat_template *t, const pl_chat *chat) {
    return (pl_thinking_wishes){.request_variables = chat->variables,
                                .effort = chat->reasoning_effort,
                                .server_variables = t->server_variables};
}

/* jansson counts references atomically, so borrowing these values is safe from any thread. */
static bool set_variables(json_t *variables, const pl_chat_template *t, const pl_habits *habits,
                          const pl_chat *chat, pl_status *st) {
    return (json_object_update(variables, t->defaults) == 0 &&
            (!t->server_variables || json_object_update(variables, t->server_variables) == 0) &&
            (!chat->variables || json_object_update(variables, (json_t *)chat->variables) == 0) &&
            pl_set_thinking_variables(habits, wishes_of(t, chat), variables) &&
            (!chat->tools || json_object_set(variables, "tools", (json_t *)chat->tools) == 0) &&
            json_object_set(variables, "messages", (json_t *)chat->messages) == 0 &&
            json_object_set_new(variables, "add_generation_prompt",
                                json_boolean(chat->add_generation_prompt)) == 0) ||
           pl_fail_memory(st);
}

/* Rendering */

static const variant *variant_for(const pl_chat_template *t, const pl_chat *chat) {
    bool has_tool_variant = t->with_tools.compiled || t->with_tools.fault.code != PL_OK;
    return chat->tools && has_tool_variant ? &t->with_tools : &t->plain;
}

int64_t pl_chat_template_thinking_limit(const pl_chat_template *t, const pl_chat *chat) {
    return pl_thinking_limit(&variant_for(t, chat)->habits, wishes_of(t, chat));
}

static bool check_variant(const variant *v, pl_status *st) {
    if (v->fault.code != PL_OK)
        fail_with_fault(v, st);
    else if (!v->compiled)
        pl_fail(st, PL_INVALID,
                "the model's only chat template is for tools; send some, or start the server with "
                "--chat-template");
    return v->compiled != NULL;
}

typedef struct {
    const json_t *defaults;
    const pl_habits *habits;
    bool continues;
    pl_slice stripped; /* the continued message without its outer white space, in the request's own memory */
} preparation;

static void prepare_variables(pl_sandbox *s, const pl_value *variables, void *context) {
    preparation *p = context;
    pl_value_list messages = pl_messages_normalize(s, variables);
    if (p->continues) {
        pl_value *content = pl_message_field(s, &messages.items[messages.count - 1], "content");
        p->stripped = pl_string_strip(s, content->text, pl_value_none(), PL_STRIP_BOTH);
        content->text = pl_sandbox_join(s, content->text, pl_slice_of(END_MARK));
    }
    pl_trust_special_tokens(s, variables, p->defaults);
    pl_trust_allowed_parts(s, messages, p->continues);
    pl_fit_chat(s, p->habits, variables);
}

static size_t find_last(pl_slice text, pl_slice part) {
    size_t last = SIZE_MAX;
    for (size_t at = 0; (at = pl_slice_find(text, at, part)) != SIZE_MAX; at += part.size) last = at;
    return last;
}

static size_t size_without_final_spaces(pl_slice text) {
    for (size_t at = text.size; at > 0 && pl_string_is_space(pl_utf8_previous(text, &at));) text.size = at;
    return text.size;
}

static bool cut_at_end_mark(pl_slice stripped, pl_buffer *prompt, pl_status *st) {
    pl_slice text = pl_slice_of_buffer(prompt);
    size_t end = find_last(text, pl_slice_of(END_WORD));
    if (end == SIZE_MAX || pl_slice_find(text, 0, stripped) == SIZE_MAX)
        return pl_fail(
            st, PL_INVALID,
            "the last message cannot be continued, since the chat template changes it or leaves it "
            "out; leave out continue_final_message");
    bool trims = !pl_slice_starts_with(pl_slice_between(text, end, text.size), pl_slice_of(END_MARK));
    pl_buffer_truncate(prompt, trims ? size_without_final_spaces(pl_slice_between(text, 0, end)) : end);
    return true;
}

/* The plan need not count this copy, since it is smaller than the sandbox that was just freed. */
static void prepend_bos(pl_slice bos, pl_taint_buffer *prompt) {
    pl_taint_slice rendered = pl_taint_view(prompt);
    if (bos.size == 0 || (pl_slice_starts_with(rendered.text, bos) &&
                          pl_is_trusted(rendered, pl_slice_between(rendered.text, 0, bos.size))))
        return;
    pl_taint_buffer longer = {0};
    pl_taint_append_as(&longer, bos, true);
    pl_taint_append(&longer, rendered.text, rendered);
    pl_taint_buffer_free(prompt);
    *prompt = longer;
}

bool pl_chat_template_render(const pl_chat_template *t, const pl_chat *chat, size_t max_bytes,
                             pl_taint_buffer *prompt, pl_status *st) {
    PL_ASSERT(prompt->text.size == 0);
    const variant *v = variant_for(t, chat);
    if (!check_chat(chat, st) || !check_variant(v, st)) return false;
    size_t room = pl_sub(max_bytes, t->required_bos.size);
    preparation p = {
        .defaults = t->defaults, .habits = &v->habits, .continues = chat->continue_final_message};
    pl_jinja_editor editor = {.edit = prepare_variables, .context = &p};
    json_t *variables = json_object();
    bool ok = set_variables(variables, t, &v->habits, chat, st) &&
              pl_check_nothing_dropped(v->compiled, &v->habits, variables, room, prompt, st) &&
              pl_jinja_render_edited(v->compiled, variables, editor, room, prompt, st) &&
              (!p.continues || cut_at_end_mark(p.stripped, &prompt->text, st));
    json_decref(variables);
    if (ok) prepend_bos(t->required_bos, prompt);
    if (ok && (!prompt->text.failed || pl_fail_memory(st))) return true;
    pl_buffer_truncate(&prompt->text, 0);
    return false;
}

bool pl_chat_template_encode(const pl_chat_template *t, const pl_tokenizer *tokenizer,
                             const pl_taint_buffer *prompt, bool add_special_tokens, pl_buffer *ids,
                             pl_status *st) {
    PL_ASSERT(t->controls.bits);
    return pl_tokenizer_encode_chat(tokenizer, pl_taint_view(prompt), t->controls, add_special_tokens, ids,
                                    st);
}

size_t pl_chat_template_render_bytes(size_t max_bytes) {
    return pl_add(pl_jinja_working_bytes(max_bytes), pl_taint_buffer_max_bytes(max_bytes));
}
