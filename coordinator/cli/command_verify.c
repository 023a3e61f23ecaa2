/* command_verify.c: reads a model's files as `serve` does, and streams its weights through the real loader,
 * to CPU ranks that slice their parts and then discard them. */
#include <stdio.h>
#include <stdlib.h>

#include "coordinator/cli/commands.h"
#include "coordinator/cli/configure.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/node/loading.h"
#include "coordinator/node/planning.h"
#include "coordinator/util/printable.h"

enum { MOST_LISTED = 20 }; /* The text names this many flawed tensors, and the JSON names all. */

static size_t count_flawed(const pl_node *n, const pl_load_report *report) {
    size_t flawed = 0;
    for (size_t i = 0; i < n->files.index.array_count; i++) flawed += pl_is_flawed(report->flaws[i]);
    return flawed;
}

static void put_flaws(pl_json_writer *w, const pl_tensor_index *index, size_t array, pl_flaws f) {
    pl_json_begin_object(w, NULL);
    pl_json_put_text(w, "file", pl_tensor_index_path(index, index->arrays[array].file));
    pl_json_put_text(w, "tensor", index->arrays[array].name);
    pl_json_put_integer(w, "nans", pl_json_size(f.nans));
    pl_json_put_integer(w, "infinities", pl_json_size(f.infinities));
    pl_json_put_integer(w, "too_large", pl_json_size(f.too_large));
    if (f.not_positive) pl_json_put_integer(w, "not_positive", pl_json_size(f.not_positive));
    pl_json_end_object(w);
}

static bool print_as_json(const pl_node *n, const pl_load_report *report, pl_status *st) {
    const pl_tensor_index *index = &n->files.index;
    pl_buffer json = {0};
    pl_json_writer *w = &(pl_json_writer){.out = &json};
    pl_json_begin_object(w, NULL);
    pl_json_put_bool(w, "ok", count_flawed(n, report) == 0);
    pl_json_put_integer(w, "files", pl_json_size(json_array_size(index->paths)));
    pl_json_put_integer(w, "tensors", pl_json_size(index->array_count));
    pl_json_put_integer(w, "bytes", pl_json_size(report->bytes));
    pl_put_measurement(w, "seconds", report->seconds);
    pl_put_measurement(w, "bytes_per_second", (double)report->bytes / report->seconds);
    pl_json_put_integer(w, "peak_host_bytes", pl_json_size(report->host_bytes));
    pl_json_put_integer(w, "staging_bytes", pl_json_size(n->planner.staging_bytes));
    pl_json_put_integer(w, "ranks", n->plan.settings.ranks);
    pl_json_put_text(w, "dtype", pl_dtype_name(n->plan.settings.dtype));
    if (*n->files.source.commit) pl_json_put_text(w, "commit", n->files.source.commit);
    pl_json_begin_array(w, "flaws");
    for (size_t i = 0; i < index->array_count; i++)
        if (pl_is_flawed(report->flaws[i])) put_flaws(w, index, i, report->flaws[i]);
    pl_json_end_array(w);
    pl_json_end_object(w);
    return pl_print_json(&json, st);
}

static void write_flaws(pl_buffer *out, const pl_node *n, size_t array, pl_flaws f) {
    const pl_stored_array *a = &n->files.index.arrays[array];
    const char *path = pl_tensor_index_path(&n->files.index, a->file);
    pl_append_printable(out, path, strlen(path));
    pl_buffer_printf(out, ": tensor %s ", a->name);
    pl_flaws_describe(&n->plan.settings, &a->tensor, &a->storage, f, out);
}

static void print_as_text(const pl_node *n, const pl_load_report *report) {
    size_t flawed = count_flawed(n, report);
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
