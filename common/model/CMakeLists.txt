pl_library(pl_model TWIN
  SOURCES codings.c families.c model.c rope.c shard.c
  DEPS pl_step pl_tensor)
