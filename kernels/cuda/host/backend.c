/* backend.c: the GPU's table of operations, and a rank's life from open to close. */
#include <stdlib.h>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/chooser.h"
#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/exchange.h"
#include "kernels/cuda/host/operations.h"
#include "kernels/cuda/host/plans.h"

enum { OLDEST_CAPABILITY = 70, CUDA_13_CAPABILITY = 75, BFLOAT16_CAPABILITY = 80, OVERLAP_CAPABILITY = 90 };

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
        const pl_attention_shape *a = &s->attention[i];
        if (a->heads > 0 && !pl_has_attention_kernels(a))
            return pl_fail(st, PL_INVALID, "there is no GPU kernel for heads of %u elements", a->head_stride);
    }
    const pl_largest_sizes most = pl_largest_sizes_of(s);
    if (most.experts > PL_CUDA_MAX_EXPERTS || most.experts_used > PL_CUDA_MAX_EXPERTS_USED)
        return pl_fail(st, PL_INVALID, "a GPU routes a token to at most %d of %d experts; use --device cpu",
                       PL_CUDA_MAX_EXPERTS_USED, PL_CUDA_MAX_EXPERTS);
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
        return pl_cuda_prepare_attention(s->kv_dtype, pl_head_stride(1), code_capability);
    cudaError_t error = cudaSuccess;
    for (uint32_t i = 0; i < s->attention_shapes && !error; i++)
        error = pl_cuda_prepare_attention(s->kv_dtype, s->attention[i].head_stride, code_capability);
    return error;
}

static bool check_code(pl_device *d, const pl_device_info *card, pl_status *st) {
    const pl_shape *s = &d->queue.shape;
    uint32_t code_capability = 0;
    cudaError_t error = prepare_attention(s, &code_capability);
    if (error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction)
        return pl_fail(st, PL_DEVICE,
                       "this build has no kernels for the %s; build with %s-DCMAKE_CUDA_ARCHITECTURES=%u, "
                       "or use --device cpu",
                       card->name, card->capability < CUDA_13_CAPABILITY ? "CUDA 12 and " : "",
                       card->capability);
    if (!pl_cuda_check(error, "loading kernels", st)) return false;
    d->choices.can_launch_early = code_capability >= OVERLAP_CAPABILITY;
    d->queue.early = s->gpu.kernels.forced & PL_CUDA_BIT(PL_CUDA_DEPENDENT_LAUNCH);
    if (d->queue.early && !d->choices.can_launch_early)
        return pl_fail(
            st, PL_INVALID,
            "--dependent-launch needs compute capability 9.0, and the kernels for the %s have %u.%u; "
            "leave it out",
            card->name, code_capability / 10, code_capability % 10);
    /* They are loaded even if this start will hold no trial, so that every start has the same free memory. */
    bool may_try = s->gpu.kernels.timed || s->gpu.kernels.forced;
    if (may_try && !pl_cuda_check(pl_cuda_load_probes(s->dtype), "loading kernels", st)) return false;
    if (s->dtype != PL_BF16 || code_capability >= BFLOAT16_CAPABILITY) return true;
    return pl_fail(
        st, PL_DEVICE,
        "this build's kernels for the %s have no bfloat16; build with -DCMAKE_CUDA_ARCHITECTURES=%u, "
        "or use --dtype float16",
        card->name, card->capability);
}

static bool prepare_products(pl_device *d, pl_status *st) {
    int shared_bytes = 0;
    cudaError_t error =
        cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, (int)d->ordinal);
    d->queue.shared_bytes = (uint32_t)shared_bytes;
    return pl_cuda_check(error ? error : pl_cuda_prepare_ring(&d->queue), "loading kernels", st);
}

/* The baseline does not need cuBLASLt to work at all. */
static bool open_blas(pl_device *d) {
    if (pl_cuda_try(d, pl_cuda_users_of_blas(d, false) | pl_cuda_users_of_blas(d, true)) &&
        pl_cuda_blas_open(&d->blas, d->queue.shape.dtype, &d->failure) &&
        pl_cuda_plan_products(d, &d->failure))
        pl_cuda_tried(d);
    return pl_cuda_healthy(d);
}

static bool make_queues(pl_device *d, pl_status *st) {
    cudaError_t error = cudaStreamCreateWithFlags(&d->queue.stream, cudaStreamNonBlocking);
    if (!error) error = cudaStreamCreateWithFlags(&d->copy_stream, cudaStreamNonBlocking);
    for (size_t i = 0; i < PL_FENCES && !error; i++)
        error = cudaEventCreateWithFlags(&d->fences[i], cudaEventDisableTiming);
    d->current_stream = d->comm.stream = d->queue.stream;
    return pl_cuda_check(error, "creating its queues", st);
}

static void close_device(pl_device *d) {
    pl_status ignored = {0};
    bool healthy = pl_cuda_healthy(d) && pl_cuda_op_finish(d, &ignored);
    pl_cuda_forget_graphs(d); /* NCCL would wait for them */
    pl_cuda_exchange_leave(d, healthy);
    pl_cuda_comm_leave(&d->comm, healthy); /* next, since freeing waits for a collective that is stuck */
    pl_cuda_exchange_close(d);
    if (d->block) cudaFree(d->block);
    for (size_t i = 0; i < PL_CUDA_MAX_PINS; i++) pl_cuda_op_unpin(d, d->pins[i].host);
    pl_cuda_blas_close(&d->blas);
    for (size_t i = 0; i < PL_FENCES; i++)
        if (d->fences[i]) cudaEventDestroy(d->fences[i]);
    if (d->copy_stream) cudaStreamDestroy(d->copy_stream);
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
        .queue = {.shape = *s, .capability = info->capability, .multiprocessors = info->multiprocessors},
        .comm = {.rank = config->rank,
                 .ranks = s->ranks,
                 .capability = info->capability,
                 .patience_ns = config->patience_ns},
        .choices = {.board = config->choices, .barred = config->barred},
        .ordinal = config->ordinal};
    pl_cuda_op_bind(d, NULL); /* for its sizes */
    pl_status *failure = &d->failure;
    if (pl_cuda_read_tuning(&d->queue.tuning, failure) &&
        pl_cuda_check(cudaSetDevice((int)config->ordinal), "creating a context", failure) &&
        check_code(d, info, failure) && make_queues(d, failure) && prepare_products(d, failure) &&
        open_blas(d) && pl_cuda_load_hopper(d) && pl_cuda_comm_join(&d->comm, config->comm_id, failure) &&
        pl_cuda_exchange_open(d, config->step_patience_ns))
        return d;
    pl_cuda_report(d, st);
    close_device(d);
    return NULL;
}

const pl_ops pl_backend = {
    .list = pl_cuda_list,
    .make_comm_id = pl_cuda_make_comm_id,
    .open = open_device,
    .warm = pl_cuda_op_warm,
    .free_bytes = pl_cuda_op_free_bytes,
    .close = close_device,
    .allocate = pl_cuda_op_allocate,
    .bind = pl_cuda_op_bind,
    .lend = pl_cuda_op_lend,
    .pin = pl_cuda_op_pin,
    .unpin = pl_cuda_op_unpin,
    .fill = pl_cuda_op_fill,
    .upload = pl_cuda_op_upload,
    .download = pl_cuda_op_download,
    .place_matrix = pl_cuda_op_place_matrix,
    .place_vector = pl_cuda_op_place_vector,
    .place_coded = pl_cuda_op_place_coded,
    .broadcast = pl_cuda_op_broadcast,
    .mark = pl_cuda_op_mark,
    .reached = pl_cuda_op_reached,
    .finish = pl_cuda_op_finish,
    .use_copy_queue = pl_cuda_op_use_copy_queue,
    .await = pl_cuda_op_await,
    .record = pl_cuda_op_record,
    .replay = pl_cuda_op_replay,
    .transfer = pl_cuda_op_transfer,
    .embed = pl_cuda_op_embed,
    .angles = pl_cuda_op_angles,
    .reduce_norm = pl_cuda_op_reduce_norm,
    .qkv = pl_cuda_op_qkv,
    .finish_qkv = pl_cuda_op_finish_qkv,
    .attend = pl_cuda_op_attend,
    .rescale = pl_cuda_op_rescale,
    .recur = pl_cuda_op_recur,
    .expand = pl_cuda_op_expand,
    .project = pl_cuda_op_project,
    .experts = pl_cuda_op_experts,
    .logits = pl_cuda_op_logits,
    .sample = pl_cuda_op_sample,
    .score = pl_cuda_op_score,
    .ceilings = pl_cuda_op_ceilings,
    .chooser = &pl_cuda_chooser,
};
