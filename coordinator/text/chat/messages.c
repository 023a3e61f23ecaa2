#include "coordinator/text/chat/messages.h"

#include "common/base/size.h"
#include "coordinator/text/jinja/print.h"

static pl_value name_of(const char *name) {
    return pl_value_string(pl_slice_of(name));
}

pl_value *pl_message_field(pl_sandbox *s, const pl_value *dict, const char *name) {
    return dict && dict->kind == PL_VALUE_DICT ? pl_value_find(s, dict->dict, name_of(name)) : NULL;
}

pl_value_list pl_message_list(pl_sandbox *s, const pl_value *dict, const char *name) {
    const pl_value *list = pl_message_field(s, dict, name);
    return list && list->kind == PL_VALUE_LIST ? list->list : (pl_value_list){0};
}

void pl_message_set(pl_sandbox *s, pl_value *dict, const char *name, pl_value value) {
    if (!dict || dict->kind != PL_VALUE_DICT) return;
    if (!pl_message_field(s, dict, name)) {
        pl_value_pair *grown = pl_sandbox_take(s, dict->dict.count + 1, sizeof *grown);
        for (size_t i = 0; i < dict->dict.count; i++) grown[i] = dict->dict.pairs[i];
        dict->dict.pairs = grown;
    }
    pl_value_put(s, &dict->dict, name_of(name), value);
}

void pl_message_write_json(pl_sandbox *s, pl_value value) {
    const pl_json_style style = {.item_separator = pl_slice_of(", "), .key_separator = pl_slice_of(": ")};
    pl_print_tojson(s, value, &style);
}

static void drop_null_fields(pl_value_dict *message) {
    size_t kept = 0;
    for (size_t i = 0; i < message->count; i++)
        if (message->pairs[i].value.kind != PL_VALUE_NONE) message->pairs[kept++] = message->pairs[i];
    message->count = kept;
}

bool pl_message_has_prose_beside_calls(pl_sandbox *s, const pl_value *message) {
    const pl_value *content = pl_message_field(s, message, "content");
    return pl_message_list(s, message, "tool_calls").count > 0 && content &&
           content->kind == PL_VALUE_STRING && content->text.size > 0;
}

/* Templates and clients have three names for an assistant's reasoning. A client may leave one of them empty
 * beside another that is not. */
static void alias_reasoning(pl_sandbox *s, pl_value *message) {
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    pl_value reasoning = pl_value_none();
    for (size_t i = 0; !pl_value_truth(reasoning) && i < PL_COUNT(names); i++) {
        const pl_value *given = pl_message_field(s, message, names[i]);
        if (given) reasoning = *given;
    }
    if (reasoning.kind == PL_VALUE_NONE) return;
    /* gpt-oss's template takes such prose for the reasoning, and refuses a message that has `thinking` too.
     */
    if (!pl_message_field(s, message, "thinking") && !pl_message_has_prose_beside_calls(s, message))
        pl_message_set(s, message, "thinking", reasoning);
    pl_message_set(s, message, "reasoning_content", reasoning);
    pl_message_set(s, message, "reasoning", reasoning);
}

pl_value_list pl_messages_normalize(pl_sandbox *s, const pl_value *variables) {
    pl_value_list messages = pl_message_field(s, variables, "messages")->list;
    for (size_t i = 0; i < messages.count; i++) {
        drop_null_fields(&messages.items[i].dict);
        alias_reasoning(s, &messages.items[i]);
    }
    return messages;
}
