pl_library(pl_node
  SOURCES made_key.c model_defaults.c model_text.c node.c node_load.c notify.c serving.c signals.c
  DEPS pl_api_routes pl_cli pl_cluster pl_plan)
