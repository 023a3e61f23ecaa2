add_executable(find_model find_model.c)
target_link_libraries(find_model PRIVATE pl_checkpoint)
