pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.1)

pl_library(pl_ranks
  SOURCES gpu_map.c host.c hosts.c identity.c inspect.c loader.c process.c ranks.c reader.c reading.c relay.c remote.c
          spawn.c staging.c steps.c supervise.c topology.c
  DEPS pl_checkpoint pl_net pl_plan pl_wire pl_base
  SYSTEM PkgConfig::hwloc)
target_compile_definitions(pl_ranks PRIVATE PL_VERSION="${PROJECT_VERSION}")
