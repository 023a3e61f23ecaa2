pl_library(pl_model TWIN
  SOURCES codings.c families.c hparams.c model.c rope.c shard.c tensor.c
          build/attention.c build/feed_forward.c build/model.c build/recurrence.c build/rows.c
  DEPS pl_step pl_tensor)
