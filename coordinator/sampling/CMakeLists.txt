pl_library(pl_sampling SOURCES params.c table.c DEPS pl_base pl_step pl_text)
