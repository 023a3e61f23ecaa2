pl_test(test_text SOURCES test_text.c DEPS pl_text Threads::Threads)

# For the Python tests beside it.
add_executable(text_probe probe.c)
target_link_libraries(text_probe PRIVATE pl_text)
