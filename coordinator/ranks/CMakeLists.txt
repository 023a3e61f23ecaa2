pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.1)

pl_library(pl_ranks
  SOURCES host.c inspect.c loader.c process.c ranks.c reader.c reading.c staging.c steps.c supervise.c topology.c
  DEPS pl_checkpoint pl_plan pl_wire pl_base
  SYSTEM PkgConfig::hwloc)
