set(instruction_sets portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND instruction_sets avx2 avx512)
endif()
set(flags_avx2 -mavx2 -mfma -mf16c)
set(flags_avx512 ${flags_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)

pl_library(pl_cpu
  SOURCES attention.c backend.c ceilings.c experts.c isa.c kv.c layers.c link.c memory.c output.c panels.c pool.c
          product.c sampler.c summary.c weights.c
  DEPS pl_base pl_sizes)

# Only these objects hold instructions that a processor may lack.
foreach(isa IN LISTS instruction_sets)
  add_library(pl_cpu_${isa} OBJECT simd/table.c)
  target_compile_options(pl_cpu_${isa} PRIVATE ${flags_${isa}})
  target_compile_definitions(pl_cpu_${isa} PRIVATE PL_SIMD_TABLE=pl_simd_${isa})
  target_sources(pl_cpu PRIVATE $<TARGET_OBJECTS:pl_cpu_${isa}>)
endforeach()
