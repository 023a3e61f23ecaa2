/* norm.cuh: one row of pl_reduce_norm_args, in the registers of a team of threads.
 *     pl_norm_row<T, HELD, Team> row(team, a, index, hidden);    // asks for the residual and the gain
 *     row.finish(delta, narrowing);
 * A team is whole warps, and each thread holds HELD octets. The lanes of a warp hold adjacent ones. It has
 *     uint32_t column(n)       where this thread's octet n starts, perhaps past the row's end
 *     V total(V value, join)   the join of all its threads' values, for each of them */
#pragma once

#include "kernels/cuda/device/narrow.cuh"
#include "kernels/cuda/norm.h"

template <typename T, uint32_t HELD, typename Team>
class pl_norm_row {
  public:
    /* Loads come before any store or wait, and the gain before it is needed, so that their latencies overlap.
     */
    __device__ __forceinline__ pl_norm_row(Team &threads, const pl_reduce_norm_args &args, uint32_t index,
                                           uint32_t width)
        : team(threads), a(args), row(index), hidden(width),
          residual_scale(args.residual_scale ? *args.residual_scale : 1.0F) {
        ask_for(a.branch.gain ? a.branch.gain : a.post_gain ? a.post_gain : a.norm.gain);
        each([&](uint32_t n, uint32_t column) {
            if (!a.first && !a.post_gain) x[n] = pl_load_octet(place_in(a.residual, column));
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
        if (a.branch.gain) normalise_and_add(a.branch.gain, a.branch.held, a.post_gain);
        if (a.post_gain) normalise_and_add(a.post_gain, a.first ? nullptr : a.residual, a.norm.gain);
        each([&](uint32_t n, uint32_t column) {
#pragma unroll
            for (float &element : x[n].v) element *= residual_scale;
            pl_store_octet(place_in(a.residual, column), x[n]);
        });
        if (!pl_cuda_writes_norm(&a)) return;

        float mean = a.kind == PL_LAYER_NORM ? mean_of([](float v) { return v; }) : 0.0F;
        float scale = rsqrtf(mean_of([mean](float v) { return (v - mean) * (v - mean); }) + a.epsilon);
        uint4 packed[HELD] = {};
        each([&](uint32_t n, uint32_t column) {
            const pl_octet gain = gain_at(a.norm.gain, n, column);
#pragma unroll
            for (int i = 0; i < 8; i++) x[n].v[i] = (x[n].v[i] - mean) * scale * gain.v[i];
            if (a.norm.bias) x[n] += pl_load_octet(a.norm.bias + column);
            packed[n] = pl_pack_octet<T>(x[n]);
            if (!narrowing.instead)
                *reinterpret_cast<uint4 *>(place_in(static_cast<T *>(a.out), column)) = packed[n];
        });
        if (narrowing.to.codes) narrow(packed, narrowing.to);
    }

  private:
    static constexpr uint32_t EARLY_GAINS = 2; /* a block of the most threads has no registers for more */

    Team &team;
    const pl_reduce_norm_args &a;
    const uint32_t row, hidden;
    const float residual_scale;
    pl_octet x[HELD] = {}, early[HELD] = {}; /* the latter are the first gains of the norm that comes next */

    /* Counted in octets, a place fits one register. */
    static_assert((uint64_t)PL_CUDA_MAX_ROWS * PL_CUDA_MAX_HIDDEN / 8 <= UINT32_MAX);
    template <typename Element>
    __device__ __forceinline__ Element *place_in(Element *rows, uint32_t column) const {
        return rows + (size_t)(row * (hidden / 8) + column / 8) * 8;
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

    static __device__ __forceinline__ pl_octet load_gains(const float *gains, uint32_t column) {
        return gains ? pl_load_octet(gains + column) : pl_octet{{1, 1, 1, 1, 1, 1, 1, 1}};
    }

    __device__ __forceinline__ void ask_for(const float *gains) {
        each([&](uint32_t n, uint32_t column) {
            if (n < EARLY_GAINS) early[n] = load_gains(gains, column);
        });
    }

    __device__ __forceinline__ pl_octet gain_at(const float *gains, uint32_t n, uint32_t column) const {
        return n < EARLY_GAINS ? early[n] : load_gains(gains, column);
    }

    /* x becomes its own RMS norm, plus its row of `addends` if there are any. */
    __device__ __forceinline__ void normalise_and_add(const float *gains, const float *addends,
                                                      const float *next_gains) {
        float scale = rsqrtf(mean_of([](float v) { return v * v; }) + a.epsilon);
        each([&](uint32_t n, uint32_t column) {
            const pl_octet gain = gain_at(gains, n, column);
#pragma unroll
            for (int i = 0; i < 8; i++) x[n].v[i] *= scale * gain.v[i];
        });
        ask_for(next_gains);
        if (addends)
            each([&](uint32_t n, uint32_t column) { x[n] += pl_load_octet(place_in(addends, column)); });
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
