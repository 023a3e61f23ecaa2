# A bundle has two programs with the CUDA back end: the worker, and the kernels' checks. Every card's code is most of
# each, so there they share it in a library. These targets are built only for ./dev bundle, into bundled/.
if(NOT TARGET test_kernels_cuda)
  return()
endif()

add_library(plimsoll-cuda SHARED EXCLUDE_FROM_ALL $<TARGET_OBJECTS:pl_cuda>)
if(TARGET pl_hopper)
  target_sources(plimsoll-cuda PRIVATE $<TARGET_OBJECTS:pl_hopper>)
endif()
# The library takes our other code from the program, so that there is one log and one copy of any other state.
target_link_libraries(plimsoll-cuda PRIVATE pl_cuda_libraries INTERFACE pl_sizes pl_base)
set_target_properties(plimsoll-cuda PROPERTIES
  LINKER_LANGUAGE CUDA LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bundled)
# A linker with a sysroot of its own, as the portable bundle's has, must be told where the library's needs are.
foreach(needed ${PLIMSOLL_CUBLASLT} ${PLIMSOLL_NCCL})
  get_filename_component(folder ${needed} DIRECTORY)
  target_link_options(plimsoll-cuda INTERFACE LINKER:-rpath-link,${folder})
endforeach()

foreach(program plimsoll-worker-cuda test_kernels_cuda)
  get_target_property(libraries ${program} LINK_LIBRARIES)
  list(TRANSFORM libraries REPLACE "^pl_cuda$" plimsoll-cuda)
  add_executable(bundled-${program} EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${program}>)
  target_link_libraries(bundled-${program} PRIVATE ${libraries})
  set_target_properties(bundled-${program} PROPERTIES
    LINKER_LANGUAGE C OUTPUT_NAME ${program} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bundled)
endforeach()
