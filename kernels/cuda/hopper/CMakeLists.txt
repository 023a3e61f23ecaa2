# Code for sm_90a runs on no other card, so these kernels are a library of their own. scripts/worker.sh reads
# its sources and its options.
pl_library(pl_hopper SOURCES grouped.cu prefill.cu DEPS pl_sizes SYSTEM pl_cuda_libraries)
set(hopper_options --generate-code=arch=compute_90a,code=sm_90a --expt-relaxed-constexpr -Xfatbin=-compress-all)
set_target_properties(pl_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(pl_hopper PRIVATE ${hopper_options})
target_include_directories(pl_hopper SYSTEM PRIVATE ${PLIMSOLL_CUTLASS_INCLUDE})

# A program that holds CUTLASS's code must come with its licence, which opens each of its headers.
# scripts/cutlass.sh reads these two files.
file(READ ${PLIMSOLL_CUTLASS_INCLUDE}/cutlass/version.h header)
string(FIND "${header}" "#pragma" licence_length)
string(SUBSTRING "${header}" 0 ${licence_length} licence)
file(CONFIGURE OUTPUT cutlass-licence CONTENT "${licence}")
file(CONFIGURE OUTPUT cutlass-folder CONTENT "${PLIMSOLL_CUTLASS_INCLUDE}")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cutlass-licence DESTINATION share/doc/plimsoll-cuda COMPONENT cuda)
