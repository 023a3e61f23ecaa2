/* worker.c: opens the device, and takes the rank's memory. */
#include "worker/worker.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>

#include "common/base/size.h"
#include "kernels/check/check.h"
#include "worker/load/tables.h"
#include "worker/offload.h"

static const pl_ops *const op = &pl_backend;

_Static_assert(PL_FENCE_BOUNCE + 2 <= PL_FENCES, "the back ends have enough fences");

bool pl_worker_open(pl_worker *w, const pl_command *command, int link_fd, pl_device_info *info) {
    w->assignment = command->assignment;
    if (!pl_shared_attach(&w->link, link_fd, &w->status)) return false;
    pl_device_config config = {.shape = pl_shape_of(&w->assignment),
                               .rank = w->assignment.rank,
                               .ordinal = command->ordinal,
                               .host_link = w->link.base,
                               .host_cpus = command->pinned ? command->cpus : NULL,
                               .patience_ns = command->patience_ns,
                               .step_patience_ns = command->step_patience_ns};
    memcpy(config.group_id, command->group_id, sizeof config.group_id);
    w->device = op->open(&config, info, &w->status);
    return w->device && op->warm(w->device, &w->status);
}

bool pl_worker_check(pl_worker *w, const pl_command *command, uint32_t *passed) {
    const pl_codings *codings = &command->assignment.settings.codings;
    pl_coding coded[PL_COUNT(codings->kinds)] = {0};
    memcpy(coded, codings->kinds + 1, sizeof coded - sizeof *coded);
    pl_check_request request = {pl_shape_of(&command->assignment), command->ordinal, coded,
                                command->checks_everything};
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

static void zero_linear(pl_worker *w, const pl_linear *linear) {
    if (!linear->matrix.data) return;
    op->fill(w->device, linear->matrix.data, 0, pl_matrix_bytes(&w->layout.shape, &linear->matrix));
    if (linear->bias) op->fill(w->device, linear->bias, 0, linear->matrix.rows * sizeof(float));
}

/* The checkpoint does not cover the padding. */
static void zero_weights(pl_worker *w) {
    const pl_layout *l = &w->layout;
    if (!w->assignment.settings.model.tied_head) zero_linear(w, &(pl_linear){l->embedding, NULL});
    zero_linear(w, &(pl_linear){l->positions, NULL});
    zero_linear(w, &l->head);
    for (const pl_layer *layer = l->layers; layer < l->layers + w->assignment.settings.model.layers;
         layer++) {
        for (int i = 0; i < PL_LAYER_LINEARS; i++) zero_linear(w, &layer->linears[i]);
        if (layer->head_gains)
            op->fill(w->device, layer->head_gains, 0, sizeof(float) * 2 * l->shape.head_stride);
    }
}

static bool upload_frequencies(pl_worker *w) {
    const pl_model *m = &w->assignment.settings.model;
    float frequencies[PL_ROPE_TABLES * PL_MAX_ROPE_PAIRS];
    uint32_t pairs = pl_rope_pairs(m), count = PL_ROPE_TABLES * pairs;
    PL_ASSERT(count <= PL_COUNT(frequencies));
    for (uint32_t i = 0; i < count; i++)
        frequencies[i] = pl_rope_frequency(m, (pl_rope_table)(i / pairs), i % pairs);
    if (pairs > 0) op->upload(w->device, w->layout.frequencies, frequencies, count * sizeof(float));
    return op->finish(w->device, &w->status);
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
    w->blocks.device = op->allocate(w->device, planned.total_bytes, &w->status);
    if (!w->blocks.device) return false;
#ifdef PL_CHECKED
    const bool zeroed = false;
    op->fill(w->device, w->blocks.device, 0xFF, planned.total_bytes); /* NaN in every type */
    if (!op->finish(w->device, &w->status)) return false;
#else
    const bool zeroed = op->starts_zeroed;
#endif
    pl_lay_out(&w->assignment, &w->blocks, &w->layout);
    PL_ASSERT(w->layout.total_bytes == planned.total_bytes && w->layout.host_bytes == planned.host_bytes);
    pl_log(PL_DEBUG, "allocated a block of %zu bytes", planned.total_bytes);

    if (!pl_tables_fill_regular(w)) return false;
    if (w->assignment.settings.discards) return true;
    op->bind(w->device, w->layout.scratch);
    pl_offload_start(w);
    if (!zeroed) zero_weights(w);
    return upload_frequencies(w);
}

void pl_worker_close(pl_worker *w) {
    if (w->blocks.device) pl_arena_forget(w->blocks.device, w->layout.total_bytes);
    if (w->device) op->close(w->device);
    if (w->blocks.host) {
        pl_arena_forget(w->blocks.host, w->layout.host_bytes);
        munmap(w->blocks.host, w->layout.host_bytes);
    }
    pl_ring_free(&w->steps);
    pl_shared_free(&w->link);
}

bool pl_worker_pin(pl_worker *w, void *host, size_t bytes, const char *what) {
    pl_status refusal = {0};
    if (op->pin(w->device, host, bytes, &refusal)) return true;
    pl_log(w->warned_of_pinning ? PL_DEBUG : PL_WARNING, "copies of %s will be slower: %s", what,
           refusal.text);
    w->warned_of_pinning = true;
    return false;
}

bool pl_worker_await(pl_worker *w, uint32_t fence) {
    for (bool done = false;; sched_yield()) {
        if (!op->reached(w->device, fence, &done, &w->status)) return false;
        if (done) return true;
    }
}
