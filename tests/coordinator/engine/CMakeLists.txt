# The rig is objects and not an archive, so that the linker takes steps.h's functions from toy_ranks.c.
add_library(pl_engine_rig OBJECT rig.c toy_ranks.c)
target_link_libraries(pl_engine_rig PUBLIC pl_engine pl_toy_model PkgConfig::cmocka)

pl_test(test_engine_requests SOURCES test_requests.c DEPS pl_engine_rig LABELS threads)
pl_test(test_engine_overload SOURCES test_overload.c DEPS pl_engine_rig LABELS threads)
pl_test(test_engine_recovery SOURCES test_recovery.c DEPS pl_engine_rig LABELS threads)
pl_test(test_engine_sharing SOURCES test_sharing.c DEPS pl_engine_rig LABELS threads)
pl_test(test_engine_parts SOURCES test_parts.c agent_rig.c DEPS pl_engine_rig LABELS threads)
pl_test(test_engine_replay SOURCES test_replay.c agent_rig.c DEPS pl_engine_rig LABELS threads)
pl_test(test_engine_constraints SOURCES test_constraints.c agent_rig.c DEPS pl_engine_rig LABELS threads)
target_link_options(test_engine_constraints PRIVATE
  LINKER:--wrap=pl_reply_rules_compile LINKER:--wrap=pl_matcher_fill_mask)
