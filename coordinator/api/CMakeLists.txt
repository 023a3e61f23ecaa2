pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.75)

set(status_page ${PROJECT_BINARY_DIR}/generated/status_page.c)
pl_embed(pl_status_page ${CMAKE_CURRENT_SOURCE_DIR}/ops/status_page.html ${status_page})

pl_library(pl_api
  SOURCES access.c background.c form.c frontend.c json_text.c port.c scratch.c unsupported.c grpc/frames.c grpc/gate.c
          grpc/ledger.c grpc/message.c grpc/passage.c grpc/rooms.c grpc/roster.c grpc/rpc.c grpc/server.c grpc/wire.c
          http/admission.c http/clients.c http/exchange.c http/handshakes.c http/replies.c http/response.c
          http/server.c http/upload.c native/client.c native/service_generate.c native/service_plimsoll.c
          open_inference/dialects.c open_inference/inference.c open_inference/inputs.c open_inference/metadata.c
          open_inference/outputs.c open_inference/prompts.c open_inference/routes_infer.c
          open_inference/routes_metadata.c open_inference/service_v2.c open_inference/service_v2_infer.c
          open_inference/tensor.c open_inference/v2_messages.c openai/answer.c openai/chat.c openai/completions.c
          openai/conversation.c openai/models.c openai/tokens.c openai/tools.c ops/metrics.c ops/operations.c
          ops/service_health.c ops/service_reflection.c routes/grpc_services.c routes/http_routes.c ${status_page}
  DEPS pl_base pl_engine pl_util pl_net pl_proto
  SYSTEM PkgConfig::microhttpd)
target_compile_definitions(pl_api PUBLIC PL_VERSION="${PROJECT_VERSION}")
