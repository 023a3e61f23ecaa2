pl_library(pl_cluster
  SOURCES follower.c hosts.c leader.c nccl_interfaces.c offer.c remote_ranks.c
  DEPS pl_checkpoint pl_loader pl_net pl_ranks)
target_compile_definitions(pl_cluster PRIVATE PL_VERSION="${PROJECT_VERSION}")
