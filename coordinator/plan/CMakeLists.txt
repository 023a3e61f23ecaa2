pl_library(pl_plan
  SOURCES caches.c client_limits.c concerns.c devices.c fit.c gpus.c hardware.c host_memory.c plan_json.c
          plan_log.c plan_text.c planner.c roofline.c suggest.c
  DEPS pl_api_routes pl_checkpoint pl_cluster pl_engine pl_layout pl_loader pl_machine pl_ranks pl_scheduler
       pl_text pl_util)
