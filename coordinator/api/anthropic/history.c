/* history.c: rewrites a request's system prompt and content blocks as the messages of a chat. */
#include "coordinator/api/anthropic/anthropic.h"

static void read_text_block(pl_draft *d, const json_t *block) {
    pl_slice type = pl_slice_of_json(pl_required_string(d->form, block, "a content block", "type"));
    if (!pl_slice_is(type, "text")) pl_refuse_part(d->form, "block", type);
    pl_draft_text(d, pl_slice_of_json(pl_required_string(d->form, block, "a text block", "text")));
}

/* The content may be NULL. Returns its blocks, if it is a list. */
static const json_t *read_string_content(pl_draft *d, const char *name, const json_t *content) {
    if (content && !json_is_string(content) && !json_is_array(content))
        pl_form_refuse(d->form, name, "a string or a list of blocks");
    pl_draft_text(d, pl_slice_of_json(content));
    return json_is_array(content) ? content : NULL;
}

static bool is_a(const json_t *block, const char *type) {
    return pl_slice_is(pl_member_text(block, "type"), type);
}

/* The assistant's blocks */

static void read_thinking(pl_draft *d, const json_t *block) {
    pl_slice text = pl_slice_of_json(pl_required_string(d->form, block, "a thinking block", "thinking"));
    pl_draft_reasoning(d, text.size > 0 ? text : pl_unseal(json_object_get(block, "signature")));
}

static void read_tool_use(pl_draft *d, const json_t *block) {
    json_t *id = pl_required_string(d->form, block, "a tool_use block", "id");
    const json_t *name = pl_required_string(d->form, block, "a tool_use block", "name");
    json_t *input = json_object_get(block, "input");
    if (!json_is_object(input)) pl_form_refuse(d->form, "the input of a tool_use block", "an object");
    pl_draft_call(d, id, pl_slice_of_json(name), input);
}

/* Redacted thinking is another model's, and only Anthropic can read it. */
static void read_assistant(pl_draft *d, const json_t *content) {
    pl_draft_turn(d, PL_ASSISTANT_SPEAKS);
    const json_t *blocks = read_string_content(d, "a message's content", content), *block;
    for (size_t i = 0; (block = json_array_get(blocks, i)) && pl_form_ok(d->form); i++) {
        if (is_a(block, "thinking")) {
            read_thinking(d, block);
        } else if (is_a(block, "tool_use")) {
            read_tool_use(d, block);
        } else if (!is_a(block, "redacted_thinking")) {
            read_text_block(d, block);
        }
    }
}

/* The user's blocks */

/* A client's own search for tools answers with these. */
static void read_tool_reference(pl_draft *d, pl_amendments *a, const json_t *block) {
    const json_t *name = pl_required_string(d->form, block, "a tool_reference block", "tool_name");
    pl_anthropic_load_tool(d, a, name);
    pl_draft_text(d, pl_slice_of("This tool can now be called:"));
    pl_draft_text(d, pl_slice_of_json(name));
}

/* Templates have no mark for a call that failed, so the text says so. */
static void read_tool_result(pl_draft *d, pl_amendments *a, const json_t *result) {
    pl_draft_result(d, pl_required_string(d->form, result, "a tool_result block", "tool_use_id"));
    pl_slice status = pl_member_text(result, "status");
    if (pl_slice_is(status, "running"))
        pl_form_refuse(d->form, "the status of a tool_result block",
                       "completed or failed, since a call has one result");
    if (json_is_true(json_object_get(result, "is_error")) || pl_slice_is(status, "failed"))
        pl_draft_text(d, pl_slice_of("Error:"));
    const json_t *blocks =
                     read_string_content(d, "a tool_result's content", pl_member_value(result, "content")),
                 *block;
    for (size_t i = 0; (block = json_array_get(blocks, i)) && pl_form_ok(d->form); i++) {
        if (is_a(block, "tool_reference")) {
            read_tool_reference(d, a, block);
        } else {
            read_text_block(d, block);
        }
    }
}

static void read_user(pl_draft *d, pl_amendments *a, const json_t *content) {
    if (!is_a(json_array_get(content, 0), "tool_result")) pl_draft_turn(d, PL_USER_SPEAKS);
    const json_t *blocks = read_string_content(d, "a message's content", content), *block;
    for (size_t i = 0; (block = json_array_get(blocks, i)) && pl_form_ok(d->form); i++) {
        if (is_a(block, "tool_result")) {
            read_tool_result(d, a, block);
        } else {
            if (d->speaker != PL_USER_SPEAKS) pl_draft_turn(d, PL_USER_SPEAKS);
            read_text_block(d, block);
        }
    }
}

/* The system's blocks */

/* Claude Code opens its system prompt with a line for Anthropic's billing. That may differ from one request
 * to the next, and would keep all that follows out of the prefix cache. */
static bool is_billing_header(pl_slice text) {
    return pl_slice_starts_with(text, pl_slice_of("x-anthropic-billing-header:")) &&
           !memchr(text.data, '\n', text.size - 1);
}

/* A system message that shows no text makes no turn. */
static void read_system(pl_draft *d, pl_amendments *a, const json_t *content, bool shows_text) {
    bool in_turn = shows_text && json_string_length(content) > 0;
    if (in_turn) pl_draft_turn(d, PL_SYSTEM_SPEAKS);
    if (json_is_string(content) && !in_turn) return;
    const json_t *blocks = read_string_content(d, "system", content), *block;
    for (size_t i = 0; (block = json_array_get(blocks, i)) && pl_form_ok(d->form); i++) {
        if (is_a(block, "tool_addition") || is_a(block, "tool_removal")) {
            pl_anthropic_change_tool(d, a, json_object_get(block, "tool"), is_a(block, "tool_addition"));
        } else if (shows_text && !is_billing_header(pl_member_text(block, "text"))) {
            if (!in_turn) pl_draft_turn(d, PL_SYSTEM_SPEAKS);
            in_turn = true;
            read_text_block(d, block);
        }
    }
}

static void read_system_message(pl_draft *d, pl_amendments *a, json_t *message, bool precedes_user) {
    pl_form f = pl_subform(d->form, "a message", message);
    pl_form_value(&f, "role");
    const json_t *clear_at = pl_form_word(&f, "clear_at", PL_WORDS("next_user_message", "never"));
    bool is_cleared = precedes_user && pl_slice_is(pl_slice_of_json(clear_at), "next_user_message");
    read_system(d, a, pl_form_value(&f, "content"), !is_cleared);
    pl_form config = pl_subform(&f, "a message's output_config", pl_form_value(&f, "output_config"));
    json_t *effort = pl_form_word(&config, "effort", PL_EFFORTS);
    if (effort) a->effort = effort;
    pl_form_close(&config);
    pl_form_close(&f);
}

/* The conversation */

static pl_speaker speaker_of(const json_t *message) {
    return pl_speaker_named(pl_member_text(message, "role"));
}

static void read_message(pl_draft *d, pl_amendments *a, json_t *message, bool precedes_user) {
    const json_t *content = json_object_get(message, "content");
    if (speaker_of(message) == PL_SYSTEM_SPEAKS) {
        read_system_message(d, a, message, precedes_user);
    } else if (speaker_of(message) == PL_NOBODY || !content) {
        pl_form_refuse(d->form, "each of messages",
                       "an object with a content, and the role user, assistant or system");
    } else if (speaker_of(message) == PL_USER_SPEAKS) {
        read_user(d, a, content);
    } else {
        read_assistant(d, content);
    }
}

/* The answer goes on from a last message of the assistant's. */
static void read_prefill(pl_draft *d) {
    if (d->calls) {
        pl_form_refuse(d->form, "a tool_use block", "followed by a user's message with its tool_result");
    } else if (d->content.size > 0) {
        pl_draft_supply(d, "continue_final_message", json_true());
    } else if (d->reasoning.size > 0) {
        pl_form_refuse(d->form, "a last message of the assistant's",
                       "some text to go on from, and not only thinking");
    } else {
        pl_draft_drop_turn(d);
    }
}

void pl_anthropic_read_history(pl_draft *d, pl_amendments *a) {
    read_system(d, a, pl_form_value(d->form, "system"), true);
    const json_t *messages = pl_form_list(d->form, "messages");
    size_t count = json_array_size(messages), last_user = 0;
    if (count == 0) pl_form_refuse(d->form, "messages", "a list of at least one message");
    for (size_t i = 0; i < count; i++)
        if (speaker_of(json_array_get(messages, i)) == PL_USER_SPEAKS) last_user = i;
    for (size_t i = 0; i < count && pl_form_ok(d->form); i++)
        read_message(d, a, json_array_get(messages, i), i < last_user);
    if (d->speaker == PL_ASSISTANT_SPEAKS) read_prefill(d);
}
