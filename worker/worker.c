/* worker.c: opens the device, and takes the rank's memory. */
#include "worker/worker.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base/size.h"
#include "kernels/check/check.h"
#include "worker/load/discard.h"
#include "worker/load/tables.h"
#include "worker/offload.h"
#include "worker/trial.h"

bool pl_worker_open(pl_worker *w, const pl_command *command, int comm_fd, pl_device_info *info) {
    w->assignment = command->assignment;
    if (!pl_shared_attach(&w->comm_memory, comm_fd, &w->status)) return false;
    pl_device_config config = {.shape = pl_shape_of(&w->assignment),
                               .rank = w->assignment.rank,
                               .ordinal = command->ordinal,
                               .host_comm_memory = w->comm_memory.base,
                               .host_cpus = command->pinned ? command->cpus : NULL,
                               .patience_ns = command->patience_ns,
                               .step_patience_ns = command->step_patience_ns,
                               .choices = w->choices.base,
                               .barred = command->recollection.barred};
    memcpy(config.comm_id, command->comm_id, sizeof config.comm_id);
    w->device = w->op->open(&config, info, &w->status);
    return w->device && w->op->warm(w->device, &w->status) && pl_trial_record_stand_ins(w);
}

bool pl_worker_check(pl_worker *w, const pl_command *command, uint32_t *passed) {
    const pl_codings *codings = &command->assignment.settings.codings;
    pl_coding coded[PL_COUNT(codings->kinds)] = {0};
    memcpy(coded, codings->kinds + 1, sizeof coded - sizeof *coded);
    pl_check_request request = {.shape = pl_shape_of(&command->assignment),
                                .ordinal = command->ordinal,
                                .codings = coded,
                                .everything = command->checks_everything};
    return pl_check_kernels(&request, passed, &w->status);
}

static bool allocate_host_block(pl_worker *w, size_t bytes) {
    void *block =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (block == MAP_FAILED)
        return pl_fail(&w->status, PL_NO_FIT,
                       "cannot take %s of host memory: %s; free some, or check `ulimit -v`",
                       pl_size_text(bytes).text, strerror(errno));
    w->blocks.host = block;
    w->layout.host_bytes = bytes;
    return true;
}

static void zero(pl_worker *w, void *data, size_t bytes) {
    if (data) w->op->fill(w->device, data, 0, bytes);
}

/* The checkpoint does not cover the padding. A vector has none unless it comes in heads or is split. */
static void zero_weights(pl_worker *w, const pl_placed_sublayer *s) {
    const pl_settings *settings = &w->assignment.settings;
    for (uint32_t i = 0; i < s->sublayer->weight_count; i++) {
        const pl_weight *row = &settings->model.weights[s->sublayer->first_weight + i];
        const pl_placed_weight *p = &s->weights[i];
        if (!p->leads) continue;
        if (!row->tied) zero(w, p->matrix.data, pl_matrix_bytes(settings->device, &p->matrix));
        if (!row->head_size && row->split != PL_BY_ROWS && p->matrix.rows == row->rows) continue;
        zero(w, p->vector, p->matrix.rows * sizeof(float));
        zero(w, p->bias, p->matrix.rows * sizeof(float));
    }
}

/* The layout still tells where each weight would go. Only the room for a broadcast chunk is real. */
static bool prepare_to_discard(pl_worker *w) {
    size_t landing_bytes = w->assignment.settings.landing_bytes;
    w->op = pl_discarding_ops(w->op);
    pl_lay_out(&w->assignment, &w->blocks, &w->layout);
    return landing_bytes == 0 || (w->layout.landing = w->op->allocate(w->device, landing_bytes, &w->status));
}

static bool prepare_block(pl_worker *w, const pl_layout *planned) {
    const pl_layout *l = &w->layout;
    w->blocks.device = w->op->allocate(w->device, planned->total_bytes, &w->status);
    if (!w->blocks.device) return false;
    pl_lay_out(&w->assignment, &w->blocks, &w->layout);
    PL_ASSERT(l->total_bytes == planned->total_bytes && l->host_bytes == planned->host_bytes);
    pl_log(PL_DEBUG, "allocated a block of %zu bytes", l->total_bytes);

    if (!pl_tables_fill_regular(w)) return false;
    pl_worker_bind(w);
    pl_offload_start(w);
    for (uint32_t i = 0; i < l->sublayer_count && !w->op->starts_zeroed; i++)
        zero_weights(w, &l->sublayers[i]);
    return pl_tables_fill_frequencies(w);
}

bool pl_worker_allocate(pl_worker *w, const pl_command *command) {
    w->assignment = command->assignment;
    pl_layout planned;
    pl_lay_out(&w->assignment, NULL, &planned);
    if (planned.total_bytes != command->block_bytes)
        return pl_fail(
            &w->status, PL_INTERNAL,
            "this worker needs %zu bytes where the plan has %zu; install plimsoll and its workers from "
            "one build",
            planned.total_bytes, command->block_bytes);
    if (!allocate_host_block(w, planned.host_bytes)) return false;
    return w->assignment.settings.discards ? prepare_to_discard(w) : prepare_block(w, &planned);
}

void pl_worker_close(pl_worker *w) {
    if (w->blocks.device) pl_arena_forget(w->blocks.device, w->layout.total_bytes);
    if (w->device) w->op->close(w->device);
    if (w->blocks.host) {
        pl_arena_forget(w->blocks.host, w->layout.host_bytes);
        munmap(w->blocks.host, w->layout.host_bytes);
    }
    pl_ring_free(&w->steps);
    pl_shared_free(&w->comm_memory);
    pl_shared_free(&w->choices);
}
