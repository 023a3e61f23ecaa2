pl_library(pl_scheduler
  SOURCES fairness.c pages.c pools.c queue.c recovery.c rows.c scheduler.c seating.c sequence.c step.c
  DEPS pl_step)
