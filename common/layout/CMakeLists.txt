pl_library(pl_layout TWIN
  SOURCES layout.c
  DEPS pl_model pl_sizes)
