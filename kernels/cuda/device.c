#include "kernels/cuda/device.h"

#include <stdlib.h>

#include "common/base/size.h"
#include "common/base/wait.h"

enum { OLDEST_CAPABILITY = 70, CUDA_13_CAPABILITY = 75, BFLOAT16_CAPABILITY = 80, OVERLAP_CAPABILITY = 90 };

bool pl_cuda_report(const pl_device *d, pl_status *st) {
    return pl_cuda_healthy(d) || pl_fail(st, d->failure.code, "%s", d->failure.text);
}

static bool check_shape(const pl_shape *s, pl_status *st) {
    if (s->dtype != PL_F16 && s->dtype != PL_BF16)
        return pl_fail(st, PL_INVALID,
                       "a GPU cannot run %s; use --dtype bfloat16 or float16, or --device cpu",
                       pl_dtype_name(s->dtype));
    if (s->hidden % PL_MATRIX_UNIT != 0 || s->hidden > PL_CUDA_MAX_HIDDEN)
        return pl_fail(st, PL_INVALID,
                       "the hidden size is %u, and a GPU needs a multiple of %d up to %d; use --device cpu",
                       s->hidden, PL_MATRIX_UNIT, PL_CUDA_MAX_HIDDEN);
    for (uint32_t i = 0; i < s->attention_shapes; i++) {
        const pl_attention_shape *a = &s->attention[i].shape;
        if (a->heads > 0 && pl_head_stride(a->head_stride) != a->head_stride)
            return pl_fail(st, PL_INVALID, "there is no GPU kernel for heads of %u elements", a->head_stride);
    }
    if (s->max_spans > PL_CUDA_MAX_SPANS)
        return pl_fail(st, PL_INVALID, "a GPU runs at most %d sequences at once; lower --max-num-seqs",
                       PL_CUDA_MAX_SPANS);
    if (s->max_rows > PL_CUDA_MAX_ROWS)
        return pl_fail(st, PL_INVALID,
                       "a GPU runs at most %d tokens in a step; lower --max-num-batched-tokens",
                       PL_CUDA_MAX_ROWS);
    return true;
}

static bool check_card(const pl_shape *s, const pl_device_info *card, pl_status *st) {
    uint32_t major = card->capability / 10, minor = card->capability % 10;
    if (card->capability < OLDEST_CAPABILITY)
        return pl_fail(
            st, PL_DEVICE,
            "the %s has compute capability %u.%u, and Plimsoll needs 7.0 or later; use --device cpu",
            card->name, major, minor);
    if (s->dtype == PL_BF16 && card->capability < BFLOAT16_CAPABILITY)
        return pl_fail(st, PL_INVALID,
                       "the %s (compute capability %u.%u) has no bfloat16; use --dtype float16", card->name,
                       major, minor);
    return true;
}

/* Loading these kernels also shows whether the build has code for the card, so a device that has no
 * attention loads the smallest. */
static cudaError_t prepare_attention(const pl_shape *s, uint32_t *code_capability) {
    if (s->attention_shapes == 0)
        return pl_cuda_prepare_attention(s->dtype, pl_head_stride(1), code_capability);
    cudaError_t error = cudaSuccess;
    for (uint32_t i = 0; i < s->attention_shapes && !error; i++)
        error = pl_cuda_prepare_attention(s->dtype, s->attention[i].shape.head_stride, code_capability);
    return error;
}

static bool check_code(const pl_shape *s, const pl_device_info *card, pl_status *st) {
    uint32_t code_capability = 0;
    cudaError_t error = prepare_attention(s, &code_capability);
    if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction)
        return pl_fail(st, PL_DEVICE,
                       "this build has no kernels for the %s; build with %s-DCMAKE_CUDA_ARCHITECTURES=%u, "
                       "or use --device cpu",
                       card->name, card->capability < CUDA_13_CAPABILITY ? "CUDA 12 and " : "",
                       card->capability);
    if (!pl_cuda_check(error, "loading kernels", st)) return false;
    if (s->gpu.early_launches && code_capability < OVERLAP_CAPABILITY)
        return pl_fail(
            st, PL_INVALID,
            "--dependent-launch needs compute capability 9.0, and the kernels for the %s have %u.%u; "
            "leave it out",
            card->name, code_capability / 10, code_capability % 10);
    if (s->dtype != PL_BF16 || code_capability >= BFLOAT16_CAPABILITY) return true;
    return pl_fail(
        st, PL_DEVICE,
        "this build's kernels for the %s have no bfloat16; build with -DCMAKE_CUDA_ARCHITECTURES=%u, "
        "or use --dtype float16",
        card->name, card->capability);
}

static bool make_queues(pl_device *d, pl_status *st) {
    cudaError_t error = cudaStreamCreateWithFlags(&d->queue.stream, cudaStreamNonBlocking);
    if (!error) error = cudaStreamCreateWithFlags(&d->aside, cudaStreamNonBlocking);
    for (size_t i = 0; i < PL_FENCES && !error; i++)
        error = cudaEventCreateWithFlags(&d->fences[i], cudaEventDisableTiming);
    d->chosen = d->group.stream = d->queue.stream;
    return pl_cuda_check(error, "creating its queues", st);
}

static void bind_scratch(pl_device *d, void *scratch) {
    pl_arena arena = {.base = scratch, .size = SIZE_MAX};
    pl_cuda_carve_scratch(&arena, &d->queue.shape, &d->queue.scratch);
    if (scratch)
        pl_backend.fill(d, d->queue.scratch.arrivals, 0, d->queue.scratch.arrival_count * sizeof(uint32_t));
}

static void check_links(pl_device *d) {
    if (pl_cuda_healthy(d) && pl_cuda_group_check(&d->group, &d->failure))
        pl_cuda_peers_check(&d->peers, &d->failure);
}

static bool finish(pl_device *d, pl_status *st) {
    const cudaStream_t streams[] = {d->queue.stream, d->aside};
    int64_t start_ns = pl_now_ns();
    /* Synchronising would wait for ever on a collective whose peer has failed. */
    for (size_t i = 0; i < 2 && pl_cuda_healthy(d);) {
        cudaError_t error = cudaStreamQuery(streams[i]);
        if (error == cudaErrorNotReady) {
            pl_cuda_pause(start_ns);
        } else if (pl_cuda_check(error, "working", &d->failure)) {
            i++;
        }
        check_links(d);
    }
    return pl_cuda_report(d, st);
}

/* A copy to pageable memory blocks, so a collective must be over before it is asked for. */
bool pl_cuda_fetch(pl_device *d, void *host_to, const void *from, size_t bytes) {
    if (!pl_cuda_healthy(d) || !pl_cuda_group_drain(&d->group, &d->failure)) return false;
    pl_backend.download(d, host_to, from, bytes);
    return pl_cuda_healthy(d) && pl_cuda_group_drain(&d->group, &d->failure);
}

static void unpin(pl_device *d, void *host) {
    for (size_t i = 0; i < PL_CUDA_MAX_PINS && host; i++) {
        if (d->pins[i] != host) continue;
        pl_cuda_check(cudaHostUnregister(host), "unpinning host memory", &d->failure);
        d->pins[i] = NULL;
    }
}

static void close_device(pl_device *d) {
    pl_status ignored = {0};
    bool healthy = pl_cuda_healthy(d) && finish(d, &ignored);
    pl_cuda_forget_graphs(d);                /* NCCL would wait for them */
    pl_cuda_group_leave(&d->group, healthy); /* next, since freeing waits for a collective that is stuck */
    pl_cuda_peers_close(&d->peers);
    if (d->block) cudaFree(d->block);
    for (size_t i = 0; i < PL_CUDA_MAX_PINS; i++) unpin(d, d->pins[i]);
    pl_cuda_blas_close(&d->blas);
    for (size_t i = 0; i < PL_FENCES; i++)
        if (d->fences[i]) cudaEventDestroy(d->fences[i]);
    if (d->aside) cudaStreamDestroy(d->aside);
    if (d->queue.stream) cudaStreamDestroy(d->queue.stream);
    free(d);
}

static pl_device *open_device(const pl_device_config *config, pl_device_info *info, pl_status *st) {
    const pl_shape *s = &config->shape;
    if (!check_shape(s, st) || !pl_cuda_describe(config->ordinal, info, st) || !check_card(s, info, st))
        return NULL;
    pl_device *d = malloc(sizeof *d);
    if (!d) {
        pl_fail_memory(st);
        return NULL;
    }
    *d = (pl_device){
        .queue = {.shape = *s, .multiprocessors = info->multiprocessors, .early = s->gpu.early_launches},
        .group = {.rank = config->rank,
                  .ranks = s->ranks,
                  .capability = info->capability,
                  .patience_ns = config->patience_ns},
        .ordinal = config->ordinal};
    bind_scratch(d, NULL); /* for its sizes */
    pl_status *failure = &d->failure;
    if (pl_cuda_read_tuning(&d->queue.tuning, failure) &&
        pl_cuda_check(cudaSetDevice((int)config->ordinal), "creating a context", failure) &&
        check_code(s, info, failure) && make_queues(d, failure) &&
        pl_cuda_blas_open(&d->blas, s->dtype, failure) && pl_cuda_plan_products(d, failure) &&
        pl_cuda_group_join(&d->group, config->comm_id, failure) &&
        pl_cuda_peers_open(d, config->step_patience_ns))
        return d;
    pl_cuda_report(d, st);
    close_device(d);
    return NULL;
}

static bool free_bytes(pl_device *d, size_t *bytes, pl_status *st) {
    size_t total = 0;
    pl_cuda_check(cudaMemGetInfo(bytes, &total), "measuring its free memory", &d->failure);
    return pl_cuda_report(d, st);
}

static void *allocate(pl_device *d, size_t bytes, pl_status *st) {
    PL_ASSERT(!d->block);
    void *block = NULL;
    cudaError_t error = cudaMalloc(&block, bytes);
    if (error != cudaErrorMemoryAllocation)
        return d->block = pl_cuda_check(error, "allocating memory", st) ? block : NULL;
    (void)cudaGetLastError();
    size_t available = 0;
    if (free_bytes(d, &available, st))
        pl_fail(st, PL_NO_FIT,
                "GPU %u is out of memory: it refused a block of %s with %s free; stop its other users "
                "(nvidia-smi lists them), or ask for less with --memory",
                d->ordinal, pl_size_text(bytes).text, pl_size_text(available).text);
    return NULL;
}

static bool pin(pl_device *d, void *host, size_t bytes, pl_status *st) {
    size_t slot = 0;
    while (slot < PL_CUDA_MAX_PINS && d->pins[slot]) slot++;
    PL_ASSERT(slot < PL_CUDA_MAX_PINS);
    cudaError_t error = cudaHostRegister(host, bytes, cudaHostRegisterDefault);
    if (error == cudaSuccess) {
        d->pins[slot] = host;
        return true;
    }
    (void)cudaGetLastError();
    return pl_fail(st, PL_DEVICE, "cannot pin %s of host memory: %s; check `ulimit -l`",
                   pl_size_text(bytes).text, cudaGetErrorString(error));
}

static void fill(pl_device *d, void *to, uint8_t byte, size_t bytes) {
    if (bytes > 0 && pl_cuda_healthy(d))
        pl_cuda_check(cudaMemsetAsync(to, byte, bytes, d->queue.stream), "filling memory", &d->failure);
}

static void upload(pl_device *d, void *to, const void *host_from, size_t bytes) {
    if (bytes > 0 && pl_cuda_healthy(d))
        pl_cuda_check(cudaMemcpyAsync(to, host_from, bytes, cudaMemcpyHostToDevice, d->chosen),
                      "copying from the host", &d->failure);
}

static void download(pl_device *d, void *host_to, const void *from, size_t bytes) {
    if (bytes > 0 && pl_cuda_healthy(d))
        pl_cuda_check(cudaMemcpyAsync(host_to, from, bytes, cudaMemcpyDeviceToHost, d->chosen),
                      "copying to the host", &d->failure);
}

static void mark(pl_device *d, uint32_t fence) {
    if (pl_cuda_healthy(d))
        pl_cuda_check(cudaEventRecord(d->fences[fence], d->chosen), "marking a fence", &d->failure);
}

static bool reached(pl_device *d, uint32_t fence, bool *done, pl_status *st) {
    cudaError_t error = cudaEventQuery(d->fences[fence]);
    if (error != cudaErrorNotReady) pl_cuda_check(error, "working", &d->failure);
    /* A collective that fails may also end early, with rubbish. */
    check_links(d);
    *done = error == cudaSuccess && pl_cuda_healthy(d);
    return pl_cuda_report(d, st);
}

static void set_aside(pl_device *d, bool aside) {
    d->chosen = aside ? d->aside : d->queue.stream;
}

static void await_fence(pl_device *d, uint32_t fence) {
    if (pl_cuda_healthy(d))
        pl_cuda_check(cudaStreamWaitEvent(d->chosen, d->fences[fence], 0), "ordering its queues",
                      &d->failure);
}

const pl_ops pl_backend = {
    .list = pl_cuda_list,
    .make_comm_id = pl_cuda_make_comm_id,
    .open = open_device,
    .warm = pl_cuda_op_warm,
    .free_bytes = free_bytes,
    .close = close_device,
    .allocate = allocate,
    .bind = bind_scratch,
    .pin = pin,
    .unpin = unpin,
    .fill = fill,
    .upload = upload,
    .download = download,
    .place_matrix = pl_cuda_op_place_matrix,
    .place_vector = pl_cuda_op_place_vector,
    .place_coded = pl_cuda_op_place_coded,
    .broadcast = pl_cuda_op_broadcast,
    .mark = mark,
    .reached = reached,
    .finish = finish,
    .set_aside = set_aside,
    .await = await_fence,
    .record = pl_cuda_op_record,
    .replay = pl_cuda_op_replay,
    .embed = pl_cuda_op_embed,
    .angles = pl_cuda_op_angles,
    .reduce_norm = pl_cuda_op_reduce_norm,
    .qkv = pl_cuda_op_qkv,
    .attend = pl_cuda_op_attend,
    .expand = pl_cuda_op_expand,
    .project = pl_cuda_op_project,
    .route = pl_cuda_op_route,
    .experts = pl_cuda_op_experts,
    .logits = pl_cuda_op_logits,
    .sample = pl_cuda_op_sample,
    .score = pl_cuda_op_score,
    .ceilings = pl_cuda_op_ceilings,
};
