pl_test(test_terms SOURCES test_terms.c DEPS pl_grammar)
pl_test(test_masks SOURCES test_masks.c DEPS pl_grammar)

add_subdirectory(regex)
add_subdirectory(schema)

# For bench/masks.py, which also calls the matcher's own functions.
add_library(mask_library MODULE mask_library.c)
target_link_libraries(mask_library PRIVATE pl_schema)
target_link_options(mask_library PRIVATE -Wl,--undefined=pl_matcher_start)
