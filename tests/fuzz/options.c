/* options.c: fuzzes --config and Slurm's lists of hosts. The input's first line is such a list, and the rest
 * is a folder with the file and a model's config.json. */
#include <stdio.h>

#include "coordinator/machine/slurm.h"
#include "coordinator/options/config_file.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/use.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static pl_source source;
    static pl_config config;
    static pl_hardware hardware;
    const char *folder = fuzz_folder(data, size);
    pl_slice line = fuzz_take_line(&(pl_slice){(const char *)data, size});
    char list[128];
    snprintf(list, sizeof list, "%.*s", (int)line.size, line.data);
    pl_host_name name;
    pl_slurm_host_name(list, (uint32_t)size % PL_MAX_RANKS, name.text, sizeof name.text);

    pl_options o = pl_options_defaults(PL_PLAN_COMMAND);
    o.model = "the model";
    pl_status st = {0};
    fuzz_check_verdict(pl_options_apply_file(&o, fuzz_path("node.yaml"), &st), &st);
    /* Without --gpus, a survey could start whatever program --worker-dir names. */
    if (st.code == PL_OK && o.gpus && fuzz_survey(&o, &hardware, &st) &&
        pl_source_find(folder, PL_NEED_CONFIG, &(pl_source_options){0}, &source, &st) &&
        pl_config_read(&source, &config, &st))
        fuzz_plan(&o, &config, &hardware);
    fuzz_note(st.code == PL_OK, st.text);
    pl_options_free(&o);
    return 0;
}
