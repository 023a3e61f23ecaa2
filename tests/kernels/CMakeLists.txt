# One suite over kernels/ops.h, linked once for each back end that this build has.
pl_library(pl_kernel_suite TWIN
  SOURCES reference.c rig.c team.c test_attention.c test_experts.c test_head.c test_invariance.c test_layers.c
          test_memory.c test_quantised.c test_sampler.c
  DEPS pl_sizes pl_base SYSTEM PkgConfig::cmocka)

function(kernel_program name device)
  add_executable(${name} main.c)
  target_compile_definitions(${name} PRIVATE TESTED_DEVICE=${device})
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

function(kernel_test name)
  cmake_parse_arguments(arg "" "" "COMMAND;ENVIRONMENT;LABELS" ${ARGN})
  add_test(NAME ${name} COMMAND ${arg_COMMAND})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "${arg_ENVIRONMENT}" LABELS "${arg_LABELS}" SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

if(TARGET pl_cpu)
  set(effort full)
  if(PLIMSOLL_SANITIZE OR CMAKE_CROSSCOMPILING)
    set(effort quick)
  endif()
  kernel_program(test_kernels_cpu PL_CPU pl_kernel_suite pl_cpu)
  set(instruction_sets portable neon)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(instruction_sets portable avx2 avx512)
    set(integer_only_sets avx2-vnni avx512-vnni)
  endif()
  foreach(isa IN LISTS instruction_sets)
    kernel_test(kernels_cpu_${isa} COMMAND test_kernels_cpu --effort ${effort} ENVIRONMENT PLIMSOLL_CPU_ISA=${isa})
  endforeach()
  foreach(isa IN LISTS integer_only_sets)
    kernel_test(kernels_cpu_${isa} COMMAND test_kernels_cpu --effort ${effort} --only */quantised*
      ENVIRONMENT PLIMSOLL_CPU_ISA=${isa})
  endforeach()
  kernel_test(test_kernels_cpu COMMAND test_kernels_cpu --effort quick --seed 2 LABELS threads)
  kernel_test(kernels_cpu_2_ranks COMMAND test_kernels_cpu --effort quick --ranks 2)
  kernel_test(kernels_cpu_3_ranks COMMAND test_kernels_cpu --effort ${effort} --ranks 3)
endif()

if(TARGET pl_cuda_emulated)
  kernel_program(test_kernels_emulated PL_CUDA pl_kernel_suite_checked pl_cuda_emulated)
  target_compile_definitions(test_kernels_emulated PRIVATE TESTED_ON_EMULATOR)
  set(run test_kernels_emulated --effort quick)
  set(gpus EMULATED_GPUS=3x16GiB) # sparse
  kernel_test(kernels_emulated COMMAND ${run} ENVIRONMENT ${gpus} LABELS cuda)
  kernel_test(kernels_emulated_sm75 COMMAND ${run} --seed 2
    ENVIRONMENT ${gpus} EMULATED_GPU_CAPABILITY=7.5 LABELS cuda)
  kernel_test(kernels_emulated_sm70 COMMAND ${run} --seed 3
    ENVIRONMENT ${gpus} EMULATED_GPU_CAPABILITY=7.0 EMULATED_GPU_CODE=75 LABELS cuda)
  kernel_test(kernels_emulated_3_ranks COMMAND ${run} --ranks 3 ENVIRONMENT ${gpus} LABELS cuda)
endif()

if(TARGET pl_cuda)
  kernel_program(test_kernels_cuda PL_CUDA pl_kernel_suite pl_cuda)
  kernel_test(kernels_gpu COMMAND test_kernels_cuda LABELS gpu)
endif()
