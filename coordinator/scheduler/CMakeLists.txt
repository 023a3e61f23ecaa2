pl_library(pl_scheduler
  SOURCES pages.c scheduler.c sequence.c step.c window.c
  DEPS pl_base)
