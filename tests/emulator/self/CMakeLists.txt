# The emulator's own tests: that each rule can fire, and that correct code gets by.
add_library(pl_scenarios OBJECT scenario.c)
target_link_libraries(pl_scenarios PUBLIC pl_emulator pl_checked PkgConfig::cmocka)

function(scenario_test name)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS cuda TIMEOUT 300
    ENVIRONMENT "ASAN_OPTIONS=symbolize=0;UBSAN_OPTIONS=symbolize=0")
endfunction()

add_library(pl_scenario_kernels STATIC hungry.cu kernels.cu)
set_target_properties(pl_scenario_kernels PROPERTIES CUDA_ARCHITECTURES "75-real;80-real;90")
target_compile_options(pl_scenario_kernels PRIVATE -Xfatbin=-compress-all)
pl_emulate(pl_scenario_kernels_emulated pl_scenario_kernels)

set(report ${CMAKE_CURRENT_BINARY_DIR}/ptxas.txt)
add_custom_command(OUTPUT ${report} DEPENDS hungry.cu VERBATIM
  COMMAND ${CMAKE_CUDA_COMPILER} -cubin -arch=sm_80 -Xptxas=-v -I${PROJECT_SOURCE_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/hungry.cu -o hungry.cubin 2> ${report})
target_compile_definitions(pl_scenario_kernels_emulated PRIVATE PTXAS_REPORT="${report}")

add_executable(test_emulator cublaslt.c memory.c nccl.c streams.c ${report})
target_link_libraries(test_emulator PRIVATE pl_scenarios $<LINK_LIBRARY:WHOLE_ARCHIVE,pl_scenario_kernels_emulated>)
scenario_test(test_emulator)

if(PLIMSOLL_CUTLASS_INCLUDE)
  add_executable(test_emulator_layouts layouts.cpp)
  target_include_directories(test_emulator_layouts SYSTEM PRIVATE ${PLIMSOLL_CUTLASS_INCLUDE} ${PLIMSOLL_CUDART_INCLUDE}/cccl)
  target_compile_options(test_emulator_layouts PRIVATE -O0 -Wno-unknown-pragmas)
  target_link_libraries(test_emulator_layouts PRIVATE pl_scenarios pl_emulator pl_checked)
  # clang-tidy would spend half a minute in CuTe.
  set_target_properties(test_emulator_layouts PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  scenario_test(test_emulator_layouts)
  if(PLIMSOLL_HAVE_HOPPER)
    target_sources(test_emulator_layouts PRIVATE warpgroup.cpp)
  endif()
else()
  add_test(NAME test_emulator_layouts
    COMMAND ${CMAKE_COMMAND} -E echo "skipped: CuTe's headers were not found; run ./dev test, or set CUTLASS_ROOT")
  set_tests_properties(test_emulator_layouts PROPERTIES LABELS cuda SKIP_REGULAR_EXPRESSION skipped)
endif()
