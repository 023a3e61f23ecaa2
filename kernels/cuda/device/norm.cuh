/* norm.cuh: one row of pl_reduce_norm_args, in the registers of a team of threads.
 *     pl_norm_row<T, HELD, Team> row(team, a, index, hidden);    // asks for the residual and the gain
 *     row.finish(delta, narrowing);
 * A team is whole warps, and each thread holds HELD octets. The lanes of a warp hold adjacent ones. It has
 *     uint32_t column(n)       where this thread's octet n starts, perhaps past the row's end
 *     V total(V value, join)   the join of all its threads' values, for each of them */
#pragma once

#include "kernels/cuda/device/narrow.cuh"

template <typename T, uint32_t HELD, typename Team>
class pl_norm_row {
  public:
    /* Loads come before any store or wait, and the gain before it is needed, so that their latencies overlap.
     */
    __device__ __forceinline__ pl_norm_row(Team &threads, const pl_reduce_norm_args &args, uint32_t index,
                                           uint32_t width)
        : team(threads), a(args), row(index), hidden(width) {
        each([&](uint32_t n, uint32_t column) {
            if (a.norm.gain && n < EARLY_GAINS) gain[n] = pl_load_octet(a.norm.gain + column);
            if (!a.first && !a.post_gain) x[n] = pl_load_octet(row_of(a.residual) + column);
        });
    }

    /* Team-wide. `delta` is the sum over the ranks, in the model's type. */
    __device__ __forceinline__ void finish(const uint4 (&delta)[HELD], const pl_cuda_narrowing &narrowing) {
        each([&](uint32_t n, uint32_t) {
            pl_octet added = pl_unpack_octet<T>(delta[n]);
#pragma unroll
            for (int i = 0; i < 8; i++) x[n].v[i] += added.v[i] * a.scale;
        });
        if (a.bias) each([&](uint32_t n, uint32_t column) { x[n] += pl_load_octet(a.bias + column); });
        if (a.post_gain) add_normalised();
        each([&](uint32_t n, uint32_t column) { pl_store_octet(row_of(a.residual) + column, x[n]); });
        if (!a.norm.gain) return;

        float mean = a.kind == PL_LAYER_NORM ? mean_of([](float v) { return v; }) : 0.0F;
        float scale = rsqrtf(mean_of([mean](float v) { return (v - mean) * (v - mean); }) + a.epsilon);
        uint4 packed[HELD] = {};
        each([&](uint32_t n, uint32_t column) {
            if (n >= EARLY_GAINS) gain[n] = pl_load_octet(a.norm.gain + column);
#pragma unroll
            for (int i = 0; i < 8; i++) x[n].v[i] = (x[n].v[i] - mean) * scale * gain[n].v[i];
            if (a.norm.bias) x[n] += pl_load_octet(a.norm.bias + column);
            packed[n] = pl_pack_octet<T>(x[n]);
            if (!narrowing.instead)
                *reinterpret_cast<uint4 *>(row_of(static_cast<T *>(a.out)) + column) = packed[n];
        });
        if (narrowing.to.codes) narrow(packed, narrowing.to);
    }

  private:
    static constexpr uint32_t EARLY_GAINS = 2; /* a block of the most threads has no registers for more */

    Team &team;
    const pl_reduce_norm_args &a;
    const uint32_t row, hidden;
    pl_octet x[HELD] = {}, gain[HELD] = {};

    template <typename Element>
    __device__ __forceinline__ Element *row_of(Element *rows) const {
        return rows + (size_t)row * hidden;
    }

    /* Calls visit(n, column) for this thread's octets within the row. */
    template <typename Visit>
    __device__ __forceinline__ void each(Visit visit) const {
#pragma unroll
        for (uint32_t n = 0; n < HELD; n++)
            if (team.column(n) < hidden) visit(n, team.column(n));
    }

    template <typename Term>
    __device__ __forceinline__ float mean_of(Term term) {
        float sum = 0;
        each([&](uint32_t n, uint32_t) {
#pragma unroll
            for (float element : x[n].v) sum += term(element);
        });
        return team.total(sum, pl_plus{}) / (float)hidden;
    }

    __device__ __forceinline__ void add_normalised() {
        float scale = rsqrtf(mean_of([](float v) { return v * v; }) + a.epsilon);
        each([&](uint32_t n, uint32_t column) {
            pl_octet post_gain = pl_load_octet(a.post_gain + column);
#pragma unroll
            for (int i = 0; i < 8; i++) x[n].v[i] *= scale * post_gain.v[i];
            if (!a.first) x[n] += pl_load_octet(row_of(a.residual) + column);
        });
    }

    __device__ __forceinline__ void narrow(const uint4 (&packed)[HELD], const pl_cuda_fp8_rows &to) {
        if (pl_cuda_scales_blocks(&to)) {
#pragma unroll
            for (uint32_t n = 0; n < HELD; n++)
                pl_narrow_block<T>(to, row, hidden, team.column(n), packed[n]);
            return;
        }
        uint32_t magnitude = 0;
        each([&](uint32_t n, uint32_t) { magnitude = max(magnitude, pl_magnitude(packed[n])); });
        magnitude = team.total(magnitude, pl_larger{});
        each([&](uint32_t n, uint32_t column) {
            pl_store_narrow<T>(to, row, hidden, column, packed[n], magnitude);
        });
    }
};
