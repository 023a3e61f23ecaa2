pl_library(pl_plan
  SOURCES bounds.c fit.c gpus.c host_memory.c machine.c plan_json.c plan_text.c planner.c suggest.c
  DEPS pl_api pl_checkpoint pl_cli pl_layout pl_machine pl_options)
