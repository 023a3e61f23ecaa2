pl_library(pl_cli
  SOURCES
    ask.c bench_report.c chat.c command_bench.c command_doctor.c command_plan.c command_run.c command_serve.c
    command_verify.c config_file.c help.c machine.c model_text.c node.c option_table.c option_value.c options.c
    plan_json.c plan_text.c planner.c serving.c signals.c suggest.c terminal.c
  DEPS pl_api pl_engine pl_ranks pl_text pl_checkpoint pl_plan pl_json)

pl_program(plimsoll SOURCES main.c DEPS pl_cli)
