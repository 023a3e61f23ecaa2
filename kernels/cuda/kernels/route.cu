/* route.cu: from a step's rows to the tiles of the experts' grouped products: the router's product, each
 * row's choice, and a counting sort of the routes by expert.
 * Shapes: in [R, H]; router [E, H], fp32 or quantised, with 16 more rows if it gates a shared expert;
 *         routes [R, U].
 * Layout: up to 512 rows, one launch in which no block waits. Blocks multiply 16 rows by 16 experts. The last
 *         to end for its rows chooses and counts their routes, and the last of those lays out the tiles and
 *         gives every route its slot. With more rows, the product and the slots have launches of their own.
 * Bytes:  the router once from memory, and from L2 for every 16 or 48 rows.
 * Bound:  a chain of trips to L2 in decode, L2's bandwidth in prefill.
 * Order:  a logit's sum depends on the number of rows. The order of an expert's slots depends on timing, and
 *         no value does. */
#include "kernels/cuda/device/choice.cuh"
#include "kernels/cuda/device/router.cuh"
#include "kernels/cuda/routing.h"

namespace {

constexpr uint32_t THREADS = 256, WARPS = THREADS / PL_WARP;
constexpr uint32_t ROWS = PL_CUDA_ROUTED_BLOCK_ROWS;
constexpr uint32_t TALL_ROWS = 48; /* with 64, no register would be left to spare */
constexpr uint32_t STEPS = 2;      /* of the router's columns, in flight in a decode step */
constexpr uint32_t PLACED = 8;     /* routes in flight in a thread that gives slots */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
constexpr uint32_t RESIDENT = 1; /* the V100's pl_mma needs registers of its own */
#else
constexpr uint32_t RESIDENT = 2;
#endif

template <typename T>
using short_tile = pl_router_tile<T, ROWS, STEPS>;
template <typename T>
using tall_tile = pl_router_tile<T, TALL_ROWS, 1>;

struct sorting {
    pl_choice_rule rule;
    uint32_t rows;
    const pl_row *places; /* tell which rows are padding */
    pl_routed_expert *routes;
    pl_cuda_routing to;
    pl_cuda_tiling tiling;

    const float *logits; /* [splits, rows, logit_stride]; NULL if the routes are given */
    uint32_t splits, logit_stride;
    bool gates_shared;

    /* These are 0 before and after. */
    uint32_t *totals;     /* [experts]: the slots that blocks have taken so far */
    uint32_t *counted;    /* blocks that have taken theirs */
    uint32_t *multiplied; /* [blocks of rows]: blocks that have stored their logits */
};

/* Until it has a slot, a route is its expert and its turn among that expert's routes, in one word. */
constexpr uint32_t TURN = PL_CUDA_MAX_EXPERTS;
static_assert((uint64_t)TURN * PL_CUDA_MAX_ROWS <= PL_CUDA_NO_SLOT, "a turn must not look like padding");

struct board {
    uint32_t arrival; /* pl_arrives_last has the first word */
    uint64_t warp_sums[WARPS];
    uint32_t counts[PL_CUDA_MAX_EXPERTS]; /* of each expert's routes, and later where those start */
    uint32_t turns[ROWS * PL_CUDA_MAX_EXPERTS_USED];
};
static_assert(sizeof(board) <= WARPS * short_tile<__half>::WARP_BYTES, "it takes the place of the sums");

__device__ __forceinline__ pl_split_logits logits_of(const sorting &s, uint32_t row) {
    return {s.logits + (size_t)row * s.logit_stride, (size_t)s.rows * s.logit_stride, s.splits};
}

/* The last warp does it, since with few rows that one has nothing to choose. */
__device__ __forceinline__ void weigh_shared_expert(const sorting &s, uint32_t first_row, uint32_t rows) {
    uint32_t r = blockDim.x - 1 - threadIdx.x;
    if (!s.gates_shared || r >= rows) return;
    float logit = logits_of(s, first_row + r).load(s.logit_stride - PL_MATRIX_UNIT, true).x;
    s.to.shared_weights[first_row + r] = __fdividef(1.0F, 1.0F + expf(-logit));
}

/* Warp-wide. Lane n gets the expert of the row's route n. */
__device__ __forceinline__ uint32_t route_row(const sorting &s, uint32_t row) {
    bool routed = pl_lane() < s.rule.used;
    pl_routed_expert *route = s.routes + ((size_t)row * s.rule.used + (routed ? pl_lane() : 0));
    if (!s.logits) return route->expert;
    pl_routed_expert chosen =
        s.rule.count <= pl_ranking<4>::EXPERTS
            ? pl_ranking<4>::choose(logits_of(s, row), s.rule)
            : pl_ranking<PL_CUDA_MAX_EXPERTS / PL_WARP>::choose(logits_of(s, row), s.rule);
    if (routed) *route = chosen;
    return chosen.expert;
}

/* Block-wide. Gives each route of the block's rows a turn, in route_slots. It counts in shared memory first,
 * so that the totals take one addition for each of the block's experts. */
__device__ __forceinline__ void take_turns(const sorting &s, board &b) {
    uint32_t first_row = blockIdx.x * ROWS, rows = min(s.rows - first_row, ROWS), used = s.rule.used;
    for (uint32_t e = threadIdx.x; e < s.rule.count; e += blockDim.x) b.counts[e] = 0;
    __syncthreads();
    weigh_shared_expert(s, first_row, rows);
#pragma unroll 1
    for (uint32_t r = pl_warp(); r < rows; r += blockDim.x / PL_WARP) {
        uint32_t page = s.places[first_row + r].page; /* arrives with the logits, and not before them */
        uint32_t expert = route_row(s, first_row + r);
        if (pl_lane() < used)
            b.turns[r * used + pl_lane()] =
                page == PL_CUDA_NO_PAGE ? PL_CUDA_NO_SLOT : atomicAdd(&b.counts[expert], 1U) * TURN + expert;
    }
    __syncthreads();
    bool shared = gridDim.x > 1;
    if (shared) {
        for (uint32_t e = threadIdx.x; e < s.rule.count; e += blockDim.x)
            if (b.counts[e] > 0) b.counts[e] = atomicAdd(&s.totals[e], b.counts[e]);
        __syncthreads();
    }
    for (uint32_t i = threadIdx.x; i < rows * used; i += blockDim.x) {
        uint32_t turn = b.turns[i];
        if (shared && turn != PL_CUDA_NO_SLOT) turn += b.counts[turn % TURN] * TURN;
        s.to.route_slots[(size_t)first_row * used + i] = turn;
    }
}

/* Block-wide. Returns `total` plus the values of the threads before this one, and adds them all to it. */
__device__ __forceinline__ uint64_t sum_before(uint64_t value, uint64_t &total, board &b) {
    uint64_t through = value;
#pragma unroll
    for (uint32_t distance = 1; distance < PL_WARP; distance *= 2) {
        uint64_t lower = __shfl_up_sync(PL_ALL_LANES, through, distance);
        if (pl_lane() >= distance) through += lower;
    }
    if (pl_lane() == PL_WARP - 1) b.warp_sums[pl_warp()] = through;
    __syncthreads();
    uint64_t before = 0;
    for (uint32_t warp = 0; warp < blockDim.x / PL_WARP; warp++) {
        if (warp == pl_warp()) before = total;
        total += b.warp_sums[warp];
    }
    __syncthreads();
    return before + through - value;
}

/* Block-wide, with a thread for each expert. Writes the tiles, and turns the counts into first slots. One
 * scan sums the slots in its low half and the tiles in its high half. */
__device__ __forceinline__ void lay_out_tiles(const sorting &s, board &b) {
    uint32_t tile_rows = s.tiling.rows;
    uint64_t total = 0;
#pragma unroll 1
    for (uint32_t first = 0; first < s.rule.count; first += blockDim.x) {
        uint32_t expert = first + threadIdx.x, count = expert < s.rule.count ? b.counts[expert] : 0;
        uint64_t before = sum_before((uint64_t)pl_cover(count, tile_rows) << 32 | count, total, b);
        uint32_t first_slot = (uint32_t)before, tile = (uint32_t)(before >> 32);
        if (expert < s.rule.count) b.counts[expert] = s.to.first_slots[expert] = first_slot;
#pragma unroll 1
        for (uint32_t done = 0; done < count; done += tile_rows)
            s.to.tiles[tile++] = {expert, first_slot + done, min(count - done, tile_rows)};
    }
#pragma unroll 1
    for (uint32_t tile = (uint32_t)(total >> 32) + threadIdx.x; tile < s.tiling.count; tile += blockDim.x)
        s.to.tiles[tile] = {0, 0, 0};
    __syncthreads();
}

/* Turns become slots, for PLACED * blockDim.x routes from `first` on. */
__device__ __forceinline__ void give_slots(const sorting &s, const uint32_t *first_slots, uint32_t first) {
    uint32_t turns[PLACED];
#pragma unroll
    for (uint32_t n = 0; n < PLACED; n++) {
        uint32_t route = first + n * blockDim.x + threadIdx.x;
        turns[n] = route < s.rows * s.rule.used ? __ldcg(s.to.route_slots + route) : PL_CUDA_NO_SLOT;
    }
    uint32_t slots[PLACED];
#pragma unroll
    for (uint32_t n = 0; n < PLACED; n++)
        slots[n] = turns[n] == PL_CUDA_NO_SLOT ? turns[n] : first_slots[turns[n] % TURN] + turns[n] / TURN;
#pragma unroll
    for (uint32_t n = 0; n < PLACED; n++) {
        uint32_t route = first + n * blockDim.x + threadIdx.x;
        if (slots[n] == PL_CUDA_NO_SLOT) continue;
        s.to.route_slots[route] = slots[n];
        s.to.slot_rows[slots[n]] = route / s.rule.used;
    }
}

/* Block-wide, in one block for each ROWS rows. If there is only one, its counts are the totals. */
__device__ __forceinline__ void sort(const sorting &s) {
    board &b = *PL_SHARED(board);
    take_turns(s, b);
    if (gridDim.x > 1) {
        if (!pl_arrives_last(s.counted, gridDim.x)) return;
        /* The thread that writes an expert's count here is the one that reads it next. */
        for (uint32_t e = threadIdx.x; e < s.rule.count; e += blockDim.x)
            b.counts[e] = atomicExch(&s.totals[e], 0U);
    }
    lay_out_tiles(s, b);
    if (s.rows > PL_CUDA_ROUTED_AT_ONCE) return;
#pragma unroll 1
    for (uint32_t first = 0; first < s.rows * s.rule.used; first += PLACED * blockDim.x)
        give_slots(s, b.counts, first);
}

template <typename T>
__global__ void __launch_bounds__(THREADS, RESIDENT) route_kernel(pl_router_product p, sorting s) {
    pl_release_next();
    short_tile<T>::compute(p);
    if (pl_arrives_last(s.multiplied + blockIdx.x, gridDim.y * gridDim.z)) sort(s);
}

template <typename T>
__global__ void __launch_bounds__(THREADS, RESIDENT) router_kernel(pl_router_product p) {
    pl_release_next();
    tall_tile<T>::compute(p);
}

__global__ void __launch_bounds__(THREADS, RESIDENT) sort_kernel(sorting s) {
    pl_release_next();
    pl_await_inputs();
    s.splits = 1; /* as it is already; knowing it spares the compiler the other splits' registers */
    sort(s);
}

__global__ void __launch_bounds__(THREADS) slots_kernel(sorting s) {
    pl_release_next();
    pl_await_inputs();
    give_slots(s, s.to.first_slots, blockIdx.x * PLACED * blockDim.x);
}

sorting sorting_of(const pl_cuda_queue *q, const pl_batch *b, const pl_experts_args *a,
                   pl_cuda_tiling tiling) {
    sorting s = {};
    s.rule.count = a->shape.count;
    s.rule.used = a->shape.used;
    s.rows = b->header.count.rows;
    s.places = b->rows[PL_MAIN_POOL];
    s.routes = a->routes;
    s.to = q->scratch.routing;
    s.tiling = tiling;
    s.totals = q->scratch.arrivals;
    s.counted = s.totals + a->shape.count;
    s.multiplied = s.counted + 1;
    if (!a->router) return s;
    s.logits = static_cast<const float *>(q->scratch.work);
    s.splits = 1;
    s.logit_stride = a->router->matrix.rows;
    s.gates_shared = a->router->gates_shared;
    s.rule.routing = a->router->routing;
    s.rule.group_size = s.rule.count / PL_MAX(s.rule.routing.groups, 1U);
    s.rule.bias = a->router->bias;
    s.rule.choice_biases = a->router->choice_biases;
    s.rule.expert_scales = a->router->expert_scales;
    return s;
}

/* Warps that are side by side read the same rows, which then come from L1. So as many are as leave each
 * multiprocessor a block, and the blocks then share the tiles of experts evenly. */
template <typename T>
void launch_router(const pl_cuda_queue *q, pl_router_product p) {
    uint32_t tiles = p.matrix.rows / PL_ROUTER_EXPERTS, row_tiles = pl_cover(p.rows, TALL_ROWS), most = 1;
    while (most < WARPS && row_tiles * pl_cover(tiles, 2 * most) >= q->multiprocessors) most *= 2;
    const dim3 grid(row_tiles, pl_cover(tiles, most));
    p.across = pl_cover(tiles, grid.y);
    uint32_t warps = p.across * PL_MIN(WARPS / p.across, pl_cover(p.matrix.cols, PL_ROUTER_STEP));
    pl_launch_early(q->early, router_kernel<T>, grid, warps * PL_WARP, warps * tall_tile<T>::WARP_BYTES,
                    q->stream, p);
}

/* With few rows, the columns are split between blocks, until each warp asks for all of its weights before
 * the kernel before has ended. */
template <typename T>
void launch_at_once(const pl_cuda_queue *q, const pl_router_product &p, sorting s) {
    dim3 grid(pl_cover(p.rows, ROWS), p.matrix.rows / PL_ROUTER_EXPERTS);
    uint32_t trips = pl_cover(p.matrix.cols, STEPS * PL_ROUTER_STEP);
    size_t room = q->scratch.work_bytes / (sizeof(float) * p.rows * p.matrix.rows);
    uint32_t splits = PL_MIN(pl_cover(trips, WARPS), q->multiprocessors / (grid.x * grid.y));
    grid.z = s.splits = PL_MAX(PL_MIN(splits, (uint32_t)PL_MIN(room, PL_MAX_LOGIT_SPLITS)), 1U);
    uint32_t threads = pl_threads_for(PL_MAX(PL_WARP * PL_MAX(trips, p.rows), s.rule.count), THREADS);
    pl_launch_early(q->early, route_kernel<T>, grid, threads, WARPS * short_tile<T>::WARP_BYTES, q->stream, p,
                    s);
}

} // namespace

cudaError_t pl_cuda_load_route(pl_dtype dtype) {
    const void *kernels[] = {(const void *)PL_FOR_DTYPE(dtype, route_kernel),
                             (const void *)PL_FOR_DTYPE(dtype, router_kernel), (const void *)sort_kernel,
                             (const void *)slots_kernel};
    cudaFuncAttributes attributes;
    for (const void *kernel : kernels)
        if (cudaError_t error = cudaFuncGetAttributes(&attributes, kernel)) return error;
    return cudaSuccess;
}

void pl_cuda_route(const pl_cuda_queue *q, const pl_batch *b, const pl_experts_args *a,
                   pl_cuda_tiling tiling) {
    const sorting s = sorting_of(q, b, a, tiling);
    bool few = s.rows <= PL_CUDA_ROUTED_AT_ONCE;
    if (a->router) {
        const pl_router_product p = {a->router->in, a->router->matrix, static_cast<float *>(q->scratch.work),
                                     s.rows, 1};
        if (few) return PL_FOR_DTYPE(q->shape.dtype, launch_at_once)(q, p, s);
        PL_FOR_DTYPE(q->shape.dtype, launch_router)(q, p);
    }
    pl_launch_early(q->early, sort_kernel, pl_cover(s.rows, ROWS), THREADS, sizeof(board), q->stream, s);
    if (!few)
        pl_launch_early(q->early, slots_kernel, pl_cover(s.rows * s.rule.used, PLACED * THREADS), THREADS, 0,
                        q->stream, s);
}
