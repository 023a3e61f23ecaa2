pl_library(pl_scheduler
  SOURCES census.c line.c pages.c pools.c recovery.c rows.c scheduler.c seating.c sequence.c step.c
  DEPS pl_step)
