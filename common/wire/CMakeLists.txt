pl_library(pl_wire TWIN SOURCES message.c ring.c shared.c DEPS pl_model pl_base)
target_compile_definitions(pl_wire PRIVATE PL_VERSION="${PROJECT_VERSION}")
target_compile_definitions(pl_wire_checked PRIVATE PL_VERSION="${PROJECT_VERSION}")
