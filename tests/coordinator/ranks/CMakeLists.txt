pl_test(test_process SOURCES test_process.c DEPS pl_ranks)

# The sanitizers bring allocators of their own.
if(NOT PLIMSOLL_SANITIZE)
  add_library(count_allocations MODULE count_allocations.c)
  add_library(watch_reads MODULE watch_reads.c)
endif()
