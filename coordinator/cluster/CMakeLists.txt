pl_library(pl_cluster
  SOURCES follower.c hosts.c remote.c
  DEPS pl_loader pl_net pl_ranks)
target_compile_definitions(pl_cluster PRIVATE PL_VERSION="${PROJECT_VERSION}")
