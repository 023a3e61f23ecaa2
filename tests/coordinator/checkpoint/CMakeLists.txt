# The pytest files beside this one drive the library through this program.
add_executable(inspect_model inspect_model.c)
target_link_libraries(inspect_model PRIVATE pl_checkpoint)

pl_test(test_bare_names SOURCES test_bare_names.c DEPS pl_checkpoint)
