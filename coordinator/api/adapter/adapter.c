/* adapter.c: reads a dialect's request as a chat, and then submits it or counts its tokens. */
#include "coordinator/api/adapter/adapter.h"

#include "coordinator/api/call_id.h"
#include "coordinator/api/conversation.h"

/* What a piece of the answer may take beyond a small message. */
#define ALLOWANCE_BYTES (32 * PL_KIB)

/* What becomes of a request that has been read. */
typedef void outcome(pl_adapter *a, pl_request *r, pl_status *st);

void pl_adapter_read_limit(pl_adapter *a, pl_form *f, const char *name, pl_request *r) {
    if (!pl_form_integer(f, name, &a->max_tokens)) return;
    if (a->max_tokens < 0) pl_form_refuse(f, name, "0 or more");
    r->max_length = r->sampling.max_tokens = 0;
    r->sampling.has_max_tokens = a->max_tokens == 0;
    r->sampling.default_max_tokens = (uint32_t)PL_MIN(a->max_tokens, (int64_t)UINT32_MAX);
}

/* A chat has these, but no answer in a dialect has a place for what they ask. */
static void check_chat_options(pl_form *f, const pl_conversation *c, const pl_sampling_params *p) {
    const char *name = p->n != 1                ? "n"
                       : p->best_of > 1         ? "best_of"
                       : p->has_prompt_logprobs ? "prompt_logprobs"
                       : c->as_function_call    ? "functions"
                       : c->hides_reasoning     ? "include_reasoning"
                                                : NULL;
    if (name) pl_form_refuse(f, name, "left out here; /v1/chat/completions takes it");
}

static void read_request(pl_adapter *a, const pl_dialect *dialect, const json_t *body, pl_form *f,
                         outcome *use) {
    pl_request r = pl_engine_defaults(a->engine);
    r.tenant = pl_exchange_tenant(a->exchange);
    pl_draft draft = {.form = f};
    pl_conversation conversation = {0};
    pl_form_flag(f, "stream", &a->stream);
    dialect->translate(a, &draft, &r);
    pl_draft_finish(&draft);
    pl_form_sampling(f, PL_CHAT_API, &r.sampling);
    pl_read_chat(f, a->engine, &conversation, &r);
    check_chat_options(f, &conversation, &r.sampling);
    if (pl_form_close(f)) dialect->review(a, body, &r, f->st);
    if (pl_form_ok(f)) use(a, &r, f->st);
    pl_buffer_free(&conversation.text);
    pl_draft_free(&draft);
}

static void receive(pl_exchange *x, const pl_dialect *dialect, outcome *use) {
    json_t *body = pl_exchange_parse(x, pl_exchange_body(x));
    if (!body) return;
    pl_status st = {0};
    pl_form f = pl_form_open(body, false, pl_exchange_scratch(x), &st);
    pl_slice model = {"", 0};
    pl_form_text(&f, "model", &model);
    pl_adapter *a = pl_exchange_state(x);
    *a = (pl_adapter){.stencils = dialect->stencils,
                      .exchange = x,
                      .engine = pl_exchange_frontend(x)->engine,
                      .model = pl_exchange_find_model(x, model),
                      .id_seed = pl_call_id_seed()};
    if (a->model && pl_form_ok(&f) && pl_engine_is_serving(a->engine, &st)) {
        read_request(a, dialect, body, &f, use);
    } else {
        pl_form_close(&f);
    }
    if (st.code != PL_OK) pl_exchange_fail(x, &st);
}

static void submit(pl_adapter *a, pl_request *r, pl_status *st) {
    r->replayable = true;
    r->unstreamed = !a->stream;
    r->token_by_token = r->sampling.has_logprobs;
    r->reader_bytes += ALLOWANCE_BYTES;
    a->reader.call = pl_engine_submit(a->engine, r, pl_exchange_wake, a->exchange, st);
    if (!a->reader.call) return;
    pl_exchange_set_allowance(a->exchange, ALLOWANCE_BYTES);
    a->out = pl_exchange_respond(a->exchange, 200, a->stream ? PL_EVENTS_TYPE : PL_JSON_TYPE);
    a->run = pl_stencil_start(a->stream ? a->stencils->stream : a->stencils->whole, a->stencils->slots,
                              pl_adapter_slots);
}

static void count_tokens(pl_adapter *a, pl_request *r, pl_status *st) {
    pl_buffer tokens = {0};
    if (pl_engine_tokenize(a->engine, r->prompts, r->add_special_tokens, &tokens, st)) {
        a->reader.reply.prompt_tokens = (uint32_t)(tokens.size / sizeof(int32_t));
        a->out = pl_exchange_respond(a->exchange, 200, PL_JSON_TYPE);
        pl_adapter_write(a, a->stencils->token_count);
    }
    pl_buffer_free(&tokens);
}

void pl_adapter_answer(pl_exchange *x, const pl_dialect *dialect) {
    receive(x, dialect, submit);
}

void pl_adapter_count_tokens(pl_exchange *x, const pl_dialect *dialect) {
    receive(x, dialect, count_tokens);
}

void pl_adapter_release(pl_exchange *x) {
    pl_adapter *a = pl_exchange_state(x);
    pl_call_release(a->reader.call);
}
