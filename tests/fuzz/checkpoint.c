/* checkpoint.c: a model's folder: its configuration, and weights in any format. */
#include "coordinator/checkpoint/checkpoint.h"
#include "common/wire/chunk.h"
#include "coordinator/checkpoint/formats/pickle.h"
#include "coordinator/checkpoint/gguf/tokenizer.h"
#include "coordinator/util/json.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/use.h"

/* Inside an archive a pickle cannot change its length, so it may also come bare. False if there is none. */
static bool read_bare_pickle(const char *path) {
    pl_buffer bytes = {0}, tensors = {0};
    pl_status st = {0};
    bool present = pl_file_read_bytes(path, PL_MIB, &bytes, &st);
    if (present)
        fuzz_check_verdict(
            pl_pickle_read(&(pl_file){.path = path}, pl_buffer_text(&bytes), bytes.size, &tensors, &st), &st);
    pl_buffer_free(&bytes);
    pl_buffer_free(&tensors);
    return present;
}

static void read_text_inside(const char *path) {
    pl_status st = {0};
    json_t *files = pl_gguf_text_files(path, &st);
    fuzz_check_verdict(files, &st);
    json_t *tokenizer = json_object_get(files, "tokenizer"), *config = json_object_get(files, "config");
    if (json_is_object(tokenizer))
        fuzz_use_tokenizer(pl_tokenizer_from_json(tokenizer, config, &st), pl_slice_of(""));
    if (files) fuzz_use_template(pl_chat_template_from_json(config, NULL, &(pl_status){0}));
    json_decref(files);
}

static bool read_index(const pl_source *source, pl_config *config) {
    pl_tensor_index index = {0};
    pl_status st = {0};
    fuzz_check_verdict(pl_tensor_index_read(source, config, &index, &st), &st);
    for (size_t i = 0; i < index.array_count && st.code == PL_OK; i++) {
        const pl_stored_array *a = &index.arrays[i];
        pl_file file;
        PL_ASSERT(pl_file_open(&file, pl_tensor_index_path(&index, a->file), &st));
        PL_ASSERT(pl_add(a->offset, pl_stored_bytes(a)) <= file.bytes);
        pl_file_close(&file);
    }
    pl_tensor_index_free(&index);
    return st.code == PL_OK;
}

static void plan(const pl_config *config, bool on_cpu) {
    static pl_hardware hardware[2];
    pl_options o = pl_options_defaults(PL_PLAN_COMMAND);
    o.model = "the model";
    o.ranks = 3;
    o.device = on_cpu ? PL_DEVICE_CPU : PL_DEVICE_AUTO;
    o.gpus = on_cpu ? NULL : "2xT4,H100";
    if (hardware[on_cpu].host_count == 0) PL_ASSERT(fuzz_survey(&o, &hardware[on_cpu], &(pl_status){0}));
    fuzz_plan(&o, config, &hardware[on_cpu]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static pl_source source;
    static pl_config config;
    const char *folder = fuzz_folder(data, size);
    if (read_bare_pickle(fuzz_path("data.pkl"))) return 0;
    pl_status st = {0};
    bool read = pl_source_find(folder, PL_NEED_CONFIG, &(pl_source_options){0}, &source, &st) &&
                pl_config_read(&source, &config, &st);
    fuzz_check_verdict(read, &st);
    if (read && source.gguf) read_text_inside(source.config_path);
    if (read && (!pl_source_has_weights(&source) || read_index(&source, &config))) plan(&config, size % 2);
    return 0;
}
