# The engine's tests link a double of the ranks' steps.h, which the linker finds before the real one.
pl_library(pl_engine
  SOURCES call.c choice.c engine.c health.c histogram.c intake.c job.c prompt_run.c queue.c replies.c scores.c
          step_loop.c tokenize.c validate.c
  DEPS pl_model pl_ranks pl_sampling pl_scheduler pl_text pl_util
  SYSTEM PkgConfig::gnutls)
