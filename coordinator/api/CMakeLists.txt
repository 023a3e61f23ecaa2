# grpc.pc lists everything that a static link would need; the shared libraries bring their own.
pkg_check_modules(grpc REQUIRED grpc>=1.51)
find_library(PLIMSOLL_GRPC_LIBRARY grpc HINTS ${grpc_LIBRARY_DIRS} REQUIRED)
find_library(PLIMSOLL_GPR_LIBRARY gpr HINTS ${grpc_LIBRARY_DIRS} REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

pl_library(pl_api
  SOURCES address.c background.c grpc_client.c grpc_library.c grpc_server.c message.c methods.c rpc.c
          scratch.c service_generate.c service_health.c service_inference.c service_reflection.c
  DEPS pl_base pl_engine pl_proto
  SYSTEM ${PLIMSOLL_GRPC_LIBRARY} ${PLIMSOLL_GPR_LIBRARY} PkgConfig::utf8proc)
target_include_directories(pl_api SYSTEM PUBLIC ${grpc_INCLUDE_DIRS})
