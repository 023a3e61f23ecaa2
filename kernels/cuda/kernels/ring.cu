/* ring.cu: out = epilogue(in * W' + bias), for any number of rows and any format of W.
 * Shapes: in [R, K]; W [N, K]; N and K are multiples of 16. Summed in fp32.
 * Layout: ring.h says how the work is divided, and ring_kernel.cuh has the kernel. Weights and inputs are
 *         copied asynchronously to a ring of stages in shared memory, the first weights before the kernel
 *         before has ended. For experts, a block's rows are a tile of one expert's slots, which it looks up
 *         on the device.
 * Bytes:  W once for each tile of rows, mostly from L2 after the first; `in` once for each team, from L2.
 * Bound:  memory bandwidth up to about 64 rows, then the tensor cores.
 * Order:  depends on the numbers of teams and splits, and so on the batch, but not on a row's place. */
#include "kernels/cuda/device/ring_coded.cuh"
#include "kernels/cuda/device/ring_kernel.cuh"
#include "kernels/cuda/device/ring_plain.cuh"

using namespace pl_ring;

namespace {

/* NULL if the coding has no format of its own. */
template <typename T>
const variant *variant_for_codes(pl_dtype dtype, pl_coding coding) {
    if (coding.form == PL_FLOAT8) return &variant_of<T, pl_widened_fp8_format<T>>;
    return coding.table ? variant_for_tables(dtype, coding) : variant_for_integers(dtype, coding);
}

/* Groups that are not regular have a shift of 0. */
template <typename T>
const variant *choose_variant(pl_dtype dtype, const pl_cuda_product *p) {
    const pl_matrix &m = p->weights;
    if (!m.coding.bits) return &variant_of<T, pl_dense_format<T>>;
    if (p->fp8_in.codes) return &variant_of<T, pl_fp8_format>;
    const variant *v = variant_for_codes<T>(dtype, m.coding);
    return v && 1U << m.group_shift >= v->least_group ? v : &variant_of<T, pl_ragged_format<T>>;
}

template <typename T>
cudaError_t prepare(const pl_cuda_queue *q) {
    cudaError_t error = cudaSuccess;
    auto load = [&](const variant *v) {
        for (uint32_t i = 0; i < 2 && v && error == cudaSuccess; i++)
            error = cudaFuncSetAttribute(reinterpret_cast<const void *>(i == 0 ? v->few : v->many),
                                         cudaFuncAttributeMaxDynamicSharedMemorySize, (int)q->shared_bytes);
    };
    load(&variant_of<T, pl_dense_format<T>>);
    if (!q->shape.coded) return error;
    load(&variant_of<T, pl_ragged_format<T>>);
    if (q->shape.gpu.fp8_products) load(&variant_of<T, pl_fp8_format>);
    load(&variant_of<T, pl_widened_fp8_format<T>>);
    pl_coding c = {};
    for (c.bits = 2; c.bits <= 8; c.bits++)
        for (c.form = PL_CENTRED; c.form < PL_FLOAT8; c.form++) load(variant_for_integers(q->shape.dtype, c));
    for (c.table = PL_E2M1_TABLE; c.table <= PL_IQ4_TABLE; c.table++)
        load(variant_for_tables(q->shape.dtype, c));
    return error;
}

} // namespace

cudaError_t pl_cuda_prepare_ring(const pl_cuda_queue *q) {
    return PL_FOR_DTYPE(q->shape.dtype, prepare)(q);
}

void pl_cuda_own_product(const pl_cuda_queue *q, const pl_cuda_product *p) {
    const variant *v = PL_FOR_DTYPE(q->shape.dtype, choose_variant)(q->shape.dtype, p);
    arguments a = {};
    a.skew = p->weights.groups > 1 ? p->weights.phase % v->run : 0;
    a.parts = static_cast<float4 *>(q->scratch.blas);
    a.arrivals = q->scratch.arrivals;

    pl_ring_work work = {};
    work.tile_rows = p->rows <= PL_RING_FEW_ROWS ? PL_RING_FEW_ROWS : PL_RING_MANY_ROWS;
    work.rows = PL_MIN(p->rows, work.tile_rows);
    work.tiles = p->tiles ? p->tile_count : pl_cover(p->rows, work.tile_rows);
    work.outputs = p->outputs;
    work.stages = pl_cover(a.skew + p->depth, v->columns);
    work.weight_bytes = v->weight_bytes;
    work.input_row_bytes = v->columns * v->input_bytes;
    work.scales_inputs = p->fp8_in.codes != nullptr;
    work.most_warps = q->shape.undivided ? 1 : q->tuning.stream_warps;
    work.most_splits = q->shape.undivided ? 1 : q->tuning.tile_splits;
    work.room_bytes = q->scratch.blas_bytes;
    work.counters = q->scratch.arrival_count;
    const pl_ring_card card = {q->capability, q->multiprocessors, q->shared_bytes};
    const pl_ring_geometry &g = a.geometry = pl_ring_divide(&card, &work);
    a.stages = pl_cover(work.stages, g.splits);
    a.tiles = work.tiles;
    uint32_t bands = pl_cover(a.tiles, BAND_TILES);
    a.band = pl_cover(a.tiles, bands);

    pl_launch_early(q->early, work.tile_rows == PL_RING_FEW_ROWS ? v->few : v->many,
                    dim3(a.band * g.output_blocks, bands, g.splits), g.teams * g.team_warps * PL_WARP,
                    g.shared_bytes, q->stream, *p, a);
}
