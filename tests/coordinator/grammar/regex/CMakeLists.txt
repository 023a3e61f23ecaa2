pl_test(test_regex SOURCES test_regex.c DEPS pl_regex PkgConfig::pcre2 PkgConfig::utf8proc)
pl_test(test_number_masks SOURCES test_number_masks.c DEPS pl_regex)

# For the Python tests beside it.
add_executable(regex_probe probe.c)
target_link_libraries(regex_probe PRIVATE pl_regex)
