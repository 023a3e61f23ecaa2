if(NOT PLIMSOLL_HAVE_CUDA)
  return()
endif()

# The emulated GPU builds the same files. sizes.c belongs to pl_sizes.
file(GLOB sources CONFIGURE_DEPENDS *.c *.cu)
list(FILTER sources EXCLUDE REGEX "/sizes\\.c$")
pl_library(pl_cuda SOURCES ${sources} DEPS pl_sizes pl_base SYSTEM pl_cuda_libraries)
target_compile_options(pl_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${PLIMSOLL_CUDA_CODE}>")
