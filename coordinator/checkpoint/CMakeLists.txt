pkg_check_modules(curl REQUIRED IMPORTED_TARGET GLOBAL libcurl>=7.85)
pkg_check_modules(gnutls REQUIRED IMPORTED_TARGET GLOBAL gnutls)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash>=0.8)

pl_library(pl_checkpoint
  SOURCES arrays.c config.c config_layers.c config_positions.c config_refusals.c
          digest.c generation.c inventory.c keys.c ledger.c
          estimate.c packings.c quantization_config.c resolver.c source.c spellings.c tensor_index.c weight_files.c
          formats/contents.c formats/entries.c formats/file.c formats/gguf.c formats/pickle.c formats/pytorch.c
          formats/safetensors.c formats/zip.c
          gguf/architectures.c gguf/keys.c gguf/layers.c gguf/model.c gguf/positions.c gguf/pretokenizers.c
          gguf/special_tokens.c gguf/tensors.c gguf/tokenizer.c
          hub/cache.c hub/checksum.c hub/client.c hub/environment.c hub/hub.c hub/name.c hub/snapshot.c
  DEPS pl_util pl_model pl_sampling
  SYSTEM PkgConfig::curl PkgConfig::gnutls PkgConfig::pcre2 PkgConfig::xxhash)
