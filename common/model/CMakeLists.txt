pl_library(pl_model TWIN
  SOURCES build.c codings.c families.c hparams.c model.c rope.c shard.c tensor.c
  DEPS pl_step pl_tensor)
