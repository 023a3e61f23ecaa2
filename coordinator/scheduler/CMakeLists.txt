pl_library(pl_scheduler
  SOURCES pages.c scheduler.c sequence.c step.c
  DEPS pl_base)
