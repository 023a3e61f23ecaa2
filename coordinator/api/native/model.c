/* model.c: the method GetModel. */
#include "coordinator/api/native/methods.h"
#include "coordinator/api/native/request.h"

void pl_native_get_model(pl_rpc *rpc, const void *message) {
    const Plimsoll__V1__GetModelRequest *request = message;
    if (!pl_native_check_model(rpc, request->model)) return;
    const pl_plan *plan = pl_native_loaded_plan(rpc);
    if (!plan) return;
    const pl_frontend_config *config = &pl_rpc_frontend(rpc)->config;
    ProtobufCBinaryData *names = pl_rpc_take(rpc, config->model_name_count, sizeof *names);
    if (!names) return;
    for (size_t i = 0; i < config->model_name_count; i++) names[i] = pl_string_field(config->model_names[i]);

    pl_abilities can = pl_engine_abilities(pl_rpc_engine(rpc));
    Plimsoll__V1__Capabilities capabilities = PLIMSOLL__V1__CAPABILITIES__INIT;
    capabilities.text = can.text;
    capabilities.chat = can.chat;
    capabilities.tools = can.tools;
    capabilities.reasoning = can.reasoning;
    capabilities.constraints = can.constraints;
    capabilities.suffix = can.suffix;

    Plimsoll__V1__GetModelReply reply = PLIMSOLL__V1__GET_MODEL_REPLY__INIT;
    reply.names = names;
    reply.n_names = config->model_name_count;
    reply.max_model_len = plan->settings.max_model_len;
    reply.capabilities = &capabilities;
    reply.tool_call_parser = pl_string_field(pl_call_format_name(can.format.calls));
    reply.reasoning_parser = pl_string_field(pl_reasoning_format_name(can.format.reasoning));
    pl_rpc_reply(rpc, &reply.base);
}
