pl_test(test_text SOURCES test_text.c DEPS pl_text Threads::Threads)
pl_test(test_tool_calls SOURCES test_tool_calls.c DEPS pl_text)

# For the Python tests beside it.
add_executable(text_probe probe.c)
target_link_libraries(text_probe PRIVATE pl_text)
