pkg_check_modules(curl REQUIRED IMPORTED_TARGET GLOBAL libcurl>=7.85)
pkg_check_modules(gnutls REQUIRED IMPORTED_TARGET GLOBAL gnutls)

pl_library(pl_checkpoint
  SOURCES arrays.c checksum.c config.c config_positions.c contents.c digest.c file.c generation.c
          gguf.c gguf_keys.c gguf_model.c gguf_positions.c gguf_pretokenizers.c gguf_special_tokens.c gguf_tokenizer.c
          http.c hub.c hub_cache.c hub_name.c keys.c path.c pickle.c pytorch.c quantization_config.c safetensors.c source.c
          inventory.c ledger.c spellings.c tensor_index.c weight_files.c zip.c
  DEPS pl_json pl_model
  SYSTEM PkgConfig::curl PkgConfig::gnutls)
