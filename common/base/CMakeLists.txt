pl_library(pl_base TWIN
  SOURCES arena.c batch.c buffer.c dtype.c log.c progress.c size.c status.c wait.c
  SYSTEM m Threads::Threads)

pkg_check_modules(jansson REQUIRED IMPORTED_TARGET GLOBAL jansson)
pl_library(pl_json SOURCES json.c json_request.c small_file.c DEPS pl_base SYSTEM PkgConfig::jansson)
