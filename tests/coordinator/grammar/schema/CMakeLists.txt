pl_library(pl_grammar_walk SOURCES walk.c DEPS pl_grammar)

# For the Python tests beside it, and for bench/schemas.py.
add_executable(schema_probe probe.c)
target_link_libraries(schema_probe PRIVATE pl_schema pl_grammar_walk)
