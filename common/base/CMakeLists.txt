pl_library(pl_base TWIN
  SOURCES arena.c buffer.c log.c log_queue.c size.c status.c utf8.c wait.c
  SYSTEM m Threads::Threads)
