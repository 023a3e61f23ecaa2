# The library holds main, so that each back end makes a worker by linking it.
pl_library(pl_worker TWIN
  SOURCES forward.c main.c offload.c profile.c receive.c serve.c slice.c tables.c worker.c
  DEPS pl_check pl_plan pl_wire pl_base)

foreach(backend cpu cuda)
  if(TARGET pl_${backend})
    pl_program(plimsoll-worker-${backend} SOURCES main.c DEPS pl_worker pl_${backend})
  endif()
endforeach()
