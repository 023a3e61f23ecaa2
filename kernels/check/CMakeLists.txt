# It calls whichever back end the program links.
pl_library(pl_check TWIN
  SOURCES attention.c branches.c check.c experts.c fp8.c head.c invariance.c layers.c memory.c quantised.c recurrent.c
          recurrent_reference.c reference.c rig.c routes.c sampler.c suite.c sums.c
  DEPS pl_sizes pl_base)
