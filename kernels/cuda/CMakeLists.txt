if(NOT PLIMSOLL_HAVE_CUDA)
  return()
endif()

# host/ is C that calls CUDA's libraries, kernels/ has the kernels and their launchers, and device/ has the headers
# that kernels share. The host's code reaches the kernels through launch.h alone.
# The emulated GPU builds the same files. exchange.c and sizes.c belong to pl_sizes.
pl_library(pl_cuda
  SOURCES
    ring.c
    tuning.c
    choice/chooser.c
    choice/operations.c
    choice/pass.c
    choice/probes.cu
    choice/referee.c
    choice/steps.c
    host/attend.c
    host/backend.c
    host/blas.c
    host/ceilings.c
    host/choices.c
    host/comm.c
    host/device.c
    host/driver.c
    host/exchange.c
    host/experts.c
    host/forward.c
    host/fp8_inputs.c
    host/fp8_product.c
    host/graphs.c
    host/head.c
    host/hopper.c
    host/peers.c
    host/place.c
    host/plans.c
    host/products.c
    host/qkv.c
    host/recur.c
    host/reduce.c
    host/slab.c
    host/warm.c
    kernels/attention.cu
    kernels/attention_decode.cu
    kernels/attention_prefill.cu
    kernels/convert.cu
    kernels/embed.cu
    kernels/finish.cu
    kernels/fp8.cu
    kernels/heads.cu
    kernels/mix.cu
    kernels/norm.cu
    kernels/peer_norm.cu
    kernels/peer_test.cu
    kernels/recurrent_chunks.cu
    kernels/recurrent_decode.cu
    kernels/recurrent_scan.cu
    kernels/rescale.cu
    kernels/ring.cu
    kernels/ring_integers.cu
    kernels/ring_tables.cu
    kernels/route.cu
    kernels/sample.cu
    kernels/score.cu
    kernels/slab.cu
    kernels/stream.cu
    kernels/transfer.cu
  DEPS pl_sizes pl_base
  SYSTEM pl_cuda_libraries)
target_compile_options(pl_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${PLIMSOLL_CUDA_CODE}>")
if(PLIMSOLL_HAVE_HOPPER)
  add_subdirectory(hopper)
  target_link_libraries(pl_cuda PUBLIC pl_hopper)
else()
  target_sources(pl_cuda PRIVATE hopper/absent.c)
endif()

# It runs recode.h, whose products and sums must round as the CPU's do, or the two would quantise differently.
set_source_files_properties(kernels/convert.cu PROPERTIES COMPILE_OPTIONS --fmad=false)
