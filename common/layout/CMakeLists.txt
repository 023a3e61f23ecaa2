pl_library(pl_layout TWIN SOURCES layout.c placed_weight.c shape.c DEPS pl_model pl_sizes)
