set(whole_sets portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND whole_sets avx2)
  set(integer_only_sets avx2_vnni)
  if(PLIMSOLL_AVX512)
    list(APPEND whole_sets avx512)
    list(APPEND integer_only_sets avx512_vnni)
    set(float_only_sets avx512_bf16)
  else()
    set_source_files_properties(isa.c PROPERTIES COMPILE_DEFINITIONS PL_WITHOUT_AVX512)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND whole_sets neon)
endif()
set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx2_vnni ${flags_avx2} -mavxvnni)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
set(flags_avx512_vnni ${flags_avx512} -mavx512vnni)
set(flags_avx512_bf16 ${flags_avx512} -mavx512bf16)
set(flags_neon -march=armv8.2-a+dotprod)

pl_library(pl_cpu
  SOURCES attention.c backend.c ceilings.c comm.c experts.c isa.c kv.c layers.c memory.c output.c
          panels.c product.c recurrence.c routing.c run_product.c sampler.c slab_product.c summary.c
          thread_pool.c weights.c
  DEPS pl_base pl_sizes)

# Only these objects hold instructions that a processor may lack.
foreach(isa IN LISTS whole_sets integer_only_sets float_only_sets)
  add_library(pl_cpu_${isa} OBJECT)
  if(NOT isa IN_LIST float_only_sets)
    target_sources(pl_cpu_${isa} PRIVATE simd/integers.c)
  endif()
  if(NOT isa IN_LIST integer_only_sets)
    target_sources(pl_cpu_${isa} PRIVATE simd/table.c)
  endif()
  target_compile_options(pl_cpu_${isa} PRIVATE ${flags_${isa}})
  if(PLIMSOLL_SANITIZE) # optimising these with a sanitizer's checks takes longer than all of their tests
    target_compile_options(pl_cpu_${isa} PRIVATE -Og)
  endif()
  target_compile_definitions(pl_cpu_${isa} PRIVATE
    PL_SIMD_TABLE=pl_simd_${isa} PL_INTEGERS_TABLE=pl_integers_${isa})
  target_sources(pl_cpu PRIVATE $<TARGET_OBJECTS:pl_cpu_${isa}>)
endforeach()
