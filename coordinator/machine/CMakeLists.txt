pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.1)

pl_library(pl_machine
  SOURCES gpu_map.c hwloc_tree.c limits.c membership.c process_state.c procfs.c slurm.c topology.c
  DEPS pl_wire
  SYSTEM PkgConfig::hwloc)
