# tools/published/check_files.py compares what this prints with transformers.
add_executable(model_probe model_probe.c)
target_link_libraries(model_probe PRIVATE pl_node)
