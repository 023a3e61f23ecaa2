/* device.h: a CPU rank, and the operations that backend.c lists in pl_backend. Each has finished by the time
 * it returns. ops.h says what they do.
 *
 * A row's bits depend on the instruction set and the number of ranks, and on nothing else: not on the other
 * rows of its step, on how its prompt was cut into steps, or on the number of threads. */
#pragma once

#include "kernels/cpu/comm.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/layout.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/ops.h"

struct pl_device {
    pl_shape shape;
    const pl_simd *simd;
    const pl_integers *integers;
    bool prefetches_to_l1;
    pl_thread_pool *pool;
    pl_cpu_comm comm;
    int64_t patience_ns;
    void *block;
    size_t block_bytes;
    pl_cpu_scratch scratch;
};

/* A thread's own part of the scratch memory. */
static inline void *pl_thread_scratch(const pl_device *d, uint32_t thread) {
    return d->scratch.of_threads + thread * d->scratch.thread_bytes;
}

/* weights.c */
void pl_cpu_place_matrix(pl_device *d, const pl_matrix *to, const pl_piece *piece);
void pl_cpu_place_coded(pl_device *d, const pl_matrix *to, const pl_coded_piece *piece);
void pl_cpu_place_vector(pl_device *d, float *to, const pl_piece *piece);

/* layers.c */
void pl_cpu_embed(pl_device *d, const pl_batch *b, const pl_embed_args *a);
void pl_cpu_angles(pl_device *d, const pl_batch *b, const pl_angles_args *a);
void pl_cpu_reduce_norm(pl_device *d, const pl_batch *b, const pl_reduce_norm_args *a);
void pl_cpu_rescale(pl_device *d, const pl_batch *b, const pl_rescale_args *a);
void pl_cpu_keep_last_rows(pl_device *d, pl_batch *b, const pl_last_rows_args *a);
void pl_cpu_expand(pl_device *d, const pl_batch *b, const pl_expand_args *a);
void pl_cpu_project(pl_device *d, const pl_batch *b, const pl_project_args *a);

/* routing.c: fills a->routes, and scales `out` if the router gates that. It spoils scratch.routing. */
void pl_cpu_route(pl_device *d, uint32_t rows, const pl_experts_args *a);

/* experts.c */
void pl_cpu_experts(pl_device *d, const pl_batch *b, const pl_experts_args *a);

/* kv.c */
void pl_cpu_qkv(pl_device *d, const pl_batch *b, const pl_qkv_args *a);
void pl_cpu_finish_qkv(pl_device *d, const pl_batch *b, const pl_finish_qkv_args *a);

/* attention.c */
void pl_cpu_attend(pl_device *d, const pl_batch *b, const pl_attend_args *a);

/* recurrence.c */
void pl_cpu_recur(pl_device *d, const pl_batch *b, const pl_recur_args *a);

/* output.c */
void pl_cpu_logits(pl_device *d, const pl_batch *b, const pl_head_args *a, float *logits);
void pl_cpu_score(pl_device *d, const pl_batch *b, const pl_head_args *a);

/* sampler.c */
void pl_cpu_sample(pl_device *d, const pl_batch *b, const float *logits, const int32_t *page_tokens);

/* ceilings.c */
bool pl_cpu_ceilings(pl_device *d, pl_ceilings *ceilings, pl_status *st);
