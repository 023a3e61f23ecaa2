pl_library(pl_step TWIN
  SOURCES batch.c masks.c slot.c
  DEPS pl_base)
