pl_test(test_process SOURCES test_process.c DEPS pl_ranks)

# tests/e2e/test_late_masks.py runs this, since it needs a model.
add_executable(late_masks late_masks.c)
target_link_libraries(late_masks PRIVATE pl_cli PkgConfig::cmocka)

# The sanitizers bring allocators of their own.
if(NOT PLIMSOLL_SANITIZE)
  add_library(count_allocations MODULE count_allocations.c)
  add_library(watch_reads MODULE watch_reads.c)
endif()
