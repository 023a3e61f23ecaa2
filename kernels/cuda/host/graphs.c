/* graphs.c: decode steps as CUDA graphs, one for each of some sizes. A step's tokens, lengths and page tables
 * are read on the device, so a graph serves every step that is padded to its size. */
#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/host/products.h"

#define MAX_RECORDED_ROWS 512U

/* Small sizes are close together, since a spare row is then a large share of the attention and sampling. */
static uint32_t recorded_rows(uint32_t rows, uint32_t limit) {
    static const uint32_t sizes[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32};
    for (size_t i = 0; i < PL_COUNT(sizes); i++)
        if (rows <= sizes[i]) return PL_MIN(sizes[i], limit);
    return pl_cuda_bucket(rows, limit);
}

/* A graph fixes how many blocks may share a context. Beyond this length more would help, and the step is so
 * long that launching it afresh costs nothing to speak of. */
static uint32_t longest_recorded_context(uint32_t rows) {
    return PL_MAX(4096U, 131072U / rows);
}

void pl_cuda_forget_graphs(pl_device *d) {
    while (d->graph_count > 0)
        pl_cuda_check(cudaGraphExecDestroy(d->graphs[--d->graph_count].graph), "freeing a graph",
                      &d->failure);
}

bool pl_cuda_capture(pl_device *d, void (*step)(void *context), void *context, cudaGraphExec_t *ready) {
    const char *doing = "recording a decode step, which --enforce-eager leaves out";
    cudaStream_t stream = d->queue.stream;
    if (!pl_cuda_healthy(d) ||
        !pl_cuda_check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), doing, &d->failure))
        return false;
    step(context);
    cudaGraph_t graph = NULL;
    bool made = pl_cuda_check(cudaStreamEndCapture(stream, &graph), doing, &d->failure) &&
                pl_cuda_healthy(d) &&
                (!ready || pl_cuda_check(cudaGraphInstantiate(ready, graph, 0), doing, &d->failure));
    if (graph) pl_cuda_check(cudaGraphDestroy(graph), doing, &d->failure);
    /* Uploading takes its memory. */
    return made && (!ready || pl_cuda_check(cudaGraphUpload(*ready, stream), doing, &d->failure));
}

bool pl_cuda_op_record(pl_device *d, pl_batch *b, uint32_t longest_context, void (*step)(void *context),
                       void *context, pl_status *st) {
    if (!pl_cuda_op_finish(d, st)) return false;
    pl_cuda_forget_graphs(d);
    const pl_shape *s = &d->queue.shape;
    uint32_t limit = step && s->gpu.graphs ? PL_MIN(s->max_spans, MAX_RECORDED_ROWS) : 0;
    for (uint32_t rows = 0; rows < limit && pl_cuda_healthy(d);) {
        PL_ASSERT(d->graph_count < PL_COUNT(d->graphs));
        rows = recorded_rows(rows + 1, limit);
        b->header =
            (pl_batch_header){.count = {.rows = rows, .spans = rows, .samplers = rows},
                              .single_spans = rows,
                              .longest_span = 1,
                              .longest_context = PL_MIN(longest_context, longest_recorded_context(rows))};
        pl_cuda_graph *g = &d->graphs[d->graph_count];
        *g = (pl_cuda_graph){rows, b->header.longest_context, NULL};
        pl_cuda_begin_step(d, b);
        pl_cuda_capture(d, step, context, &g->graph);
        d->graph_count += g->graph != NULL;
    }
    return pl_cuda_op_finish(d, st);
}

/* NULL if no graph suits the step. */
static const pl_cuda_graph *graph_for(const pl_device *d, const pl_batch_header *step) {
    const pl_batch_size *count = &step->count;
    if (count->samplers != count->rows || count->spans != count->rows || count->targets > 0 ||
        count->rows == 0)
        return NULL;
    const pl_cuda_graph *g = d->graphs, *end = g + d->graph_count;
    while (g < end && g->rows < count->rows) g++;
    return g < end && step->longest_context <= g->longest_context ? g : NULL;
}

/* Every step comes here first, whether or not it has a graph. */
bool pl_cuda_op_replay(pl_device *d, const pl_batch *b) {
    pl_cuda_begin_step(d, b);
    const pl_cuda_graph *g = graph_for(d, &b->header);
    if (!g || !pl_cuda_healthy(d)) return false;
    pl_cuda_check(cudaGraphLaunch(g->graph, d->queue.stream), "starting a recorded step", &d->failure);
    return true;
}

bool pl_cuda_op_transfer(pl_device *d, const pl_batch *b, const pl_batch *host_batch, pl_batch_part part) {
    const pl_batch_arrays host = pl_batch_list(host_batch, &b->header.count, part);
    const pl_batch_arrays device = pl_batch_list(b, &b->header.count, part);
    bool inputs = part == PL_BATCH_INPUTS, pinned = pl_cuda_mapped_address(d, host_batch->spans) != NULL;
    const pl_cuda_graph *g = inputs ? graph_for(d, &b->header) : NULL;
    pl_cuda_transfer t = {.padded_rows = g ? g->rows : 0};
    for (uint32_t i = 0; i < host.count && pinned; i++) {
        if (host.of[i].bytes == 0) continue;
        void *mapped = pl_cuda_mapped_address(d, host.of[i].data);
        PL_ASSERT(mapped && (uintptr_t)mapped % 16 == 0 && host.of[i].bytes % 4 == 0);
        t.arrays[t.count].to = inputs ? device.of[i].data : mapped;
        t.arrays[t.count].from = inputs ? mapped : device.of[i].data;
        t.arrays[t.count++].bytes = host.of[i].bytes;
    }
    if (pl_cuda_healthy(d) && (t.count > 0 || t.padded_rows > b->header.count.rows)) {
        pl_cuda_transfer_step(&d->queue, b, &t);
        pl_cuda_check_launches(&d->failure);
    }
    return pinned;
}
