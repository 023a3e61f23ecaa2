# The library holds main, so that each back end makes a worker by linking it.
pl_library(pl_worker TWIN
  SOURCES choices.c forward.c main.c offload.c poison.c profile.c serve.c state.c trial.c worker.c
          forward/attention.c forward/feed_forward.c forward/pass.c forward/recurrence.c
          load/discard.c load/receive.c load/slice.c load/tables.c
  DEPS pl_check pl_layout pl_wire pl_base)

pl_program(plimsoll-worker-cpu SOURCES main.c DEPS pl_worker pl_cpu)
if(TARGET pl_cuda)
  pl_program(plimsoll-worker-cuda SOURCES main.c DEPS pl_worker pl_cuda COMPONENT cuda)
endif()
