/* output.c: a response and its events. The events that close an item repeat its text, and the last one
 * repeats every item, so each of those is another pass over the engine's tokens. */
#include <time.h>

#include "coordinator/api/logprobs.h"
#include "coordinator/api/responses/responses.h"

#define SETTINGS_PIECE_BYTES (4 * PL_KIB)

/* clang-format off */
#define EVENT(type, members) PL_EVENT(type, ",'sequence_number':$SEQUENCE," members)
#define ITEM_EVENT(type, item) EVENT(type, "'output_index':$INDEX,'item':" item)
#define PIECE_EVENT(type, members) EVENT(type, "'output_index':$INDEX,'item_id':'$PREFIX$ITEM_ID'," members)
#define PART_EVENT(type, members) PIECE_EVENT(type, "'content_index':0," members)

#define RESPONSE(members)                                                                                    \
    "{'id':'resp_$ID','object':'response','created_at':$CREATED,'model':$MODEL,'background':false,"          \
    "'previous_response_id':null,'service_tier':'default','truncation':'disabled'," members "}"
#define PENDING                                                                                              \
    RESPONSE("$SETTINGS,'output':[],'status':'in_progress',"                                                 \
             "'error':null,'incomplete_details':null,'usage':null")
#define FINISHED                                                                                             \
    RESPONSE("$SETTINGS,'output':[$ITEMS],$OUTCOME,'error':null,'usage':{"                                   \
             "'input_tokens':$PROMPT_TOKENS,"                                                                \
             "'input_tokens_details':{'cached_tokens':$CACHED_TOKENS,'cache_write_tokens':0},"               \
             "'output_tokens':$OUTPUT_TOKENS,"                                                               \
             "'output_tokens_details':{'reasoning_tokens':$REASONING_TOKENS},"                               \
             "'total_tokens':$TOTAL_TOKENS}")
/* An error must be written at once, so this leaves out all that may be long. */
#define FAILED                                                                                               \
    RESPONSE("'tools':[],'tool_choice':'auto','parallel_tool_calls':true,'output':[],'status':'failed',"     \
             "'error':{'code':'$FAILURE','message':$MESSAGE}")

#define ITEM(type, members) "{'id':'$PREFIX$ITEM_ID','type':'" type "'," members "}"
#define MESSAGE(content, status)                                                                             \
    ITEM("message", "'role':'assistant','content':[" content "],'status':'" status "'")
#define TEXT(text, logprobs)                                                                                 \
    "{'type':'output_text','text':'" text "','annotations':[],'logprobs':[" logprobs "]}"
#define REASONING(content, more) ITEM("reasoning", "'summary':[],'content':[" content "]," more)
#define THOUGHT(text) "{'type':'reasoning_text','text':'" text "'}"
#define CALL(type, members) ITEM(type, "'call_id':'call_$ITEM_ID',$TOOL," members)

static const char message_events[] =
    ITEM_EVENT("response.output_item.added", MESSAGE("", "in_progress"))
    PART_EVENT("response.content_part.added", "'part':" TEXT("", ""))
    "$DELTAS"
    PART_EVENT("response.output_text.done", "'text':'$TEXT','logprobs':[$BRIEF_LOGPROBS]")
    PART_EVENT("response.content_part.done", "'part':" TEXT("$TEXT", "$LOGPROBS"))
    ITEM_EVENT("response.output_item.done", "$ITEM");

static const char reasoning_events[] =
    ITEM_EVENT("response.output_item.added", REASONING("", "'status':'in_progress'"))
    PART_EVENT("response.content_part.added", "'part':" THOUGHT(""))
    "$DELTAS"
    PART_EVENT("response.reasoning_text.done", "'text':'$TEXT'")
    PART_EVENT("response.content_part.done", "'part':" THOUGHT("$TEXT"))
    ITEM_EVENT("response.output_item.done", "$ITEM");

static const char function_call[] = CALL("function_call", "'arguments':'$TEXT','status':'$ITEM_STATUS'");
static const char function_call_events[] =
    ITEM_EVENT("response.output_item.added", CALL("function_call", "'arguments':'','status':'in_progress'"))
    "$DELTAS"
    PIECE_EVENT("response.function_call_arguments.done", "'arguments':'$TEXT'")
    ITEM_EVENT("response.output_item.done", "$ITEM");

static const char custom_call[] = CALL("custom_tool_call", "'input':'$INPUT'");
static const char custom_call_delta[] =
    PIECE_EVENT("response.custom_tool_call_input.delta", "'delta':'$INPUT_DELTA'");
static const char custom_call_events[] =
    ITEM_EVENT("response.output_item.added", CALL("custom_tool_call", "'input':''"))
    "$INPUT_DELTAS"
    PIECE_EVENT("response.custom_tool_call_input.done", "'input':'$INPUT'")
    ITEM_EVENT("response.output_item.done", "$ITEM");

static const char completed_event[] = EVENT("response.completed", "'response':" FINISHED);
static const char incomplete_event[] = EVENT("response.incomplete", "'response':" FINISHED);
/* clang-format on */

/* The response */

static void put_sequence_number(pl_adapter *a) {
    pl_json_put_integer(&(pl_json_writer){.out = a->out}, NULL, pl_responses_of(a)->event_count++);
}

static int64_t created(const pl_adapter *a) {
    return ((const pl_responses *)a)->created;
}

static int64_t now(const pl_adapter *a) {
    (void)a;
    return time(NULL);
}

static int64_t total_tokens(const pl_adapter *a) {
    return (int64_t)a->reader.reply.prompt_tokens + a->reader.reply.completion_tokens;
}

/* Writes what lies between the object's braces. */
static pl_call_state put_settings(pl_adapter *a, pl_round *round) {
    pl_responses *s = pl_responses_of(a);
    if (round->first) s->settings_written = 1;
    size_t bytes = PL_MIN(s->settings.size - 1 - s->settings_written, SETTINGS_PIECE_BYTES);
    pl_buffer_append(a->out, s->settings.data + s->settings_written, bytes);
    s->settings_written += bytes;
    return s->settings_written < s->settings.size - 1 ? PL_CALL_REPLY : PL_CALL_DONE;
}

static const char *outcome(pl_adapter *a) {
    return a->reader.reply.finish == PL_FINISH_LENGTH
               ? "'status':'incomplete','incomplete_details':{'reason':'max_output_tokens'}"
               : "'status':'completed','incomplete_details':null,'completed_at':$NOW";
}

static const char *last_event(pl_adapter *a) {
    bool is_incomplete = a->reader.reply.finish == PL_FINISH_LENGTH;
    pl_items_restart(&a->reader);
    return is_incomplete ? incomplete_event : completed_event;
}

/* Items */

static const pl_tool_alias *alias_of_call(pl_adapter *a) {
    return pl_responses_find_alias(pl_responses_of(a), pl_item_name(&a->reader.item));
}

static bool is_custom_call(pl_adapter *a) {
    const pl_tool_alias *alias = alias_of_call(a);
    return alias && alias->custom;
}

static const char *id_prefix(pl_adapter *a) {
    pl_item_kind kind = a->reader.item.kind;
    return kind == PL_CONTENT_ITEM ? "msg_" : kind == PL_REASONING_ITEM ? "rs_" : "fc_";
}

static const char *item_status(pl_adapter *a) {
    return pl_items_cut_short(&a->reader) ? "incomplete" : "completed";
}

static const char *seal(pl_adapter *a) {
    return pl_responses_of(a)->seals_reasoning ? ",'encrypted_content':'" PL_SEAL "$TEXT'" : "";
}

static const char *call(pl_adapter *a) {
    return is_custom_call(a) ? custom_call : function_call;
}

static const char *call_events(pl_adapter *a) {
    return is_custom_call(a) ? custom_call_events : function_call_events;
}

static void put_tool(pl_adapter *a) {
    const pl_tool_alias *alias = alias_of_call(a);
    pl_slice name = pl_item_name(&a->reader.item);
    pl_json_writer w = {.out = a->out};
    pl_buffer_append_text(a->out, "\"name\":");
    pl_json_put_string(&w, NULL, pl_slice_between(name, alias ? alias->name_start : 0, name.size));
    if (!alias || alias->namespace_bytes == 0) return;
    pl_buffer_append_text(a->out, ",\"namespace\":");
    pl_json_put_string(&w, NULL, pl_slice_between(name, 0, alias->namespace_bytes));
}

/* A custom tool's input */

static pl_call_state read_input(pl_adapter *a, pl_round *round, const char *stencil) {
    pl_custom_input *input = &pl_responses_of(a)->custom_input;
    if (round->first) pl_custom_input_start(input);
    pl_call_state state = pl_adapter_read(a, round);
    if (state != PL_CALL_REPLY) return state;
    pl_custom_input_feed(input, a->reader.piece.text);
    a->out->failed |= input->text.failed;
    if (input->text.size > 0) round->stencil = stencil;
    return state;
}

static pl_call_state put_input(pl_adapter *a, pl_round *round) {
    return read_input(a, round, "$INPUT_DELTA");
}

static pl_call_state stream_input(pl_adapter *a, pl_round *round) {
    return read_input(a, round, custom_call_delta);
}

static void put_input_delta(pl_adapter *a) {
    pl_buffer_append_slice(a->out, pl_slice_of_buffer(&pl_responses_of(a)->custom_input.text));
}

/* Logprobs. Those of the events about a text are brief, which is to say that they have no bytes. */

static void put_score(pl_adapter *a, bool brief) {
    if (!a->reader.piece.score) return;
    pl_put_token_logprobs(&(pl_json_writer){.out = a->out}, a->engine, a->reader.piece.score,
                          a->reader.reply.logprob_alternatives, (pl_token_spelling){.omits_bytes = brief});
}

static pl_call_state list_scores(pl_adapter *a, const pl_round *round, bool brief) {
    pl_responses *s = pl_responses_of(a);
    if (round->first) s->listed_logprob = false;
    pl_call_state state = s->has_logprobs ? pl_adapter_read(a, round) : PL_CALL_DONE;
    if (state != PL_CALL_REPLY || !a->reader.piece.score) return state;
    if (s->listed_logprob) pl_buffer_append_text(a->out, ",");
    s->listed_logprob = true;
    put_score(a, brief);
    return state;
}

static void put_delta_logprob(pl_adapter *a) {
    put_score(a, true);
}

static pl_call_state put_brief_logprobs(pl_adapter *a, pl_round *round) {
    return list_scores(a, round, true);
}

static pl_call_state put_logprobs(pl_adapter *a, pl_round *round) {
    return list_scores(a, round, false);
}

/* Errors */

static void put_message(pl_adapter *a) {
    pl_json_put_text(&(pl_json_writer){.out = a->out}, NULL, a->error_message);
}

static const char *failure_code(pl_adapter *a) {
    return a->error_status >= 500   ? "server_error"
           : a->error_status == 429 ? "rate_limit_exceeded"
                                    : "invalid_prompt";
}

static const pl_slot slots[] = {
    {"SEQUENCE", .put = put_sequence_number},
    {"PREFIX", .choose = id_prefix},
    {"DELTA_LOGPROB", .put = put_delta_logprob},
    {"CREATED", .number = created},
    {"NOW", .number = now},
    {"TOTAL_TOKENS", .number = total_tokens},
    {"SETTINGS", .repeat = put_settings},
    {"OUTCOME", .choose = outcome},
    {"LAST_EVENT", .choose = last_event},
    {"ITEM_STATUS", .choose = item_status},
    {"SEAL", .choose = seal},
    {"CALL", .choose = call},
    {"CALL_EVENTS", .choose = call_events},
    {"TOOL", .put = put_tool},
    {"INPUT", .repeat = put_input},
    {"INPUT_DELTAS", .repeat = stream_input},
    {"INPUT_DELTA", .put = put_input_delta},
    {"BRIEF_LOGPROBS", .repeat = put_brief_logprobs},
    {"LOGPROBS", .repeat = put_logprobs},
    {"MESSAGE", .put = put_message},
    {"FAILURE", .choose = failure_code},
    {0},
};

/* clang-format off */
const pl_answer_stencils pl_responses_stencils = {
    .slots = slots,
    .whole = FINISHED,
    .stream = EVENT("response.created", "'response':" PENDING)
              EVENT("response.in_progress", "'response':" PENDING)
              "$ITEM_EVENTS$LAST_EVENT",
    /* OpenAI's clients raise an error only for an event that has the member `error`. */
    .stream_error = EVENT("error", "'code':'$FAILURE','message':$MESSAGE,'param':null,"
                                   "'error':{'code':'$FAILURE','message':$MESSAGE,'param':null}")
                    EVENT("response.failed", "'response':" FAILED),
    .token_count = "{'object':'response.input_tokens','input_tokens':$PROMPT_TOKENS}",
    .items[PL_CONTENT_ITEM] = {
        .whole = MESSAGE(TEXT("$TEXT", "$LOGPROBS"), "$ITEM_STATUS"),
        .events = message_events,
        .delta = PART_EVENT("response.output_text.delta", "'delta':'$DELTA','logprobs':[$DELTA_LOGPROB]")},
    .items[PL_REASONING_ITEM] = {
        .whole = REASONING(THOUGHT("$TEXT"), "'status':'$ITEM_STATUS'$SEAL"),
        .events = reasoning_events,
        .delta = PART_EVENT("response.reasoning_text.delta", "'delta':'$DELTA'")},
    .items[PL_CALL_ITEM] = {
        .whole = "$CALL",
        .events = "$CALL_EVENTS",
        .delta = PIECE_EVENT("response.function_call_arguments.delta", "'delta':'$DELTA'")},
};
/* clang-format on */
