/* command_verify.c: reads a model's files as `serve` does, and streams its weights through the real loader,
 * to CPU ranks that slice and convert their parts and then discard them. */
#include <stdio.h>
#include <stdlib.h>

#include "coordinator/cli/commands.h"
#include "coordinator/cli/configure.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/node/loading.h"
#include "coordinator/node/planning.h"
#include "coordinator/util/printable.h"

enum { MOST_LISTED = 20 }; /* flawed tensors, for people */

/* A path need not be UTF-8. */
static json_t *describe_text(const char *text) {
    json_t *string = json_string(text);
    char plain[PATH_MAX] = "";
    for (size_t i = 0; text[i] && i + 1 < sizeof plain; i++)
        plain[i] = (char)(text[i] & 0x80 ? '?' : text[i]);
    return string ? string : json_string(plain);
}

static bool print_as_json(const pl_node *n, const pl_load_report *report, pl_status *st) {
    json_t *flaws = json_array();
    /* clang-format off */
    for (size_t i = 0; i < n->files.index.array_count; i++)
        if (pl_is_flawed(report->flaws[i]))
            pl_json_append(&flaws, json_pack("{so so sI sI sI}",
                                             "file", describe_text(pl_tensor_index_path(&n->files.index, n->files.index.arrays[i].file)),
                                             "tensor", describe_text(n->files.index.arrays[i].name),
                                             "nans", pl_json_size(report->flaws[i].nans),
                                             "infinities", pl_json_size(report->flaws[i].infinities),
                                             "too_large", pl_json_size(report->flaws[i].too_large)));
    return pl_print_json(json_pack("{sb sI sI sI sf sf sI sI si ss ss* so}",
                                   "ok", json_array_size(flaws) == 0,
                                   "files", pl_json_size(json_array_size(n->files.index.paths)),
                                   "tensors", pl_json_size(n->files.index.array_count),
                                   "bytes", pl_json_size(report->bytes),
                                   "seconds", report->seconds,
                                   "bytes_per_second", (double)report->bytes / report->seconds,
                                   "peak_host_bytes", pl_json_size(report->host_bytes),
                                   "staging_bytes", pl_json_size(n->planner.staging_bytes),
                                   "ranks", (int)n->plan.settings.ranks,
                                   "dtype", pl_dtype_name(n->plan.settings.dtype),
                                   "commit", *n->files.source.commit ? n->files.source.commit : NULL,
                                   "flaws", flaws), st);
    /* clang-format on */
}

static void write_flaws(pl_buffer *out, const pl_node *n, size_t array, pl_flaws f) {
    const pl_stored_array *a = &n->files.index.arrays[array];
    const char *path = pl_tensor_index_path(&n->files.index, a->file);
    pl_append_printable(out, path, strlen(path));
    pl_buffer_printf(out, ": tensor %s ", a->name);
    pl_flaws_describe(&n->plan.settings, f, out);
}

static void print_as_text(const pl_node *n, const pl_load_report *report) {
    size_t flawed = 0;
    for (size_t i = 0; i < n->files.index.array_count; i++) flawed += pl_is_flawed(report->flaws[i]);
    pl_buffer text = {0};
    for (size_t i = 0, listed = 0; i < n->files.index.array_count && listed < MOST_LISTED; i++) {
        if (!pl_is_flawed(report->flaws[i])) continue;
        write_flaws(&text, n, i, report->flaws[i]);
        pl_buffer_append_text(
            &text, ++listed == MOST_LISTED && flawed > listed ? "\n... --json lists the rest\n" : "\n");
    }
    size_t files = json_array_size(n->files.index.paths);
    printf("%s%zu tensors in %zu file%s: all present, whole and of the right shape; %s\n",
           pl_buffer_text(&text), n->files.index.array_count, files, files == 1 ? "" : "s",
           flawed ? "NOT all finite" : "all finite");
    printf("  read        %s in %.1f s, at %s/s\n", pl_size_text(report->bytes).text, report->seconds,
           pl_size_text((size_t)((double)report->bytes / report->seconds)).text);
    printf("  host RAM    %s at peak, over the coordinator and %u rank%s, with a ring of %s\n",
           pl_size_text(report->host_bytes).text, n->plan.settings.ranks,
           n->plan.settings.ranks == 1 ? "" : "s", pl_size_text(n->planner.staging_bytes).text);
    pl_buffer_free(&text);
}

static bool verify_weights(pl_node *n, bool as_json, pl_status *st) {
    pl_flaws *flaws = malloc(n->files.index.array_count * sizeof *flaws);
    if (!flaws) return pl_fail_memory(st);
    pl_load_report report = {.flaws = flaws};
    bool read = pl_node_verify(n, &report, st);
    if (read && as_json) print_as_json(n, &report, st);
    if (read && !as_json) print_as_text(n, &report);
    free(flaws);
    return read &&
           (report.verdict.code == PL_OK || pl_fail(st, report.verdict.code, "%s", report.verdict.text));
}

bool pl_command_verify(const pl_options *o, pl_status *st) {
    pl_node *n = pl_create_configured_node(o, st);
    if (n && pl_node_plan_to_discard(n, st)) verify_weights(n, o->json, st);
    return pl_node_destroy(n, st);
}
