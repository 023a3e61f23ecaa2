/* recurrent.cuh: what comes before and after a recurrence, for spans of any length: a slot's layout, the
 * convolution, a token's decay and rate, and the gated norm.
 *
 * A "column" is one element of one head's values, with the key_size numbers of the state that belong to it.
 * No column's recurrence depends on another's, so the kernels share out columns, and a slot keeps each one
 * together: [heads, value_size, key_size] in fp32. The convolution's last inputs follow, the oldest first,
 * as [KEPT_INPUTS, channels] in the model's type. */
#pragma once

#include "kernels/cuda/device/narrow.cuh"
#include "kernels/cuda/recurrent.h"
#include "kernels/cuda/recurrent_work.h"

namespace pl_recurrent {

constexpr uint32_t TAPS = PL_CONVOLUTION_TAPS, KEPT_INPUTS = TAPS - 1;
constexpr uint32_t MOST_KEYS = PL_MAX_STATE_SIZE;
constexpr float LENGTH_EPSILON = 1e-6F;
constexpr uint32_t NORM_THREADS = 256; /* of a block that calls norm_and_gate */

static inline __host__ __device__ bool is_delta_rule(const pl_recur_args &a) {
    return a.shape.rule == PL_DELTA_RULE;
}

template <typename V>
V *work_at(const pl_cuda_queue *q, size_t offset) {
    return reinterpret_cast<V *>(static_cast<char *>(q->scratch.work) + offset);
}

template <typename Kernel>
cudaError_t load_kernel(Kernel *kernel) {
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(kernel));
}

/* Slots */

static __device__ __forceinline__ float *column_in(const pl_recur_args &a, uint32_t slot, uint32_t column) {
    char *start = static_cast<char *>(a.states.pages) + slot * pl_state_bytes(&a.shape);
    return reinterpret_cast<float *>(start) + column * a.shape.key_size;
}

static __device__ __forceinline__ uint16_t *kept_inputs(const pl_recur_args &a, uint32_t slot,
                                                        uint32_t channel) {
    return reinterpret_cast<uint16_t *>(column_in(a, slot, pl_recurrent_width(&a.shape))) + channel;
}

/* The convolution. A thread takes eight channels. */

static __device__ __forceinline__ const uint16_t *element_of(pl_columns from, size_t row, uint32_t column) {
    return static_cast<const uint16_t *>(from.data) + (row * from.stride + column);
}

/* Consecutive inputs, the oldest first. */
template <uint32_t COUNT>
struct window {
    uint4 inputs[COUNT] = {};

    /* Takes the KEPT_INPUTS before one of a span's rows, and then `rows` of its rows. */
    __device__ __forceinline__ void load(const pl_recur_args &a, const pl_span &span, uint32_t first,
                                         uint32_t rows, uint32_t channel) {
        uint32_t keys = a.shape.groups * a.shape.key_size, part = (channel >= keys) + (channel >= 2 * keys);
        const pl_columns source = {part == 0   ? a.queries.data
                                   : part == 1 ? a.keys.data
                                               : a.values.data,
                                   part == 0   ? a.queries.stride
                                   : part == 1 ? a.keys.stride
                                               : a.values.stride};
        const uint16_t *own = element_of(source, span.first_row + first, channel - part * keys);
        const uint16_t *kept = kept_inputs(a, span.state.from, channel);
#pragma unroll
        for (uint32_t i = 0; i < COUNT; i++) {
            bool earlier = i < KEPT_INPUTS && first < KEPT_INPUTS - i;
            const uint16_t *from = earlier ? kept + (first + i) * pl_channels(&a.shape)
                                           : own + ((ptrdiff_t)i - KEPT_INPUTS) * source.stride;
            bool known = earlier ? span.first_position > 0 : i < KEPT_INPUTS + rows;
            inputs[i] = known ? *reinterpret_cast<const uint4 *>(from) : uint4{};
        }
    }

    /* Leaves the latest in a slot. */
    __device__ __forceinline__ void keep(const pl_recur_args &a, uint32_t slot, uint32_t channel) const {
#pragma unroll
        for (uint32_t i = 0; i < KEPT_INPUTS; i++)
            *reinterpret_cast<uint4 *>(kept_inputs(a, slot, channel) + i * pl_channels(&a.shape)) =
                inputs[COUNT - KEPT_INPUTS + i];
    }
};

static __device__ __forceinline__ float sigmoid(float x) {
    return pl_reciprocal(1 + pl_exp2(-PL_LOG2_E * x));
}

/* Until it is loaded, it gives zeros. */
struct filter {
    static_assert(TAPS == 4, "a channel's taps are one float4");
    float4 taps[8] = {};
    pl_octet biases = {};

    __device__ __forceinline__ void load(const pl_recur_args &a, uint32_t channel) {
#pragma unroll
        for (uint32_t i = 0; i < 8; i++) taps[i] = reinterpret_cast<const float4 *>(a.taps)[channel + i];
        if (a.tap_biases) biases = pl_load_octet(a.tap_biases + channel);
    }

    /* It takes TAPS inputs, and includes SiLU. */
    template <typename T>
    __device__ __forceinline__ pl_octet apply(const uint4 *inputs) const {
        pl_octet x[TAPS], y;
#pragma unroll
        for (uint32_t tap = 0; tap < TAPS; tap++) x[tap] = pl_unpack_octet<T>(inputs[tap]);
#pragma unroll
        for (uint32_t i = 0; i < 8; i++) {
            float sum = biases.v[i] + taps[i].x * x[0].v[i] + taps[i].y * x[1].v[i] + taps[i].z * x[2].v[i] +
                        taps[i].w * x[3].v[i];
            y.v[i] = sum * sigmoid(sum);
        }
        return y;
    }
};

static __device__ __forceinline__ float sum_of_squares(const pl_octet &o) {
    float sum = 0;
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) sum += o.v[i] * o.v[i];
    return sum;
}

static __device__ __forceinline__ pl_octet times(pl_octet o, float factor) {
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) o.v[i] *= factor;
    return o;
}

/* How one token changes one head: S = decay * S + rate * k (v - S'k)', where Mamba has no S'k. */
struct pace {
    float decay, rate;
};

static __device__ __forceinline__ float load_number(pl_dtype dtype, const uint16_t *from) {
    return dtype == PL_BF16 ? pl_unpack<__nv_bfloat16>(*from).x : pl_unpack<__half>(*from).x;
}

/* A decay's error compounds over a whole context, so it gets the exact functions. */
static __device__ __forceinline__ pace pace_of(const pl_recur_args &a, pl_dtype dtype, uint32_t row,
                                               uint32_t head) {
    float raw = load_number(dtype, element_of(a.steps, row, head)) + a.step_biases[head];
    float speed = a.rates[head];
    float strength = is_delta_rule(a) ? load_number(dtype, element_of(a.strengths, row, head)) : 0.0F;
    float step = fmaxf(raw, 0.0F) + log1pf(expf(-fabsf(raw)));
    return {expf(step * (a.logarithmic_rates ? -expf(speed) : speed)),
            is_delta_rule(a) ? sigmoid(strength) : step};
}

/* The gated norm. Each norm has a team of adjacent threads, and a thread has eight columns at a time. */

struct norm_teams {
    uint32_t columns; /* of one norm */
    uint32_t threads; /* of one team: a power of two */
    pl_cuda_narrowing narrowing;
};

static inline norm_teams norm_teams_for(const pl_recur_args &a, const pl_cuda_narrowing &narrowing) {
    norm_teams teams = {pl_cuda_normed_columns(&a.shape), 1, narrowing};
    while (teams.threads < NORM_THREADS && 8 * teams.threads < teams.columns) teams.threads *= 2;
    return teams;
}

/* Block-wide. `shared` has a float for each warp. */
static __device__ __forceinline__ float team_sum(float value, uint32_t threads, float *shared) {
#pragma unroll
    for (uint32_t distance = PL_WARP / 2; distance > 0; distance /= 2)
        if (distance < threads) value += __shfl_xor_sync(PL_ALL_LANES, value, (int)distance);
    if (threads <= PL_WARP) return value;
    if (pl_lane() == 0) shared[pl_warp()] = value;
    __syncthreads();
    uint32_t warps = threads / PL_WARP;
    float sum = 0;
#pragma unroll 1
    for (uint32_t i = 0; i < warps; i++) sum += shared[(pl_warp() & ~(warps - 1)) + i];
    return sum;
}

/* Block-wide, and for teams of several warps only once in a kernel. Each `live` team writes one norm's
 * columns of a row of `out`. `read(column)` gives eight results of the recurrence, and may take them from
 * there. */
template <typename T, typename Read>
__device__ __forceinline__ void norm_and_gate(const pl_recur_args &a, const norm_teams &teams, size_t row,
                                              uint32_t first_column, bool live, float *shared, Read read) {
    struct piece {
        pl_octet normed, factors;
    };
    auto fetch = [&](uint32_t offset) {
        uint32_t column = first_column + offset;
        pl_octet gates = pl_load_octet(reinterpret_cast<const T *>(element_of(a.gates, row, column)));
        piece p = {read(column), pl_load_octet(a.gains + (is_delta_rule(a) ? offset : column))};
#pragma unroll
        for (uint32_t i = 0; i < 8; i++) {
            float gate = gates.v[i] * sigmoid(gates.v[i]);
            p.normed.v[i] *= is_delta_rule(a) ? 1.0F : gate;
            p.factors.v[i] *= is_delta_rule(a) ? gate : 1.0F;
        }
        return p;
    };
    uint32_t own = 8 * (threadIdx.x & (teams.threads - 1)), step = 8 * teams.threads;
    uint32_t done = 0, end = live ? teams.columns : 0, width = pl_recurrent_width(&a.shape);
    piece p = {};
    float squares = 0;
#pragma unroll 1
    for (; done < teams.columns; done += step) {
        if (done + own >= end) continue;
        p = fetch(done + own);
        squares += sum_of_squares(p.normed);
    }
    squares = team_sum(squares, teams.threads, shared);
    float scale = rsqrtf(__fdividef(squares, (float)teams.columns) + a.epsilon);
    /* It goes backwards, from the piece that is still at hand. That is nearly always the only one. */
#pragma unroll 1
    while (done > 0) {
        done -= step;
        uint32_t column = done + own < end ? first_column + done + own : width;
        pl_octet result;
#pragma unroll
        for (uint32_t i = 0; i < 8; i++) result.v[i] = p.normed.v[i] * scale * p.factors.v[i];
        const uint4 packed = pl_pack_octet<T>(result);
        if (teams.narrowing.to.codes)
            pl_narrow_block<T>(teams.narrowing.to, (uint32_t)row, width, column, packed);
        if (column == width) continue;
        if (!teams.narrowing.instead)
            *reinterpret_cast<uint4 *>(static_cast<T *>(a.out) + (row * width + column)) = packed;
        if (done > 0) p = fetch(done + own - step);
    }
}

} // namespace pl_recurrent
