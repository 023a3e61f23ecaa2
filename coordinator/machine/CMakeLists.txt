pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.1)

pl_library(pl_machine
  SOURCES gpu_map.c limits.c membership.c slurm.c topology.c
  DEPS pl_util
  SYSTEM PkgConfig::hwloc)
