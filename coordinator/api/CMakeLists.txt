# What the transports and the protocols share.
pl_library(pl_api
  SOURCES access.c background.c call_id.c chat_messages.c constraint.c conversation.c form.c frontend.c logprobs.c
          port.c scratch.c tools.c unsupported.c
  DEPS pl_base pl_engine pl_net pl_sampling pl_text pl_util)
target_compile_definitions(pl_api PUBLIC PL_VERSION="${PROJECT_VERSION}")

# The two transports, the protocols, and the tables that join them.
foreach(folder http grpc openai adapter responses anthropic open_inference native ops routes)
  add_subdirectory(${folder})
endforeach()
