/* answer.c: reads what a completion and a chat have in common, and submits either to the engine. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>

#include "coordinator/api/logprobs.h"
#include "coordinator/api/openai/routes.h"

/* What a reply's JSON may take beyond a small message. */
#define TEXT_ALLOWANCE_BYTES (16 * PL_KIB)
#define LOGPROBS_ALLOWANCE_BYTES (48 * PL_KIB)
#define PARTS_ALLOWANCE_BYTES (16 * PL_KIB) /* more, for reasoning, which is sent twice, or for calls */

/* Fields that both routes have */

const pl_answer_field pl_no_logprobs_field = {.key = "logprobs", .kind = PL_NULL_FIELD};

static void write_prompt_logprobs(pl_answer *a, const pl_reply *reply) {
    for (size_t i = 0; i < reply->prompt_logprob_count; i++)
        pl_put_ranked_logprobs(&a->json, a->engine, &reply->prompt_logprobs[i],
                               reply->prompt_logprob_alternatives);
}

const pl_answer_field pl_prompt_logprobs_field = {
    .key = "prompt_logprobs", .kind = PL_LIST_FIELD, .write = write_prompt_logprobs};

static void write_token_ids(pl_answer *a, const pl_reply *reply) {
    for (size_t i = 0; i < reply->token_count; i++) pl_json_put_integer(&a->json, NULL, reply->tokens[i]);
}

static const pl_answer_field token_ids_field = {
    .key = "token_ids", .kind = PL_LIST_FIELD, .write = write_token_ids};

static void begin_prompt_token_ids(pl_answer *a) {
    a->unwritten_ids = pl_call_prompt_tokens(a->call, a->choice / a->n, &a->unwritten_id_count);
}

const pl_answer_field pl_prompt_token_ids_field = {
    .key = "prompt_token_ids", .kind = PL_LIST_FIELD, .begin = begin_prompt_token_ids, .once = true};

/* The request */

static void read_stream_options(pl_answer *a, pl_form *f) {
    json_t *given = pl_form_value(f, "stream_options");
    if (given && !json_is_object(given)) pl_form_refuse(f, "stream_options", "an object");
    pl_form options = pl_form_open(given, false, f->scratch, f->st);
    pl_form_flag(&options, "include_usage", &a->include_usage);
    pl_form_flag(&options, "continuous_usage_stats", &a->continuous_usage);
    pl_form_flag(&options, "include_obfuscation", &(bool){0}); /* It only asks for padding. */
    pl_form_close(&options);
}

pl_answer *pl_answer_open(pl_exchange *x, pl_form *f, const char *id_prefix, pl_request *r) {
    pl_answer *a = pl_exchange_state(x);
    pl_frontend *frontend = pl_exchange_frontend(x);
    pl_slice model = {"", 0};
    pl_form_text(f, "model", &model);
    *a = (pl_answer){.exchange = x,
                     .engine = frontend->engine,
                     .model = pl_exchange_find_model(x, model),
                     .created = time(NULL)};
    if (!a->model) return NULL;
    /* The engine has the model's defaults only once it is serving. */
    if (pl_form_ok(f)) pl_engine_is_serving(a->engine, f->st);
    *r = pl_engine_defaults(a->engine);
    r->tenant = pl_exchange_tenant(x);

    uint64_t random[2] = {0};
    if (getrandom(random, sizeof random, 0) != sizeof random) random[0] = (uint64_t)pl_now_ns();
    snprintf(a->id, sizeof a->id, "%s-%016" PRIx64 "%016" PRIx64, id_prefix, random[0], random[1]);

    pl_form_flag(f, "stream", &a->stream);
    pl_form_flag(f, "return_token_ids", &a->token_ids);
    pl_form_flag(f, "return_tokens_as_token_ids", &a->tokens_as_ids);
    read_stream_options(a, f);
    return a;
}

void pl_answer_add(pl_answer_fields *fields, const pl_answer_field *field) {
    PL_ASSERT(fields->count < PL_COUNT(fields->items));
    fields->items[fields->count++] = field;
}

void pl_answer_submit(pl_answer *a, pl_request *r) {
    bool scored = r->sampling.has_logprobs || r->sampling.has_prompt_logprobs;
    if (a->token_ids) pl_answer_add(&a->fields, &token_ids_field);
    a->skips_empty_events = !scored && !a->token_ids;
    a->n = (uint32_t)PL_MIN(PL_MAX(r->sampling.n, 1), PL_MAX_CHOICES); /* The engine refuses any other n. */
    a->choice_count = a->n * (uint32_t)PL_MIN(r->prompt_count, PL_MAX_PROMPTS);
    size_t allowance = scored ? LOGPROBS_ALLOWANCE_BYTES : TEXT_ALLOWANCE_BYTES;
    if (a->is_chat && (!a->hides_reasoning || r->tool_use.count > 0)) allowance += PARTS_ALLOWANCE_BYTES;
    r->reader_bytes = allowance;
    r->unstreamed = !a->stream;

    pl_status st = {0};
    a->call = pl_engine_submit(a->engine, r, pl_exchange_wake, a->exchange, &st);
    if (!a->call) {
        pl_exchange_fail(a->exchange, &st);
        return;
    }
    pl_exchange_set_allowance(a->exchange, allowance);
    a->json.out = pl_exchange_respond(a->exchange, 200, a->stream ? PL_EVENTS_TYPE : PL_JSON_TYPE);
}

void pl_openai_release(pl_exchange *x) {
    pl_answer *a = pl_exchange_state(x);
    pl_call_release(a->call);
}
