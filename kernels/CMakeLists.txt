pl_library(pl_sizes TWIN SOURCES shape.c cpu/sizes.c cuda/exchange.c cuda/sizes.c DEPS pl_choice pl_step pl_tensor)

add_subdirectory(check)
add_subdirectory(cpu)
add_subdirectory(cuda)
