pl_library(pl_tensor TWIN
  SOURCES dtype.c
  DEPS pl_base)
