pl_library(pl_scheduler
  SOURCES census.c line.c pages.c recovery.c rows.c scheduler.c seating.c sequence.c step.c window.c
  DEPS pl_step)
