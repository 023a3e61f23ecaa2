/* sample.cu: chooses tokens as pl_sampler describes, with no sorting.
 * Layout: a block for each sampler. Top-k and top-p each find a threshold by radix selection, from histograms
 *         of counts or of probability in fixed point.
 *         Where the step's samplers need no more, each rank looks at its own shard alone, and the ranks
 *         compare bids: one for the largest logit, and for a draw a second for the winner. A token's merit is
 *         worked out as it is in a whole row, and the best is the best of the shards', so both ways choose
 *         the same token.
 * Bytes:  4 a token in each pass, from L2. Greedy choice takes one pass and a draw two; top-k and top-p each
 *         add three, penalties or biases about three, a mask alone two, and logprobs one.
 * Bound:  one multiprocessor's reads.
 * Order:  every atomic is on integers, so all ranks choose the same token. */
#include <float.h>

#include "common/base/random.h"
#include "kernels/cuda/device/tally.cuh"
#include "kernels/cuda/sample.h"

namespace {

using u64 = unsigned long long;

constexpr uint32_t MAX_THREADS = 896; /* more would leave each too few registers */
constexpr uint32_t DIGIT_BITS = 11, BINS = 1U << DIGIT_BITS, LANE_BINS = BINS / PL_WARP;
constexpr float MASS_UNIT = 1099511627776.0F; /* 2^40 for the likeliest token: 2^24 tokens fit in a sum */
/* pl_random_unit's Gumbel noise lies between -2.9 and 16.7, so a token further behind than this cannot
 * win. */
constexpr float HOPELESS = -20.0F;
constexpr uint32_t IN_PROMPT = 1U << 31; /* beside a token's count in the output */

struct shared_state {
    u64 reduced[PL_WARP];
    /* 64-bit sums in two halves, since shared memory adds only 32 bits natively. Indexed by `padded`. */
    uint32_t low[BINS + PL_WARP], high[BINS + PL_WARP];
    uint32_t digit; /* BINS: there is less weight in all than is needed */
    u64 needed;
    float biased[PL_MAX_BIASES]; /* the final logit of each token that has a bias */
    pl_cuda_tally tallies[MAX_THREADS / PL_WARP];
};

struct arguments {
    pl_batch batch;
    const float *logits;
    const int32_t *page_tokens;
    float *adjusted; /* [blocks, vocab rounded up to 4] */
    uint32_t vocab, vocab_stride;
    uint32_t first_token, tokens; /* of this rank's shard */
};

/* The logits of `vocab` tokens from `first_token`, in runs of `run` tokens that lie `step` apart. */
struct logit_row {
    const float *first;
    uint32_t first_token, vocab, run;
    size_t step;

    __device__ __forceinline__ bool has(uint32_t token) const {
        return token - first_token < vocab;
    }

    __device__ __forceinline__ float at(uint32_t token) const {
        return first[(token - first_token) / run * step + (token - first_token) % run];
    }

    /* Shares the tokens among the block's threads, calling visit(token, logit). */
    template <typename Visit>
    __device__ __forceinline__ void each(Visit visit) const {
        constexpr uint32_t LOADS = 4;
        const float *logits = first;
        for (uint32_t base = 0; base < vocab; base += run, logits += step) {
            uint32_t count = min(run, vocab - base);
            for (uint32_t start = 4 * threadIdx.x; start < count; start += LOADS * 4 * blockDim.x) {
                float4 quads[LOADS] = {};
#pragma unroll
                for (uint32_t n = 0; n < LOADS; n++) {
                    uint32_t i = start + n * 4 * blockDim.x;
                    if (i < count) quads[n] = *reinterpret_cast<const float4 *>(logits + i);
                }
#pragma unroll
                for (uint32_t n = 0; n < LOADS; n++) {
                    uint32_t i = start + n * 4 * blockDim.x;
                    const float x[4] = {quads[n].x, quads[n].y, quads[n].z, quads[n].w};
#pragma unroll
                    for (uint32_t j = 0; j < 4; j++)
                        if (i + j < count) visit(first_token + base + i + j, x[j]);
                }
            }
        }
    }
};

/* Bits that order as the floats do, with both zeros equal. */
__device__ __forceinline__ uint32_t key_of(float x) {
    uint32_t bits = __float_as_uint(x + 0.0F);
    return bits >> 31 ? ~bits : bits | 0x80000000U;
}

/* A bid is a merit's key above a token's complement, so the largest is the best, and the lowest token among
 * equals. */
constexpr u64 NO_BID = 0, BROKEN_BID = ~0ULL;

__device__ __forceinline__ int32_t token_of(u64 bid) {
    return bid == NO_BID || bid == BROKEN_BID ? PL_NO_TOKEN : (int32_t)~(uint32_t)bid;
}

__device__ __forceinline__ float merit_of(u64 bid) {
    uint32_t key = (uint32_t)(bid >> 32);
    return __uint_as_float(key >> 31 ? key & 0x7FFFFFFFU : ~key);
}

/* The tokens that the filters have kept so far. */
struct filter {
    float max, inverse_temperature, lowest_scaled;
    uint32_t lowest_key;

    /* The product is rounded by itself, or two kernels might fuse it differently into what follows. */
    __device__ __forceinline__ float scaled(float logit) const {
        return __fmul_rn(logit - max, inverse_temperature);
    }
    __device__ __forceinline__ bool keeps(float logit) const {
        return scaled(logit) >= lowest_scaled && key_of(logit) >= lowest_key;
    }
};

/* Block-wide: the bid of the token with the largest merit(token, logit). It is broken if any merit is NaN or
 * +infinity, and there is none if all are -infinity. */
template <typename Merit>
__device__ __forceinline__ u64 best_bid(const logit_row &row, Merit merit) {
    float best = -INFINITY;
    uint32_t winner = 0;
    bool broken = false;
    row.each([&](uint32_t token, float logit) {
        float value = merit(token, logit);
        broken |= !(value < INFINITY);
        if (value > best) {
            best = value;
            winner = token;
        }
    });
    u64 bid = broken ? BROKEN_BID : best > -INFINITY ? (u64)key_of(best) << 32 | ~winner : NO_BID;
    return pl_block_reduce(bid, pl_larger{}, PL_SHARED(shared_state)->reduced);
}

/* Block-wide. Leaves in `marks` how each of the row's tokens has appeared in the sequence. */
__device__ __forceinline__ void mark_history(const arguments &a, const pl_sampler &s, const logit_row &row,
                                             uint32_t *marks) {
    for (uint32_t i = threadIdx.x; i < row.vocab; i += blockDim.x) marks[i] = 0;
    __syncthreads();
    pl_span span = a.batch.spans[s.span];
    for (uint32_t i = threadIdx.x; i <= span.first_position + (s.row - span.first_row); i += blockDim.x) {
        size_t page = a.batch.pages[PL_MAIN_POOL][span.first_page + i / PL_PAGE_TOKENS];
        uint32_t token = (uint32_t)a.page_tokens[page * PL_PAGE_TOKENS + i % PL_PAGE_TOKENS];
        if (!row.has(token)) continue;
        if (i < s.prompt_tokens) {
            atomicOr(marks + (token - row.first_token), IN_PROMPT);
        } else {
            atomicAdd(marks + (token - row.first_token), 1U);
        }
    }
    __syncthreads();
}

/* `marks` says how the token has appeared in the sequence. As in a filter, no product is fused. */
__device__ __forceinline__ float penalise(const pl_sampler &s, float logit, uint32_t marks) {
    uint32_t count = marks & ~IN_PROMPT;
    if (marks != 0) logit = logit > 0 ? logit / s.repetition_penalty : __fmul_rn(logit, s.repetition_penalty);
    return count != 0 ? logit - (s.presence_penalty + __fmul_rn(s.frequency_penalty, (float)count)) : logit;
}

/* NULL if the sampler has no mask, or that allows every token. */
__device__ __forceinline__ const uint32_t *mask_of(const pl_masks &masks, const pl_sampler &s) {
    if (s.mask == 0 || !masks.in_force[s.mask - 1]) return nullptr;
    return masks.words + (size_t)(s.mask - 1) * masks.mask_words;
}

/* A banned token's logit still shows if it is NaN or +infinity. */
__device__ __forceinline__ float apply_mask(const uint32_t *mask, uint32_t token, float logit) {
    return mask && !(mask[token / 32] >> token % 32 & 1) ? logit - INFINITY : logit;
}

/* Block-wide. Applies the mask, the biases and then the penalties, if there are any, to a copy. The copy
 * takes the place of the marks, so the few biased tokens are worked out first, and wait in shared memory
 * until the rest are done. */
__device__ __forceinline__ logit_row adjust(const arguments &a, const pl_sampler &s, const logit_row &raw) {
    bool penalised =
        s.repetition_penalty != 1.0F || s.presence_penalty != 0.0F || s.frequency_penalty != 0.0F;
    const uint32_t *mask = mask_of(a.batch.masks, s);
    if (!penalised && s.bias_count == 0 && !mask) return raw;
    float *adjusted = a.adjusted + (size_t)blockIdx.x * pl_cover(a.vocab, 4) * 4;
    if (penalised) mark_history(a, s, raw, reinterpret_cast<uint32_t *>(adjusted));
    auto place_of = [&](uint32_t token) -> float & { return adjusted[token - raw.first_token]; };
    auto marks_of = [&](uint32_t token) { return penalised ? __float_as_uint(place_of(token)) : 0; };
    auto final_logit = [&](uint32_t token, float logit) {
        return penalise(s, apply_mask(mask, token, logit), marks_of(token));
    };

    const pl_bias *biases = a.batch.biases + s.first_bias;
    float *biased = PL_SHARED(shared_state)->biased;
    for (uint32_t i = threadIdx.x; i < s.bias_count; i += blockDim.x) {
        uint32_t token = (uint32_t)biases[i].token;
        if (raw.has(token)) biased[i] = final_logit(token, raw.at(token) + biases[i].value);
    }
    __syncthreads();
    raw.each([&](uint32_t token, float logit) { place_of(token) = final_logit(token, logit); });
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < s.bias_count; i += blockDim.x)
        if (raw.has((uint32_t)biases[i].token)) place_of((uint32_t)biases[i].token) = biased[i];
    __syncthreads();
    logit_row copy = raw;
    copy.first = adjusted;
    copy.run = raw.vocab;
    return copy;
}

/* Lanes that each scan LANE_BINS bins then read different banks. */
__device__ __forceinline__ uint32_t padded(uint32_t bin) {
    return bin + bin / LANE_BINS;
}

__device__ __forceinline__ void add_to_bin(shared_state &shared, uint32_t bin, u64 weight) {
    uint32_t low = (uint32_t)weight, high = (uint32_t)(weight >> 32);
    if (low != 0) high += atomicAdd(&shared.low[padded(bin)], low) > ~low;
    if (high != 0) atomicAdd(&shared.high[padded(bin)], high);
}

/* Warp-wide. Going down from the top bin, finds the one in which the needed weight is reached, and how much
 * of that bin's is needed. A `share` above zero stands for that part of the total. */
__device__ __forceinline__ void find_digit(shared_state &shared, u64 needed, float share) {
    auto weight_of = [&](uint32_t bin) {
        return (u64)shared.high[padded(bin)] << 32 | shared.low[padded(bin)];
    };
    uint32_t top = BINS - 1 - pl_lane() * LANE_BINS;
    u64 own = 0;
    for (uint32_t i = 0; i < LANE_BINS; i++) own += weight_of(top - i);
    u64 through = own;
    for (uint32_t distance = 1; distance < PL_WARP; distance *= 2) {
        u64 above = __shfl_up_sync(PL_ALL_LANES, through, distance);
        if (pl_lane() >= distance) through += above;
    }
    u64 total = __shfl_sync(PL_ALL_LANES, through, PL_WARP - 1);
    if (share > 0) needed = (u64)ceil((double)total * share);
    if (needed > total) shared.digit = BINS;
    if (needed <= through - own || needed > through) return;
    for (needed -= through - own; weight_of(top) < needed; top--) needed -= weight_of(top);
    shared.digit = top;
    shared.needed = needed;
}

/* Block-wide. Keeps the likeliest `count` tokens, or with a `share` above zero the fewest that hold that part
 * of the probability, and those that tie with the last. */
__device__ __forceinline__ void narrow(const logit_row &row, filter &f, uint32_t count, float share) {
    shared_state &shared = *PL_SHARED(shared_state);
    bool by_mass = share > 0;
    u64 needed = count;
    uint32_t prefix = 0, known = 0; /* the threshold's leading digits, and a mask of them */
    for (uint32_t bits_left = 32; bits_left > 0;) {
        bits_left -= min(bits_left, DIGIT_BITS);
        for (uint32_t i = threadIdx.x; i < BINS + PL_WARP; i += blockDim.x)
            shared.low[i] = shared.high[i] = 0;
        __syncthreads();
        row.each([&](uint32_t, float logit) {
            uint32_t key = key_of(logit);
            if ((key & known) != prefix || !f.keeps(logit)) return;
            u64 weight = by_mass ? (u64)(pl_exp2(f.scaled(logit) * PL_LOG2_E) * MASS_UNIT) : 1;
            add_to_bin(shared, (key & ~known) >> bits_left, weight);
        });
        __syncthreads();
        if (pl_warp() == 0) find_digit(shared, needed, known == 0 ? share : 0.0F);
        __syncthreads();
        if (shared.digit == BINS) return;
        prefix |= shared.digit << bits_left;
        known = ~0U << bits_left;
        needed = shared.needed;
    }
    f.lowest_key = prefix;
}

/* Block-wide. */
__device__ __forceinline__ u64 bid_likeliest(const logit_row &row) {
    return best_bid(row, [](uint32_t, float logit) { return logit; });
}

__device__ __forceinline__ bool draws(const pl_sampler &s, u64 likeliest) {
    return token_of(likeliest) != PL_NO_TOKEN && s.temperature != 0.0F;
}

/* What min_p keeps. */
__device__ __forceinline__ filter first_filter(const pl_sampler &s, u64 likeliest) {
    filter f = {};
    f.max = merit_of(likeliest);
    f.inverse_temperature = fminf(1.0F / s.temperature, FLT_MAX);
    f.lowest_scaled = s.min_p > 0.0F ? logf(s.min_p) : -FLT_MAX;
    return f;
}

/* Block-wide. */
__device__ __forceinline__ u64 bid_drawn(const pl_sampler &s, const logit_row &row, filter f) {
    f.lowest_scaled = fmaxf(f.lowest_scaled, HOPELESS);
    return best_bid(row, [&](uint32_t token, float logit) {
        if (!f.keeps(logit)) return -INFINITY;
        return f.scaled(logit) - logf(-logf(pl_random_unit(pl_random_at(s.key, token))));
    });
}

/* Block-wide, for a whole row. */
__device__ __forceinline__ int32_t choose(const pl_sampler &s, const logit_row &row) {
    u64 likeliest = bid_likeliest(row);
    if (!draws(s, likeliest)) return token_of(likeliest);
    filter f = first_filter(s, likeliest);
#pragma unroll 1
    for (int by_mass = 0; by_mass < 2; by_mass++)
        if (by_mass ? s.top_p < 1.0F : s.top_k != 0 && s.top_k < row.vocab)
            narrow(row, f, s.top_k, by_mass ? fmaxf(s.top_p, FLT_MIN) : 0.0F);
    return token_of(bid_drawn(s, row, f));
}

/* Block-wide. Each warp tallies a slice of each run, and the first merges them. */
__device__ __forceinline__ void report(const logit_row &raw, int32_t token, int32_t alternatives,
                                       pl_score &to) {
    pl_cuda_tally *tallies = PL_SHARED(shared_state)->tallies;
    uint32_t warps = blockDim.x / PL_WARP, slice = pl_cover(raw.run, 4 * warps) * 4,
             start = pl_warp() * slice;
    float logit = raw.at((uint32_t)token);
    pl_tally part;
    const float *logits = raw.first;
    for (uint32_t base = 0; base < raw.vocab; base += raw.run, logits += raw.step) {
        uint32_t count = min(raw.run, raw.vocab - base);
        if (start < count) part.walk(logits + start, min(slice, count - start), base + start, token, logit);
    }
    part.store(tallies[pl_warp()]);
    __syncthreads();
    if (pl_warp() != 0) return;
    pl_tally all;
    all.resume(tallies[0]);
    for (uint32_t warp = 1; warp < warps; warp++) all.merge(tallies[warp]);
    all.report(token, alternatives, to);
}

__global__ void __launch_bounds__(MAX_THREADS, 1) sample_kernel(arguments a) {
    pl_release_next();
    pl_await_inputs();
    uint32_t samplers = a.batch.header.count.samplers;
    for (uint32_t index = blockIdx.x; index < samplers; index += gridDim.x) {
        const pl_sampler &s = a.batch.samplers[index];
        if (s.mask > a.batch.header.masks) continue; /* a recording has no masks */
        logit_row raw = {};
        raw.first = a.logits + (size_t)index * a.vocab_stride;
        raw.vocab = a.vocab;
        raw.run = a.vocab_stride;
        raw.step = (size_t)samplers * a.vocab_stride;
        int32_t token = choose(s, adjust(a, s, raw));
        if (token != PL_NO_TOKEN && s.logprobs >= 0) {
            report(raw, token, s.logprobs, a.batch.sampled[index]);
        } else if (threadIdx.x == 0) {
            a.batch.sampled[index].token = token;
        }
        __syncthreads();
    }
}

__device__ __forceinline__ u64 best_of_ranks(const pl_cuda_bids &bids, uint32_t sampler) {
    u64 best = NO_BID;
    for (uint32_t rank = 0; rank < bids.ranks; rank++)
        best = pl_larger{}(best, (u64)bids.all[rank * bids.stride + sampler]);
    return best;
}

/* Bids for the likeliest token of the shard, or, once the ranks have compared those, for the one that it
 * draws. The adjusted logits are worked out afresh, since there is no room to keep every sampler's. */
__global__ void __launch_bounds__(MAX_THREADS, 1)
    bid_kernel(arguments a, pl_cuda_bids likeliest, uint64_t *own) {
    pl_release_next();
    pl_await_inputs();
    for (uint32_t index = blockIdx.x; index < a.batch.header.count.samplers; index += gridDim.x) {
        const pl_sampler &s = a.batch.samplers[index];
        u64 bid = best_of_ranks(likeliest, index);
        if (likeliest.ranks == 0 || draws(s, bid)) {
            logit_row shard = {};
            shard.first = a.logits + (size_t)index * a.vocab_stride;
            shard.first_token = a.first_token;
            shard.vocab = shard.run = a.tokens;
            shard = adjust(a, s, shard);
            bid = likeliest.ranks == 0 ? bid_likeliest(shard) : bid_drawn(s, shard, first_filter(s, bid));
        }
        if (threadIdx.x == 0) own[index] = bid;
    }
}

__global__ void award_kernel(pl_cuda_bids bids, pl_score *sampled, uint32_t samplers) {
    pl_release_next();
    pl_await_inputs();
    uint32_t index = pl_thread_in_grid();
    if (index < samplers) sampled[index].token = token_of(best_of_ranks(bids, index));
}

__global__ void pick_kernel(pl_batch b, const uint4 *in, uint4 *picked, uint32_t row_chunks) {
    pl_release_next();
    pl_await_inputs();
    size_t row = b.samplers[blockIdx.x].row;
    for (uint32_t i = threadIdx.x; i < row_chunks; i += blockDim.x)
        picked[(size_t)blockIdx.x * row_chunks + i] = in[row * row_chunks + i];
}

template <typename Kernel, typename... More>
void launch_samplers(Kernel kernel, const pl_cuda_queue *q, const pl_batch *b, const float *logits,
                     const int32_t *page_tokens, More... more) {
    const pl_shape *s = &q->shape;
    arguments a = {};
    a.batch = *b;
    a.logits = logits;
    a.page_tokens = page_tokens;
    a.adjusted = static_cast<float *>(q->scratch.work);
    a.vocab = s->vocab;
    a.vocab_stride = s->vocab_stride;
    a.first_token = s->vocab_first;
    a.tokens = s->vocab_count;
    uint32_t blocks = PL_MIN(b->header.count.samplers, q->scratch.sampler_slots);
    uint32_t threads = pl_threads_for(pl_cover(s->vocab_stride, 16), MAX_THREADS);
    /* Masks come by the other queue, and only an ordinary launch is documented to wait for its event. */
    bool early = q->early && b->header.masks == 0;
    pl_launch_early(early, kernel, blocks, threads, sizeof(shared_state), q->stream, a, more...);
}

} // namespace

void pl_cuda_pick_samplers(const pl_cuda_queue *q, const pl_batch *b, const void *in) {
    uint32_t row_chunks = q->shape.hidden / 8;
    pl_launch_early(q->early, pick_kernel, b->header.count.samplers, pl_threads_for(row_chunks, 512), 0,
                    q->stream, *b, static_cast<const uint4 *>(in), static_cast<uint4 *>(q->scratch.picked),
                    row_chunks);
}

void pl_cuda_sample(const pl_cuda_queue *q, const pl_batch *b, const float *logits,
                    const int32_t *page_tokens) {
    launch_samplers(sample_kernel, q, b, logits, page_tokens);
}

void pl_cuda_bid(const pl_cuda_queue *q, const pl_batch *b, const float *shard, const int32_t *page_tokens,
                 const pl_cuda_bids *likeliest, uint64_t *own) {
    launch_samplers(bid_kernel, q, b, shard, page_tokens, *likeliest, own);
}

void pl_cuda_award(const pl_cuda_queue *q, const pl_batch *b, const pl_cuda_bids *bids) {
    uint32_t samplers = b->header.count.samplers, threads = pl_threads_for(samplers, 128);
    pl_launch_early(q->early, award_kernel, pl_cover(samplers, threads), threads, 0, q->stream, *bids,
                    b->sampled, samplers);
}
