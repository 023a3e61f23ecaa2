pl_library(pl_loader
  SOURCES identity.c inspect.c loader.c read_pool.c staging.c uncached_file.c
  DEPS pl_checkpoint pl_ranks)
