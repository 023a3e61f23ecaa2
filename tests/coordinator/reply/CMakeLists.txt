# For the Python tests beside it, and for bench/reply_formats.py.
add_executable(reply_probe probe.c)
target_link_libraries(reply_probe PRIVATE pl_reply)
