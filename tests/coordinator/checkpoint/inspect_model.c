/* inspect_model.c: the checkpoint library as a program, which prints what it read as JSON.
 *     inspect_model MODEL config|text|everything [REVISION [DOWNLOAD_DIR]]
 * An empty argument counts as absent. */
#include <jansson.h>
#include <stdio.h>
#include <string.h>

#include "coordinator/checkpoint/checkpoint.h"

static const char *argument(int argc, char **argv, int index) {
    return index < argc && *argv[index] ? argv[index] : NULL;
}

static json_t *describe_model(const pl_config *config) {
    const pl_hparams *h = &config->hparams;
    uint32_t pairs = config->model.ropes[0].pairs;
    static const char *const activations[] = {
        [PL_SILU] = "silu", [PL_GELU_TANH] = "gelu_tanh", [PL_GELU_ERF] = "gelu_erf", [PL_RELU] = "relu"};
    json_t *frequencies = json_array();
    for (uint32_t pair = 0; pair < pairs; pair++)
        json_array_append_new(frequencies,
                              json_real(pl_rope_frequency(&h->rope, pairs, PL_USUAL_ROPE, pair)));
    return json_pack("{sI si si si si si sf ss sb so}", "parameters",
                     (json_int_t)pl_model_parameters(&config->model), "heads", (int)h->heads, "kv_heads",
                     (int)h->kv_heads, "head_size", (int)h->head_size, "mlp_width",
                     (int)(h->mlp_width + h->shared_experts_width), "max_positions", (int)h->max_positions,
                     "norm_epsilon", (double)h->norm_epsilon, "activation", activations[h->activation],
                     "tied_head", h->tied_head, "frequencies", frequencies);
}

static json_t *describe_tensors(const pl_tensor_index *index) {
    json_t *list = json_array();
    for (size_t i = 0; i < index->array_count; i++) {
        const pl_stored_array *t = &index->arrays[i];
        json_array_append_new(list, json_pack("{ss sI ss sI sb so}", "path",
                                              pl_tensor_index_path(index, t->file), "offset",
                                              (json_int_t)t->offset, "dtype", pl_dtype_name(t->storage.dtype),
                                              "count", (json_int_t)t->tensor.rows * t->tensor.cols,
                                              "embedding", t->tensor.role == PL_EMBEDDING, "place",
                                              json_sprintf("%u.%d.%u.%d", t->tensor.layer, t->tensor.role,
                                                           t->tensor.expert, t->tensor.bias)));
    }
    return list;
}

static void print_findings(const pl_source *source, const pl_config *config, const pl_tensor_index *index) {
    json_t *end_tokens = json_array();
    for (uint32_t i = 0; i < config->end_token_count; i++)
        json_array_append_new(end_tokens, json_integer(config->end_tokens[i]));
    json_t *all =
        json_pack("{ss ss ss so so so}", "folder", source->folder, "family", config->family->model_type,
                  "dtype", pl_dtype_name(config->stored_dtype), "end_tokens", end_tokens, "model",
                  describe_model(config), "tensors", describe_tensors(index));
    json_dumpf(all, stdout, 0);
    json_decref(all);
}

int main(int argc, char **argv) {
    PL_ASSERT(argc >= 3);
    pl_need need = strcmp(argv[2], "config") == 0 ? PL_NEED_CONFIG : PL_NEED_EVERYTHING;
    if (strcmp(argv[2], "text") == 0) need = PL_NEED_TEXT;
    const pl_source_options options = {.revision = argument(argc, argv, 3),
                                       .download_dir = argument(argc, argv, 4)};
    pl_source source;
    pl_config config;
    pl_tensor_index index = {0};
    pl_status st = {0};
    if (pl_source_find(argv[1], need, &options, &source, &st) && pl_config_read(&source, &config, &st) &&
        (need != PL_NEED_EVERYTHING || pl_tensor_index_read(&source, &config, &index, &st))) {
        pl_source_accept(&source);
        print_findings(&source, &config, &index);
    } else {
        fprintf(stderr, "error: %s\n", st.text);
    }
    pl_tensor_index_free(&index);
    return pl_exit_status(st.code);
}
