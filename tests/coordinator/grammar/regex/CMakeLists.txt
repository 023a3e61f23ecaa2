# For the Python tests beside it.
add_executable(regex_probe probe.c)
target_link_libraries(regex_probe PRIVATE pl_regex)
