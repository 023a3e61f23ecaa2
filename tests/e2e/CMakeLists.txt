# pytest runs this folder. ctest also runs a tiny model on the emulated GPU, so that `-L cuda` is end to end.
if(NOT TARGET plimsoll-worker-emulated)
  return()
endif()

find_program(pytest pytest HINTS ${PROJECT_SOURCE_DIR}/.tools/venv/bin NO_CACHE)
foreach(ranks 1 2)
  set(name emulated_model_tp${ranks})
  if(pytest)
    add_test(NAME ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
      COMMAND ${pytest} --quiet -rP -p no:cacheprovider tests/e2e/test_accuracy.py::test_emulated_gpu[${ranks}])
  else()
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: no pytest; ./dev test installs it")
  endif()
  set_tests_properties(${name} PROPERTIES LABELS "cuda;pytest" TIMEOUT 300
    ENVIRONMENT PLIMSOLL_BUILD_DIR=${PROJECT_BINARY_DIR} SKIP_REGULAR_EXPRESSION "^skipped: ")
endforeach()
