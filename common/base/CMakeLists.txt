pl_library(pl_base TWIN
  SOURCES arena.c batch.c buffer.c dtype.c log.c progress.c size.c status.c wait.c
  SYSTEM m Threads::Threads)
