pl_library(pl_choice TWIN SOURCES cache.c candidates.c DEPS pl_tensor pl_base)
