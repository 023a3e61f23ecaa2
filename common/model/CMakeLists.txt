pl_library(pl_model TWIN SOURCES family.c model.c rope.c shard.c DEPS pl_base)
