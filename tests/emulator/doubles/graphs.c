/* graphs.c: stream capture and graphs. A graph is a frozen queue of work. */
#include "tests/emulator/doubles/graphs.h"

#include "tests/emulator/core/context.h"
#include "tests/emulator/core/handle.h"
#include "tests/emulator/core/ledger.h"
#include "tests/emulator/core/report.h"

typedef struct recording {
    pl_emu_queue work; /* first, so that a stream's capture is its graph */
    struct recording *next;
    int gpu;
    size_t charged_bytes; /* from an executable graph's first upload or launch */
} recording;

static recording *graphs;

static recording *new_graph(const char *kind) {
    recording *g = pl_emu_handle_new(kind, sizeof *g);
    *g = (recording){.next = graphs, .gpu = pl_emu_current_gpu()};
    return graphs = g;
}

static recording *checked(const char *kind, void *handle) {
    pl_emu_handle_check(kind, handle);
    return handle;
}

static void destroy(const char *kind, void *handle) {
    recording *g = checked(kind, handle), **link = &graphs;
    while (*link != g) link = &(*link)->next;
    *link = g->next;
    if (g->charged_bytes) pl_emu_refund(g->gpu, g->charged_bytes, "graph");
    pl_emu_queue_clear(&g->work);
    pl_emu_handle_free(kind, g);
}

bool pl_emu_graphs_hold(pl_emu_run run, const void *owner) {
    for (const recording *g = graphs; g; g = g->next)
        for (const pl_emu_work *work = g->work.first; work; work = work->next)
            if (work->run == run && *(void *const *)work->args == owner) return true;
    return false;
}

/* Every mode is held to the rules of the strictest. */
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    (void)mode;
    pl_emu_require(stream && stream != cudaStreamLegacy, "the default stream cannot be captured");
    pl_emu_stream *s = pl_emu_stream_of(stream);
    pl_emu_require(!s->capture, "the stream is being captured already");
    s->capture = &new_graph("graph")->work;
    s->began_capture = true;
    return cudaSuccess;
}

/* The capture ends even when the call fails. */
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    PL_EMU_ENTER();
    pl_emu_stream *origin = pl_emu_stream_of(stream);
    pl_emu_require(origin->began_capture, "this stream has not begun a capture");
    pl_emu_queue *capture = origin->capture;
    origin->began_capture = false;
    origin->rejoined = origin->captured;
    for (pl_emu_stream *s = pl_emu_streams(); s; s = s->next) {
        if (s->capture != capture) continue;
        pl_emu_require(s->rejoined == s->captured,
                       "a stream that joined the capture has not been waited for");
        s->capture = NULL;
    }
    cudaError_t error = pl_emu_admit(PL_EMU_CONTEXT, cudaErrorUnknown);
    *pGraph = error == cudaSuccess ? (cudaGraph_t)capture : NULL;
    if (error != cudaSuccess) destroy("graph", capture);
    return error;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags) {
    PL_EMU_RUNTIME_CALL_AS(__func__, false, PL_EMU_CONTEXT, cudaErrorMemoryAllocation);
    pl_emu_require(flags == 0, "flags %#llx are not emulated", flags);
    recording *g = new_graph("executable graph");
    pl_emu_queue_copy(&g->work, &checked("graph", graph)->work);
    *pGraphExec = (cudaGraphExec_t)g;
    return cudaSuccess;
}

static cudaError_t upload(recording *g) {
    pl_emu_require(g->gpu == pl_emu_current_gpu(), "the graph is for GPU %d", g->gpu);
    if (g->charged_bytes) return cudaSuccess;
    size_t bytes = pl_emu_cost(g->gpu, PL_EMU_GRAPH_BYTES + g->work.added * PL_EMU_GRAPH_NODE_BYTES);
    if (bytes && !pl_emu_charge(g->gpu, bytes, "graph")) return pl_emu_error(cudaErrorMemoryAllocation);
    g->charged_bytes = bytes;
    return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t graphExec, cudaStream_t stream) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_require(!pl_emu_stream_of(stream)->capture,
                   "this is not allowed while the stream is being captured");
    return upload(checked("executable graph", graphExec));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_stream *s = pl_emu_stream_of(stream);
    pl_emu_require(!s->capture, "this is not allowed while the stream is being captured");
    recording *g = checked("executable graph", graphExec);
    cudaError_t error = upload(g);
    if (error == cudaSuccess) pl_emu_enqueue_all(s, &g->work);
    return error;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    destroy("graph", graph);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    destroy("executable graph", graphExec);
    return cudaSuccess;
}
