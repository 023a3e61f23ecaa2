/* peer_norm.cu: the custom all-reduce: norm.cu's arithmetic, on the sum of N ranks' deltas.
 * Shapes: as in norm.cu, for at most 128 rows.
 * Layout: a warp for each 256 columns of a row, so that a row is spread over many multiprocessors. In one
 *         shot, every rank sends a piece to every peer, and each takes the sum. In two, the piece goes to one
 *         rank, its owner, which sends the sum to all. Either way every rank has every row's residual.
 * Bytes:  a rank sends 2RH(N - 1) in one shot, and 4RH(N - 1)/N in two.
 * Bound:  the links' latency, once for each shot, and then their bandwidth.
 * Order:  fixed by H and N. Both ways give the same bits, on all ranks.
 *
 * Warps wait for one another, so the grid is never larger than the card holds at once, and a team of warps
 * takes several rows if it must. It sends all of them before it waits for any, and sums all that it owns
 * before it waits for a sum. So no wait is for something that comes after a wait of its own kind, whatever
 * the peers' grids are. A kernel that is launched early cannot crowd this one out, since it starts only once
 * all these blocks have. */
#include "kernels/cuda/device/norm.cuh"
#include "kernels/cuda/device/peers.cuh"

namespace {

constexpr uint32_t THREADS = 128, WARPS = THREADS / PL_WARP;

/* On a multiprocessor. The launch bounds promise this many, which every card has the threads for. One shot
 * holds all the ranks' parts beside the residual and the gain. */
__host__ __device__ constexpr uint32_t resident_blocks(bool two_shots) {
    return two_shots ? 8 : 4;
}

struct arguments {
    pl_reduce_norm_args norm;
    pl_cuda_narrowing narrowing;
    pl_cuda_mailboxes mail;
    uint32_t rows, hidden, teams;
};

template <typename T, bool TWO_SHOTS>
__global__ void __launch_bounds__(THREADS, resident_blocks(TWO_SHOTS)) peer_norm_kernel(arguments a) {
    pl_release_next();
    const pl_cuda_mailboxes &m = a.mail;
    uint32_t warp = pl_thread_in_grid() / PL_WARP, pieces = pl_cuda_row_pieces(a.hidden);
    uint32_t team = warp / pieces, piece = warp % pieces;
    uint32_t column = piece * PL_CUDA_PIECE_COLUMNS + 8 * pl_lane();
    uint32_t all = (1U << m.ranks) - 1, peers = all & ~(1U << m.rank);
    bool live = column < a.hidden;
    auto owner_of = [&](uint32_t row) { return (row + piece) % m.ranks; };
    auto delta_of = [&](uint32_t row) {
        return *reinterpret_cast<const uint4 *>(static_cast<const T *>(a.norm.delta) +
                                                (row * a.hidden + column));
    };
    pl_await_inputs();
    if (team >= a.teams) return;

#pragma unroll 1
    for (uint32_t row = team; row < a.rows && live; row += a.teams)
        pl_peer_piece(m, a.hidden, row, piece)
            .send(delta_of(row), TWO_SHOTS ? peers & 1U << owner_of(row) : peers);

#pragma unroll 1
    for (uint32_t row = team; row < a.rows && live && TWO_SHOTS; row += a.teams) {
        if (owner_of(row) != m.rank) continue;
        pl_peer_piece owned(m, a.hidden, row, piece);
        owned.send(owned.sum<T>(delta_of(row)), all);
    }

#pragma unroll 1
    for (uint32_t row = team; row < a.rows; row += a.teams) {
        pl_peer_piece mail(m, a.hidden, row, piece);
        pl_norm_row<T, 1, pl_peer_piece> normed(mail, a.norm, row, a.hidden);
        uint4 sum[1] = {};
        if (live) sum[0] = TWO_SHOTS ? mail.receive(owner_of(row)) : mail.sum<T>(delta_of(row));
        normed.finish(sum, a.narrowing);
        mail.end_exchange();
    }
}

template <typename T>
auto kernel_for(bool two_shots) {
    return two_shots ? peer_norm_kernel<T, true> : peer_norm_kernel<T, false>;
}

uint32_t resident_teams(const pl_cuda_queue *q, bool two_shots) {
    return q->multiprocessors * resident_blocks(two_shots) * WARPS / pl_cuda_row_pieces(q->shape.hidden);
}

/* A second shot costs a trip, and must save more bytes than could be sent in that time. With a row for each
 * rank, every rank owns a piece, and so can tell which peer is missing. */
bool takes_two_shots(const pl_cuda_queue *q, uint32_t rows) {
    size_t ranks = q->shape.ranks, bytes = (size_t)rows * q->shape.hidden * sizeof(uint16_t);
    size_t saved_bytes = bytes * (ranks - 1) * (ranks - 2) / ranks;
    return rows >= ranks && saved_bytes > (size_t)q->tuning.second_shot_kib * 1024;
}

} // namespace

bool pl_cuda_holds_a_peer_row(const pl_cuda_queue *q) {
    return resident_teams(q, false) > 0;
}

void pl_cuda_peer_norm(const pl_cuda_queue *q, uint32_t rows, const pl_reduce_norm_args *a,
                       const pl_cuda_narrowing *narrowing, const pl_cuda_mailboxes *m) {
    bool two_shots = takes_two_shots(q, rows);
    arguments all = {};
    all.norm = *a;
    all.narrowing = *narrowing;
    all.mail = *m;
    all.rows = rows;
    all.hidden = q->shape.hidden;
    all.teams = PL_MIN(rows, resident_teams(q, two_shots));
    auto kernel =
        q->shape.dtype == PL_BF16 ? kernel_for<__nv_bfloat16>(two_shots) : kernel_for<__half>(two_shots);
    pl_launch_early(q->early, kernel, pl_cover(all.teams * pl_cuda_row_pieces(all.hidden), WARPS), THREADS, 0,
                    q->stream, all);
}
