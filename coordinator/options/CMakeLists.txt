pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)

pl_library(pl_options
  SOURCES command_line.c command_table.c config_file.c environment.c flag_lookup.c flag_table.c flag_text.c
          flag_value.c foreign_flags.c options.c sampling_flags.c yaml_file.c
  DEPS pl_checkpoint pl_loader pl_reply pl_sampling pl_text pl_util pl_wire
  SYSTEM PkgConfig::yaml)
