pl_library(pl_scheduler
  SOURCES fairness.c pages.c pools.c queue.c recovery.c rows.c saving.c scheduler.c seating.c
          sequence.c slots.c step.c
  DEPS pl_step)
