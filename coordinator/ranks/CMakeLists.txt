pl_library(pl_ranks
  SOURCES process.c ranks.c spawn.c steps.c supervisor.c suspects.c
  DEPS pl_layout pl_machine pl_wire)
