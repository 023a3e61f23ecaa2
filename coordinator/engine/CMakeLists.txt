# The engine's tests link a double of the ranks' steps.h, which the linker finds before the real one.
pl_library(pl_engine
  SOURCES call.c choice.c compile.c engine.c guidance.c guide.c health.c histogram.c intake.c job.c masking.c
          prompt_run.c queue.c replies.c rules_cache.c scores.c splitter.c step_loop.c tokenize.c validate.c
  DEPS pl_grammar pl_model pl_ranks pl_reply pl_sampling pl_scheduler pl_text pl_util
  SYSTEM PkgConfig::gnutls)
