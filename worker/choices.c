/* choices.c: recalls what earlier workers learnt about the card's candidates, and keeps what this one learns.
 * The board carries that over a restart of the ranks, and the cache's file from one run to the next. */
#include <link.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/wait.h"
#include "common/choice/cache.h"
#include "kernels/chooser.h"
#include "worker/trial.h"
#include "worker/worker.h"

#define APPEND(buffer, value) pl_buffer_append(buffer, &(value), sizeof(value))

/* The program comes first. Its notes have the linker's build id, where it made one. */
static int append_notes(struct dl_phdr_info *program, size_t size, void *identity) {
    (void)size;
    for (const ElfW(Phdr) *h = program->dlpi_phdr; h < program->dlpi_phdr + program->dlpi_phnum; h++)
        if (h->p_type == PT_NOTE) /* NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives a number */
            pl_buffer_append(identity, (const void *)(program->dlpi_addr + h->p_vaddr), h->p_memsz);
    return 1;
}

static void append_build(pl_buffer *identity) {
    struct stat program = {0};
    stat("/proc/self/exe", &program);
    APPEND(identity, program.st_size);
    APPEND(identity, program.st_mtim.tv_sec);
    dl_iterate_phdr(append_notes, identity);
}

/* The number of pages is left out, since it follows the memory that happens to be free. */
static void append_work(pl_buffer *identity, const pl_assignment *a) {
    const pl_settings *s = &a->settings;
    const pl_model *m = &s->model;
    const pl_kernel_policy *policy = &s->gpu.kernels;
    const uint32_t fields[] = {a->rank,
                               s->ranks,
                               s->dtype,
                               s->kv_dtype,
                               s->max_rows,
                               s->max_spans,
                               s->max_model_len,
                               s->gpu.graphs,
                               s->gpu.fp8_products,
                               s->gpu.peer_sums,
                               policy->forced,
                               policy->required,
                               policy->forbidden,
                               m->hidden,
                               m->vocab,
                               m->layer_count,
                               s->offloaded_kv_layers + s->offloaded_weight_layers > 0};
    APPEND(identity, fields);
    APPEND(identity, s->codings);
    APPEND(identity, a->shard);
    pl_buffer_append(identity, m->layers, m->layer_count * sizeof *m->layers);
    for (const pl_sublayer *sub = m->sublayers; sub < m->sublayers + m->sublayer_count; sub++) {
        pl_buffer_printf(identity, "%d:", sub->kind);
        if (sub->kind == PL_ATTENTION_SUBLAYER) APPEND(identity, sub->attention);
        if (sub->kind == PL_MLP_SUBLAYER) APPEND(identity, sub->mlp.activation);
        if (sub->kind == PL_EXPERTS_SUBLAYER)
            pl_buffer_printf(identity, "%u %d,", sub->experts.used, sub->experts.activation);
        if (sub->kind == PL_RECURRENT_SUBLAYER)
            pl_buffer_printf(identity, "%d %u %u,", sub->recurrent.rule, sub->recurrent.key_size,
                             sub->recurrent.value_size);
        if (sub->kind == PL_HEAD_SUBLAYER) APPEND(identity, sub->head);
        PL_FOR_EACH_WEIGHT(w, m, sub)
        pl_buffer_printf(identity, "%d %u %u %d,", w->role, w->rows, w->cols, w->has_bias);
    }
}

static bool find_key(pl_worker *w, const pl_command *command, uint64_t *key) {
    pl_buffer identity = {0};
    append_build(&identity);
    append_work(&identity, &command->assignment);
    bool found = w->op->chooser->identify(command->ordinal, command->assignment.settings.ranks, &identity,
                                          &w->status) &&
                 (!identity.failed || pl_fail_memory(&w->status));
    *key = pl_choice_digest(0, identity.data, identity.size);
    pl_buffer_free(&identity);
    return found;
}

static void save(pl_choice_board *board, uint32_t rank) {
    char path[PATH_MAX];
    pl_status why = {0};
    board->has_new_bars = false;
    if (!pl_choice_cache_path(board->record.key, path)) {
        pl_fail(&why, PL_IO, "this user has no home folder");
    } else if (pl_choice_cache_write(path, &board->record, &why)) {
        return;
    }
    pl_log(
        rank == 0 ? PL_WARNING : PL_INFO,
        "the next start will try its kernels again (%s); set XDG_CACHE_HOME to a folder that can be written",
        why.text);
}

/* Bars that this run has found hold for any key, so that another plan does not meet the same fault. */
static void load(pl_choice_board *board, uint64_t key) {
    pl_choice_record *record = &board->record;
    uint32_t found[PL_CUDA_CANDIDATES];
    memcpy(found, record->bars, sizeof found);
    memset(record, 0, offsetof(pl_choice_record, choices));
    record->key = key;
    char path[PATH_MAX];
    if (pl_choice_cache_path(key, path)) pl_choice_cache_read(path, record);
    for (uint32_t c = 0; c < PL_CUDA_CANDIDATES; c++) {
        if (record->bars[c] && !found[c])
            pl_log(PL_WARNING, "%s is barred, since it %s at an earlier start; to try it again, delete %s",
                   pl_candidates[c].name, pl_bar_reason_text(record->bars[c]), path);
        if (record->bars[c] || !found[c]) continue;
        record->bars[c] = found[c];
        record->stamp = 0;
        board->has_new_bars = true;
    }
}

bool pl_worker_recall(pl_worker *w, const pl_command *command, int board_fd, pl_recollection *recollection) {
    uint64_t key = 0;
    if (!pl_shared_attach(&w->choices, board_fd, &w->status) || !find_key(w, command, &key)) return false;
    pl_choice_board *board = w->choices.base;
    if (board->record.key != key) load(board, key);
    if (board->record.stamp == 0) board->record.count = 0;
    if (board->has_new_bars) save(board, command->assignment.rank);
    *recollection =
        (pl_recollection){.stamp = board->record.stamp, .barred = pl_barred_candidates(&board->record)};
    return true;
}

static pl_candidate_names name_winners(const pl_choice_record *record) {
    uint32_t winners = PL_CUDA_BIT(PL_CUDA_BASELINE);
    for (uint32_t i = 0; i < record->count; i++) winners |= PL_CUDA_BIT(record->choices[i].winner);
    return pl_name_candidates(winners);
}

bool pl_worker_choose(pl_worker *w, const pl_command *command) {
    pl_choice_board *board = w->choices.base;
    pl_log_level level = command->assignment.rank == 0 ? PL_INFO : PL_DEBUG;
    if (board && board->record.stamp == command->recollection.stamp) {
        pl_log(level, "uses the kernels that it chose before: %s", name_winners(&board->record).text);
        return true;
    }
    if (board) board->record.stamp = board->record.count = 0;
    int64_t start_ns = pl_now_ns();
    if (!pl_trial_run(w, &command->assignment, command->block_bytes, command->checks_named)) return false;
    if (!board) return true;
    board->record.stamp = command->recollection.stamp;
    save(board, command->assignment.rank);
    pl_log(level, "chose its kernels in %.1f s: %s", pl_seconds_since(start_ns),
           name_winners(&board->record).text);
    return true;
}
