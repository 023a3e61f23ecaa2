pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

pl_library(pl_cli
  SOURCES chat.c choice_table.c command_bench.c command_doctor.c command_join.c command_plan.c command_run.c
          command_serve.c command_verify.c configure.c demo.c hardware_map.c help.c line_editor.c terminal.c
  DEPS pl_api_native pl_engine pl_node pl_options pl_plan pl_util
  SYSTEM PkgConfig::libedit)

pl_program(plimsoll SOURCES main.c DEPS pl_cli)
