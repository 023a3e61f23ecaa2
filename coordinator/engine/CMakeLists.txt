# The engine's tests link a double of the ranks' steps.h, which the linker finds before the real one.
pl_library(pl_engine
  SOURCES call.c choice.c engine.c group.c histogram.c intake.c job.c loop.c prompt.c queue.c scores.c validate.c
  DEPS pl_model pl_ranks pl_sampling pl_scheduler pl_text
  SYSTEM PkgConfig::gnutls)
