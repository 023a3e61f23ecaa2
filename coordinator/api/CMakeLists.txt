pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.75)

set(status_page ${PROJECT_BINARY_DIR}/generated/status_page.c)
pl_embed(pl_status_page ${CMAKE_CURRENT_SOURCE_DIR}/http/status_page.html ${status_page})

pl_library(pl_api
  SOURCES access.c background.c form.c json_text.c port.c scratch.c site.c unsupported.c
          grpc/client.c grpc/frames.c grpc/gate.c grpc/ledger.c grpc/message.c grpc/methods.c grpc/passage.c
          grpc/rooms.c grpc/roster.c grpc/rpc.c grpc/server.c grpc/wire.c
          grpc/service_generate.c grpc/service_health.c grpc/service_plimsoll.c grpc/service_reflection.c
          grpc/service_v2.c grpc/service_v2_infer.c grpc/v2_messages.c
          http/admission.c http/clients.c http/exchange.c http/handshakes.c http/metrics.c http/operations.c
          http/replies.c http/response.c http/routes.c http/server.c http/upload.c ${status_page}
          inference/dialects.c inference/inference.c inference/inputs.c inference/metadata.c inference/outputs.c
          inference/prompts.c inference/routes_infer.c inference/routes_metadata.c inference/tensor.c
          openai/answer.c openai/chat.c openai/completions.c openai/conversation.c openai/models.c openai/tokens.c
          openai/tools.c
  DEPS pl_base pl_engine pl_json pl_net pl_proto
  SYSTEM PkgConfig::microhttpd)
target_compile_definitions(pl_api PUBLIC PL_VERSION="${PROJECT_VERSION}")
