pl_library(pl_loader
  SOURCES identity.c inspect.c loader.c reader.c reading.c staging.c
  DEPS pl_checkpoint pl_ranks)
target_compile_definitions(pl_loader PRIVATE PL_VERSION="${PROJECT_VERSION}")
