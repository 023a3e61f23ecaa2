pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd>=0.9.75)

pl_library(pl_api_http
  SOURCES admission.c clients.c dispatch.c exchange.c handshakes.c reply_pool.c request_body.c response.c route.c
          server.c
  DEPS pl_api pl_net pl_util
  SYSTEM PkgConfig::microhttpd)
