pl_library(pl_node
  SOURCES api_servers.c benchmark.c blocking_call.c generated_key.c join.c loading.c model_defaults.c model_files.c
          model_text.c node.c planning.c serve.c signals.c systemd.c
  DEPS pl_api_routes pl_checkpoint pl_cluster pl_engine pl_loader pl_machine pl_net pl_plan pl_ranks pl_text pl_util)
