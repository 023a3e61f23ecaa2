/* grpc_infer.c: ModelInfer and ModelStreamInfer. In Triton's framing, a stream's requests run side by side
 * and take turns to reply. One that fails says so in a reply, and leaves the others running. MLServer's
 * replies have no envelope to say that a request has ended or failed, so in its framing the requests reply in
 * order, and a failure ends the call. */
#include "coordinator/api/open_inference/grpc_infer.h"

#include <stdlib.h>

#include "common/base/utf8.h"
#include "coordinator/api/open_inference/grpc_tensors.h"
#include "coordinator/api/open_inference/metadata.h"
#include "coordinator/net/grpc_core.h"

struct pl_rpc_inference {
    pl_rpc_inference *next;
    pl_rpc *rpc;
    pl_inference inference;
    atomic_bool may_have_reply;
    bool in_stream;
    bool in_envelope; /* Its replies are wrapped in Triton's ModelStreamInferResponse. */
    bool raw;         /* Its outputs go in raw_output_contents. */
    bool owes_empty_reply;
    const char *model;
    size_t id_size;
    char id[PL_MAX_REQUEST_ID_BYTES];
};

static void send_response(const pl_rpc_inference *r, Inference__ModelInferResponse *response, bool last,
                          const char *error) {
    response->model_name = pl_string_field(r->model ? r->model : "");
    response->model_version = pl_string_field(PL_MODEL_VERSION);
    response->id = pl_text_field((pl_slice){r->id, r->id_size});
    if (!r->in_envelope) {
        pl_rpc_reply(r->rpc, &response->base);
        return;
    }
    Inference__InferParameter flag = INFERENCE__INFER_PARAMETER__INIT;
    flag.parameter_choice_case = INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_BOOL_PARAM;
    flag.bool_param = last;
    Inference__ModelInferResponse__ParametersEntry
        entry = INFERENCE__MODEL_INFER_RESPONSE__PARAMETERS_ENTRY__INIT,
        *entries = &entry;
    entry.key = pl_string_field("triton_final_response");
    entry.value = &flag;
    Inference__ModelInferResponse flagged = *response;
    flagged.parameters = &entries;
    flagged.n_parameters = 1;
    Inference__ModelStreamInferResponse envelope = INFERENCE__MODEL_STREAM_INFER_RESPONSE__INIT;
    envelope.error_message = pl_string_field(error);
    envelope.infer_response = &flagged;
    pl_rpc_reply(r->rpc, &envelope.base);
}

static void send_failure(const pl_rpc_inference *r, grpc_status_code code, pl_status *cause) {
    if (!r->in_envelope || pl_rpc_has_flag(r->rpc)) {
        pl_rpc_refuse(r->rpc, code, "%s", cause->text);
        return;
    }
    Inference__ModelInferResponse response = INFERENCE__MODEL_INFER_RESPONSE__INIT;
    pl_replace_invalid_bytes(cause->text);
    send_response(r, &response, true, cause->text);
}

static void push(pl_rpc_inferences *open, pl_rpc_inference *r) {
    r->next = NULL;
    *(open->first ? &open->last->next : &open->first) = r;
    open->last = r;
}

static void end(pl_rpc_inference *r) {
    pl_inference_end(&r->inference);
    free(r);
}

static void wake(void *request) {
    pl_rpc_inference *r = request;
    r->may_have_reply = true;
    pl_rpc_wake(r->rpc);
}

static bool start(pl_rpc_inference *r, const Inference__ModelInferRequest *request, pl_status *st) {
    pl_frontend *frontend = pl_rpc_frontend(r->rpc);
    pl_v2_inputs in = pl_v2_inputs_open(st);
    in.model = r->model;
    in.tenant = pl_rpc_tenant(r->rpc);
    in.many_replies = r->in_stream;
    in.mlserver_stream = r->in_stream && !r->in_envelope;
    bool ok = st->code == PL_OK &&
              (!frontend->stopping || !r->in_stream || pl_fail(st, PL_UNAVAILABLE, PL_STOPPING_TEXT)) &&
              pl_v2_read_inputs(request, &in, st) &&
              pl_inference_start(&r->inference, frontend, &in, pl_rpc_scratch(r->rpc), wake, r, st);
    pl_v2_inputs_free(&in);
    /* Triton always replies raw, and MLServer in the form of the request. */
    r->raw = request->n_raw_input_contents > 0 ||
             (r->inference.dialect != PL_MLSERVER_DIALECT && !pl_v2_is_from_mlserver(request));
    return ok;
}

static bool keep_id(pl_rpc_inference *r, pl_slice id, pl_status *st) {
    if (id.size > sizeof r->id || pl_utf8_valid_size(id) < id.size)
        return pl_fail(st, PL_INVALID, "id must be UTF-8 of up to %zu bytes", sizeof r->id);
    memcpy(r->id, id.data, id.size);
    r->id_size = id.size;
    return true;
}

static void receive(pl_rpc *rpc, const Inference__ModelInferRequest *request, bool in_stream) {
    pl_rpc_inference *r = calloc(1, sizeof *r);
    if (!r) {
        pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED, PL_NO_MEMORY_TEXT);
        return;
    }
    r->rpc = rpc;
    pl_rpc_inferences *open = pl_rpc_state(rpc);
    if (open->framing == PL_UNDECIDED_FRAMING)
        open->framing = pl_v2_is_from_mlserver(request) ? PL_MLSERVER_FRAMING : PL_TRITON_FRAMING;
    r->in_stream = in_stream;
    r->in_envelope = in_stream && open->framing == PL_TRITON_FRAMING;
    pl_status st = {0};
    bool has_id = keep_id(r, pl_field_text(request->id), &st);
    if (has_id)
        r->model = pl_v2_find_model(pl_rpc_frontend(rpc), pl_field_text(request->model_name),
                                    pl_field_text(request->model_version), &st);
    if (r->model && start(r, request, &st)) {
        push(open, r);
        return;
    }
    send_failure(r, has_id && !r->model ? GRPC_STATUS_NOT_FOUND : pl_grpc_code(st.code), &st);
    end(r);
}

void pl_v2_model_infer(pl_rpc *rpc, const void *message) {
    receive(rpc, message, false);
}

void pl_v2_model_stream_infer(pl_rpc *rpc, const void *message) {
    receive(rpc, message, true);
}

typedef enum { WAITING, REPLIED, ENDED } poll_result;

static poll_result poll_request(pl_rpc_inference *r) {
    Inference__ModelInferResponse response = INFERENCE__MODEL_INFER_RESPONSE__INIT;
    if (r->owes_empty_reply) {
        send_response(r, &response, true, "");
        return ENDED;
    }
    if (!atomic_exchange(&r->may_have_reply, false)) return WAITING;
    pl_v2_outputs outputs;
    pl_status st = {0};
    pl_call_state state = pl_inference_next(&r->inference, &outputs, &st);
    if (state == PL_CALL_WAIT) return WAITING;
    if (state == PL_CALL_FAILED) {
        send_failure(r, pl_grpc_code(st.code), &st);
        return ENDED;
    }
    r->may_have_reply = true;
    r->owes_empty_reply = outputs.last && r->in_envelope && r->inference.ends_with_empty_reply;
    bool ended = outputs.last && !r->owes_empty_reply;
    if (pl_v2_write_outputs(r->rpc, &outputs, r->raw, &response)) send_response(r, &response, ended, "");
    pl_v2_outputs_free(&outputs);
    return ended ? ENDED : REPLIED;
}

static poll_result poll_first(pl_rpc_inferences *open) {
    pl_rpc_inference *r = open->first;
    poll_result result = r ? poll_request(r) : WAITING;
    if (result != ENDED) return result;
    open->first = r->next;
    end(r);
    return ENDED;
}

/* Each request goes to the back once it has had its turn, until one has replied or all have had theirs. */
static poll_result poll_in_turn(pl_rpc_inferences *open) {
    const pl_rpc_inference *last = open->last;
    poll_result result = WAITING;
    for (bool was_last = !open->first; !was_last && result == WAITING;) {
        pl_rpc_inference *r = open->first;
        was_last = r == last;
        result = poll_first(open);
        if (result == ENDED) break;
        open->first = r->next;
        push(open, r);
    }
    return result;
}

bool pl_v2_produce_reply(pl_rpc *rpc) {
    pl_rpc_inferences *open = pl_rpc_state(rpc);
    poll_result result = open->framing == PL_MLSERVER_FRAMING ? poll_first(open) : poll_in_turn(open);
    /* Clients keep a stream open between requests, which must not hold up a drain. */
    if (!open->first && result == WAITING && pl_rpc_frontend(rpc)->stopping) pl_rpc_end_idle(rpc);
    return open->first != NULL;
}

void pl_v2_release_all(pl_rpc *rpc) {
    pl_rpc_inferences *open = pl_rpc_state(rpc);
    for (pl_rpc_inference *r; (r = open->first);) {
        open->first = r->next;
        end(r);
    }
}
