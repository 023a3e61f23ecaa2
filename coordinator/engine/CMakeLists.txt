# Whoever links it supplies steps.h: pl_ranks in the product, and a double in the engine's tests.
pl_library(pl_engine_core
  SOURCES call.c choice.c engine.c group.c histogram.c intake.c job.c loop.c prompt.c queue.c scores.c validate.c
  DEPS pl_model pl_scheduler pl_text
  SYSTEM PkgConfig::gnutls)

add_library(pl_engine INTERFACE)
target_link_libraries(pl_engine INTERFACE pl_engine_core $<TARGET_NAME_IF_EXISTS:pl_ranks>)
