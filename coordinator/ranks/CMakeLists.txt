pl_library(pl_ranks
  SOURCES process.c ranks.c spawn.c steps.c supervise.c
  DEPS pl_cluster pl_layout pl_loader pl_machine pl_wire)
target_compile_definitions(pl_ranks PRIVATE PL_VERSION="${PROJECT_VERSION}")
