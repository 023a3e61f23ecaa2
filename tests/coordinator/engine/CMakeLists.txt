# The rig is objects and not an archive, so that the linker takes steps.h's functions from toy_ranks.c.
add_library(pl_engine_rig OBJECT rig.c toy_ranks.c)
target_link_libraries(pl_engine_rig PUBLIC pl_engine pl_toy_model PkgConfig::cmocka)

pl_test(test_engine_requests SOURCES test_requests.c DEPS pl_engine_rig LABELS threads)
pl_test(test_engine_overload SOURCES test_overload.c DEPS pl_engine_rig LABELS threads)
pl_test(test_engine_recovery SOURCES test_recovery.c DEPS pl_engine_rig LABELS threads)
pl_test(test_engine_sharing SOURCES test_sharing.c DEPS pl_engine_rig LABELS threads)
