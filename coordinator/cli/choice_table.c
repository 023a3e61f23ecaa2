#include "coordinator/cli/choice_table.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "coordinator/cli/terminal.h"

static bool differ_only_in_rows(const pl_cuda_site *a, const pl_cuda_site *b) {
    return a->operation == b->operation && a->outputs == b->outputs && a->depth == b->depth &&
           a->variant == b->variant && memcmp(&a->coding, &b->coding, sizeof a->coding) == 0;
}

static void print_run(const pl_choice *first, const pl_choice *end, bool names_site) {
    char rows[32], time[32] = "";
    snprintf(rows, sizeof rows, end - first > 1 ? "%u to %u" : "%u", first->site.rows, end[-1].site.rows);
    double least = INFINITY, most = 0;
    for (const pl_choice *c = first; c < end; c++) {
        double percent = round(100.0 * c->microseconds[c->winner] / c->microseconds[PL_CUDA_BASELINE]);
        least = fmin(least, percent);
        most = fmax(most, percent);
    }
    snprintf(time, sizeof time, least < most ? "%.0f%% to %.0f%%" : "%.0f%%", least, most);
    printf("  %-34s %-13s %-18s %s\n", names_site ? pl_describe_site(&first->site).text : "", rows,
           pl_candidates[first->winner].name, time);
}

void pl_print_choices(const pl_choice_record *record) {
    if (!record) {
        puts("  choices: none were timed, since --gpu-kernels is not auto");
        return;
    }
    const pl_choice *all = record->choices, *end = all + record->count;
    if (all == end) puts("  choices: the baseline has no rival");
    if (all < end)
        printf("  %-34s %-13s %-18s %s\n", "operation", "rows", "chosen", "share of the baseline's time");
    for (const pl_choice *first = all, *next = all; first < end; first = next) {
        while (next < end && next->winner == first->winner && differ_only_in_rows(&next->site, &first->site))
            next++;
        print_run(first, next, first == all || !differ_only_in_rows(&first[-1].site, &first->site));
    }
    for (uint32_t c = 0; c < PL_CUDA_CANDIDATES; c++)
        if (record->bars[c])
            printf("  barred: %s, which %s\n", pl_candidates[c].name, pl_bar_reason_text(record->bars[c]));
}

static void put_choice(pl_json_writer *w, const pl_choice *choice) {
    const pl_cuda_site *site = &choice->site;
    pl_json_begin_object(w, NULL);
    pl_json_put_text(w, "operation", pl_cuda_operation_name(site->operation));
    pl_json_put_integer(w, "outputs", site->outputs);
    pl_json_put_integer(w, "depth", site->depth);
    if (pl_site_weights_name(site)) pl_json_put_text(w, "weights", pl_site_weights_name(site));
    pl_json_put_integer(w, "variant", site->variant);
    pl_json_put_integer(w, "rows", site->rows);
    pl_json_put_text(w, "chosen", pl_candidates[choice->winner].name);
    pl_json_put_integer(w, "algorithm", choice->algorithm);
    pl_json_begin_object(w, "microseconds");
    for (uint32_t c = 0; c < PL_CUDA_CANDIDATES; c++)
        if (choice->microseconds[c] > 0)
            pl_put_measurement(w, pl_candidates[c].name, choice->microseconds[c]);
    pl_json_end_object(w);
    pl_json_end_object(w);
}

void pl_put_choices(pl_json_writer *w, const pl_choice_record *record) {
    pl_json_begin_array(w, "choices");
    for (uint32_t i = 0; record && i < record->count; i++) put_choice(w, &record->choices[i]);
    pl_json_end_array(w);
    pl_json_begin_array(w, "barred");
    for (uint32_t c = 0; record && c < PL_CUDA_CANDIDATES; c++) {
        if (!record->bars[c]) continue;
        pl_json_begin_object(w, NULL);
        pl_json_put_text(w, "name", pl_candidates[c].name);
        pl_json_put_text(w, "reason", pl_bar_reason_text(record->bars[c]));
        pl_json_end_object(w);
    }
    pl_json_end_array(w);
}
