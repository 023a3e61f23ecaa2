/* choices.h: which candidate each call uses. candidates.h has a sample of use, and the folder `choice` has
 * the trials whose outcome this looks up.
 *
 * A fault spoils the context and a hang cannot be cancelled, so a candidate's name is noted before its first
 * work. If the worker then fails, the coordinator starts another with that candidate barred.
 *     if (pl_cuda_try(d, PL_CUDA_BIT(PL_CUDA_STREAMED))) {   // in warm-up
 *         launch_its_kernels(d);
 *         pl_cuda_tried(d);
 *     } */
#pragma once

#include "kernels/cuda/candidates.h"
#include "kernels/cuda/host/device.h"

/* The baseline, or one of those that are offered. It also sets the algorithm of cuBLASLt's next products. It
 * never waits, so a step that is being recorded may ask. */
pl_cuda_candidate pl_cuda_choose(pl_device *d, const pl_cuda_site *site);

/* Those of a set that are neither barred nor left out by the user. All ranks get the same answer. */
uint32_t pl_cuda_allowed(const pl_device *d, uint32_t candidates);

/* The candidates through which this model could reach cuBLASLt, in fp8 or else in 16 bits. */
uint32_t pl_cuda_users_of_blas(const pl_device *d, bool fp8);

/* False if none of the candidates is allowed, or the device has failed. Otherwise, whatever goes wrong until
 * pl_cuda_tried is laid at their door. Both may wait for the device. */
bool pl_cuda_try(pl_device *d, uint32_t candidates);
void pl_cuda_tried(pl_device *d);
/* Fails the device for a wrong result. The coordinator then bars the candidate, unless it is forced. */
void pl_cuda_condemn(pl_device *d, pl_cuda_candidate candidate, const char *evidence);

/* Chooses whether the kernels that follow are launched early. */
void pl_cuda_begin_step(pl_device *d, const pl_batch *b);

/* The rest is for the trials. */

/* Names the candidates whose work follows, or none. They are `loaded` if their kernels have run before. */
void pl_cuda_note(pl_device *d, uint32_t candidates, bool loaded);

/* Up to here every bucket is a rung, since decode steps are recorded at those sizes and spend their lives
 * there. Above it, what wins changes slowly and a trial is long. */
#define PL_CUDA_FINE_RUNG_ROWS 512U

/* Row counts share a choice if they have the same rung, which is at least as large as they are. */
uint32_t pl_cuda_rung(uint32_t rows);
/* Orders sites by all but their rows, and then by rung. */
int pl_cuda_compare_sites(const pl_cuda_site *a, const pl_cuda_site *b);
/* What pl_cuda_choose answers when no trial is under way. */
pl_cuda_option pl_cuda_look_up(const pl_device *d, const pl_cuda_site *site);
