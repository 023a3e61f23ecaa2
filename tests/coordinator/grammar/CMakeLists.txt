pl_test(test_terms SOURCES test_terms.c DEPS pl_grammar)
pl_test(test_masks SOURCES test_masks.c DEPS pl_grammar)

add_subdirectory(regex)
add_subdirectory(schema)
