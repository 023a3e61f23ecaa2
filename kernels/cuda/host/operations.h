/* operations.h: the entries of ops.h that device.h does not have, by the file that implements them. */
#pragma once

#include "kernels/cuda/host/device.h"

/* graphs.c: recorded decode steps, and the way of a step to the device and back */
void pl_cuda_forget_graphs(pl_device *d);
/* Makes a graph of what `step` asks for. With a NULL `ready`, the work is only asked for, and then dropped.
 */
bool pl_cuda_capture(pl_device *d, void (*step)(void *context), void *context, cudaGraphExec_t *ready);
bool pl_cuda_op_record(pl_device *d, pl_batch *b, uint32_t longest_context, void (*step)(void *context),
                       void *context, pl_status *st);
bool pl_cuda_op_replay(pl_device *d, const pl_batch *b);
bool pl_cuda_op_transfer(pl_device *d, const pl_batch *b, const pl_batch *host_batch, pl_batch_part part);

/* The operations of a step. None waits for the device or reads from it, so all can be recorded. */

/* forward.c */
void pl_cuda_op_embed(pl_device *d, const pl_batch *b, const pl_embed_args *a);
void pl_cuda_op_angles(pl_device *d, const pl_batch *b, const pl_angles_args *a);
void pl_cuda_op_expand(pl_device *d, const pl_batch *b, const pl_expand_args *a);
void pl_cuda_op_project(pl_device *d, const pl_batch *b, const pl_project_args *a);

/* reduce.c */
void pl_cuda_op_reduce_norm(pl_device *d, const pl_batch *b, const pl_reduce_norm_args *a);
void pl_cuda_op_rescale(pl_device *d, const pl_batch *b, const pl_rescale_args *a);

/* hopper.c: sets d->hopper. False if the device has failed. */
bool pl_cuda_load_hopper(pl_device *d);

/* qkv.c */
void pl_cuda_op_qkv(pl_device *d, const pl_batch *b, const pl_qkv_args *a);
void pl_cuda_op_finish_qkv(pl_device *d, const pl_batch *b, const pl_finish_qkv_args *a);
bool pl_cuda_warm_squares(pl_device *d); /* Collective. The kernel and the sizes of sum that only that uses */

/* attend.c */
void pl_cuda_op_attend(pl_device *d, const pl_batch *b, const pl_attend_args *a);

/* recur.c */
void pl_cuda_load_recurrence(pl_device *d); /* its kernels, for warming up */
void pl_cuda_op_recur(pl_device *d, const pl_batch *b, const pl_recur_args *a);

/* experts.c */
void pl_cuda_load_experts(pl_device *d); /* the kernels around their products, for warming up */
void pl_cuda_op_experts(pl_device *d, const pl_batch *b, const pl_experts_args *a);

/* head.c */
void pl_cuda_op_logits(pl_device *d, const pl_batch *b, const pl_head_args *a, float *logits);
void pl_cuda_op_sample(pl_device *d, const pl_batch *b, const float *logits, const int32_t *page_tokens);
void pl_cuda_op_score(pl_device *d, const pl_batch *b, const pl_head_args *a);

/* place.c: the way of weights from the staging ring */
void pl_cuda_op_place_matrix(pl_device *d, const pl_matrix *to, const pl_piece *piece);
void pl_cuda_op_place_vector(pl_device *d, float *to, const pl_piece *piece);
void pl_cuda_op_place_coded(pl_device *d, const pl_matrix *to, const pl_coded_piece *piece);
void pl_cuda_op_broadcast(pl_device *d, void *data, size_t bytes);

/* warm.c: first uses, and the test of the collectives */
bool pl_cuda_op_warm(pl_device *d, pl_status *st);

/* ceilings.c: the card's measured limits */
bool pl_cuda_op_ceilings(pl_device *d, pl_ceilings *ceilings, pl_status *st);
