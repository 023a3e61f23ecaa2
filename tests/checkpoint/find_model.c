/* find_model.c: the checkpoint library as a program, for the tests that put a hub behind it.
 *     find_model MODEL config|text|everything [REVISION [DOWNLOAD_DIR]]
 * It prints the model's folder. An empty argument counts as absent. */
#include <stdio.h>
#include <string.h>

#include "coordinator/checkpoint/checkpoint.h"

static const char *argument(int argc, char **argv, int index) {
    return index < argc && *argv[index] ? argv[index] : NULL;
}

int main(int argc, char **argv) {
    PL_ASSERT(argc >= 3);
    pl_need need = strcmp(argv[2], "config") == 0 ? PL_NEED_CONFIG : PL_NEED_EVERYTHING;
    if (strcmp(argv[2], "text") == 0) need = PL_NEED_TEXT;
    const pl_source_options options = {argument(argc, argv, 3), argument(argc, argv, 4)};
    pl_source source;
    pl_config config;
    pl_tensor_index index = {0};
    pl_status st = {0};
    if (pl_source_find(argv[1], need, &options, &source, &st) && pl_config_read(&source, &config, &st) &&
        (need != PL_NEED_EVERYTHING || pl_tensor_index_read(&source, &config, &index, &st)))
        puts(source.folder);
    else
        fprintf(stderr, "error: %s\n", st.text);
    pl_tensor_index_free(&index);
    return pl_exit_status(st.code);
}
