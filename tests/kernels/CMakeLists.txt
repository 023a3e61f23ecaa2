# The checks of kernels/check, linked once for each back end that this build has.

# scripts/worker.sh reads this list.
set(runner_sources main.c team.c)

function(kernel_program name device)
  add_executable(${name} ${runner_sources})
  target_compile_definitions(${name} PRIVATE TESTED_DEVICE=${device})
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

function(kernel_test name)
  cmake_parse_arguments(arg "" "" "COMMAND;ENVIRONMENT;LABELS" ${ARGN})
  add_test(NAME ${name} COMMAND ${arg_COMMAND})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "${arg_ENVIRONMENT}" LABELS "kernels;${arg_LABELS}" SKIP_RETURN_CODE 77 TIMEOUT 600
    FAIL_REGULAR_EXPRESSION "is unavailable, since") # the baseline would pass in a forced candidate's place
endfunction()

if(TARGET pl_cpu)
  kernel_program(test_kernels_cpu PL_CPU pl_check pl_cpu)
  set(instruction_sets portable neon)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(instruction_sets portable avx2)
    set(integer_only_sets avx2-vnni)
    if(PLIMSOLL_AVX512)
      list(APPEND instruction_sets avx512 avx512-bf16)
      list(APPEND integer_only_sets avx512-vnni)
    endif()
  endif()
  # Full effort takes every type through every shape, which is too much for sanitizers and for qemu.
  set(effort full)
  if(PLIMSOLL_SANITIZE OR CMAKE_CROSSCOMPILING)
    set(effort quick)
  endif()
  # Under the sanitizers, test_kernels_cpu covers the fastest set and leaves the others to --all.
  set(when)
  if(PLIMSOLL_SANITIZE)
    set(when slow)
  endif()
  foreach(isa IN LISTS instruction_sets)
    set(setting ENVIRONMENT PLIMSOLL_CPU_ISA=${isa})
    # The sets share one source, so the usual run gives full effort to AVX2, which nearly every machine has.
    if(effort STREQUAL "full" AND isa MATCHES "^(portable|avx512.*)$")
      kernel_test(kernels_cpu_${isa} COMMAND test_kernels_cpu --effort quick ${setting})
      kernel_test(kernels_cpu_${isa}_full COMMAND test_kernels_cpu --effort full ${setting} LABELS slow)
    else()
      kernel_test(kernels_cpu_${isa} COMMAND test_kernels_cpu --effort ${effort} ${setting} LABELS ${when})
    endif()
  endforeach()
  foreach(isa IN LISTS integer_only_sets)
    kernel_test(kernels_cpu_${isa} COMMAND test_kernels_cpu --effort ${effort} --only */quantised*
      ENVIRONMENT PLIMSOLL_CPU_ISA=${isa} LABELS ${when})
  endforeach()
  kernel_test(test_kernels_cpu COMMAND test_kernels_cpu --effort quick --seed 2 LABELS threads)
  add_executable(test_cpu_products test_cpu_products.c)
  target_link_libraries(test_cpu_products PRIVATE pl_cpu PkgConfig::cmocka)
  kernel_test(test_cpu_products COMMAND test_cpu_products ${instruction_sets} ${integer_only_sets})
  kernel_test(kernels_cpu_2_ranks COMMAND test_kernels_cpu --effort quick --ranks 2)
  kernel_test(kernels_cpu_3_ranks COMMAND test_kernels_cpu --effort ${effort} --ranks 3 LABELS slow)
endif()

if(TARGET pl_cuda_emulated)
  kernel_program(test_kernels_emulated PL_CUDA pl_check_checked pl_cuda_emulated)
  target_compile_definitions(test_kernels_emulated PRIVATE TESTED_ON_EMULATOR)
  set(run test_kernels_emulated --effort quick)
  set(gpus EMULATED_GPUS=3x16GiB) # sparse
  kernel_test(kernels_emulated COMMAND ${run} ENVIRONMENT ${gpus} LABELS cuda)
  kernel_test(kernels_emulated_sm75 COMMAND ${run} --seed 2
    ENVIRONMENT ${gpus} EMULATED_GPU_CAPABILITY=7.5 LABELS cuda)
  # Its products go through shuffles, which are slow here.
  set(volta ${gpus} EMULATED_GPU_CAPABILITY=7.0 EMULATED_GPU_CODE=75)
  kernel_test(kernels_emulated_sm70 COMMAND ${run} --seed 3 --only "@(tiny|head96)/*"
    ENVIRONMENT ${volta} LABELS cuda)
  kernel_test(kernels_emulated_sm70_rest COMMAND ${run} --seed 3 --only "!(tiny|head96|tall*|fp8|far|many_experts)/*"
    ENVIRONMENT ${volta} LABELS cuda slow)
  kernel_test(kernels_emulated_3_ranks COMMAND ${run} --ranks 3 ENVIRONMENT ${gpus} LABELS cuda)
  kernel_test(kernels_emulated_peers COMMAND ${run} --ranks 3 --custom-all-reduce --dependent-launch --only */*_n*
    ENVIRONMENT ${gpus} LABELS cuda)
  # Each way to sum. With two multiprocessors, a team of the custom all-reduce's warps takes many rows.
  foreach(ranks 2 3 8)
    set(when)
    if(ranks EQUAL 8)
      set(when slow)
    endif()
    foreach(way custom-all-reduce scattered-norm symmetric-windows scattered-norm,symmetric-windows)
      string(REGEX REPLACE "[-,]" _ name ${way})
      kernel_test(kernels_emulated_${name}_${ranks} COMMAND ${run} --ranks ${ranks} --only sums/*
        ENVIRONMENT EMULATED_GPUS=${ranks}x16GiB EMULATED_GPU_MULTIPROCESSORS=2 PLIMSOLL_GPU_KERNELS=${way}
                    PLIMSOLL_GPU_TUNING=second_shot_kib=4
        LABELS cuda ${when})
    endforeach()
  endforeach()
  # Without cuBLASLt, our own kernels take every size.
  kernel_test(kernels_emulated_early COMMAND ${run} --seed 4 --dependent-launch
    ENVIRONMENT ${gpus} EMULATED_GPU_FAULTS=no-algorithm LABELS cuda)
  # The router's warps lie side by side only where its blocks outnumber the multiprocessors. Only then does
  # a block of a recurrence's decode take many columns.
  kernel_test(kernels_emulated_small_card COMMAND ${run} --only "@(tall_router|states|small_states)/*"
    ENVIRONMENT ${gpus} EMULATED_GPU_MULTIPROCESSORS=2 LABELS cuda)
  # Here a gate's tile of the router leaves the last block with a warp to spare.
  kernel_test(kernels_emulated_ragged_router COMMAND ${run} --only tall_router/*/*every_way
    ENVIRONMENT ${gpus} EMULATED_GPU_MULTIPROCESSORS=16 LABELS cuda)
  if(TARGET pl_hopper)
    # With so few blocks, each goes round its ring and takes several items.
    set(hopper ${gpus} EMULATED_GPU_MULTIPROCESSORS=3 PLIMSOLL_GPU_KERNELS=cutlass-attention,cutlass-experts)
    kernel_test(kernels_emulated_hopper COMMAND ${run} --seed 5 --dependent-launch
      --only "@(head*|prompts*|far|*experts)/*/*@(attend|cache|kv_|experts)*" ENVIRONMENT ${hopper} LABELS cuda)
    kernel_test(kernels_emulated_hopper_every_type COMMAND test_kernels_emulated --effort full
      --only "@(prompts*|busy_experts)/*" ENVIRONMENT ${hopper} LABELS cuda slow)
  endif()
  # These have the primitives of 9.0, with other registers and less shared memory.
  foreach(capability 8.0 8.6 8.9 10.0 12.0)
    string(REPLACE . "" card ${capability})
    kernel_test(kernels_emulated_sm${card} COMMAND ${run} --only head256/*/qkv*
      ENVIRONMENT ${gpus} EMULATED_GPU_CAPABILITY=${capability} LABELS cuda)
  endforeach()

  add_executable(test_device_code test_device_code.c)
  string(REGEX MATCHALL "[0-9]+(-virtual)?" cards "${PLIMSOLL_CUDA_CARDS};${CMAKE_CUDA_ARCHITECTURES}")
  list(FILTER cards EXCLUDE REGEX virtual)
  list(JOIN cards , cards)
  target_compile_definitions(test_device_code PRIVATE DEVICE_CODE="$<TARGET_FILE:pl_cuda>" CARDS=${cards})
  target_link_libraries(test_device_code PRIVATE pl_emulator pl_checked PkgConfig::cmocka)
  add_dependencies(test_device_code pl_cuda)
  kernel_test(test_device_code COMMAND test_device_code LABELS cuda)
endif()

if(TARGET pl_cuda)
  pl_test(test_ring SOURCES test_ring.c ${PROJECT_SOURCE_DIR}/kernels/cuda/ring.c DEPS pl_sizes LABELS cuda)
  kernel_program(test_kernels_cuda PL_CUDA pl_check pl_cuda)
  kernel_test(kernels_gpu COMMAND test_kernels_cuda LABELS gpu)
endif()
