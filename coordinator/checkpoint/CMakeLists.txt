pkg_check_modules(curl REQUIRED IMPORTED_TARGET GLOBAL libcurl>=7.85)

pl_library(pl_checkpoint
  SOURCES config.c http.c hub.c hub_cache.c path.c safetensors.c source.c tensor_index.c weight_files.c
  DEPS pl_json pl_model
  SYSTEM PkgConfig::curl)
