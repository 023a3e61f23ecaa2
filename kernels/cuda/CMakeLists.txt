if(NOT PLIMSOLL_HAVE_CUDA)
  return()
endif()

# The emulated GPU builds the same files. sizes.c belongs to pl_sizes.
pl_library(pl_cuda
  SOURCES blas.c ceilings.c device.c driver.c forward.c graphs.c group.c peers.c place.c products.c tuning.c warm.c
          attention.cu convert.cu embed.cu experts.cu finish.cu fp8.cu norm.cu sample.cu score.cu stream.cu tile.cu
  DEPS pl_sizes pl_base
  SYSTEM pl_cuda_libraries)
target_compile_options(pl_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${PLIMSOLL_CUDA_CODE}>")

# It runs recode.h, whose products and sums must round as the CPU's do, or the two would quantise differently.
set_source_files_properties(convert.cu PROPERTIES COMPILE_OPTIONS --fmad=false)
