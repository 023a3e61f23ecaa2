# grpc.pc lists everything that a static link would need, which pkg-config takes up to 20 s to walk. The shared
# libraries bring their own.
block(PROPAGATE grpc_VERSION grpc_LIBRARY_DIRS grpc_INCLUDE_DIRS)
  if(PKG_CONFIG_VERSION_STRING VERSION_GREATER_EQUAL 1) # it is pkgconf
    list(APPEND PKG_CONFIG_EXECUTABLE --maximum-traverse-depth=2)
  endif()
  pkg_check_modules(grpc REQUIRED grpc>=29) # the C core of gRPC 1.51
endblock()
find_library(PLIMSOLL_GRPC_LIBRARY grpc HINTS ${grpc_LIBRARY_DIRS} REQUIRED)
find_library(PLIMSOLL_GPR_LIBRARY gpr HINTS ${grpc_LIBRARY_DIRS} REQUIRED)
pkg_check_modules(gnutls REQUIRED IMPORTED_TARGET GLOBAL gnutls)

pl_library(pl_net
  SOURCES address.c authentication.c connection.c credentials.c grpc_core.c link.c link_io.c listeners.c net.c tls.c
  DEPS pl_base pl_util
  SYSTEM ${PLIMSOLL_GRPC_LIBRARY} ${PLIMSOLL_GPR_LIBRARY} PkgConfig::gnutls)
target_include_directories(pl_net SYSTEM PUBLIC ${grpc_INCLUDE_DIRS})
# From gRPC 1.65 on, it logs through Abseil.
target_compile_definitions(pl_net PRIVATE GRPC_HAS_LOG_HOOK=$<VERSION_LESS:${grpc_VERSION},42>)
