pl_library(pl_plan TWIN SOURCES fit.c gpus.c layout.c DEPS pl_model pl_sizes pl_base)
