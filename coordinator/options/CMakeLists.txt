pl_library(pl_options
  SOURCES config_file.c foreign_options.c option_table.c option_value.c options.c
  DEPS pl_api pl_plan)
