/* backend.c: the CPU's table of operations, and a rank's life from open to close. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/device.h"
#include "kernels/cpu/memory.h"

static void describe(const pl_isa *isa, pl_device_info *info) {
    *info = (pl_device_info){0};
    (void)snprintf(info->name, sizeof info->name, "%s", isa->name);
}

static bool list(pl_device_info *host_infos, uint32_t capacity, uint32_t *count, pl_status *st) {
    const pl_isa *isa = pl_isa_choose(st);
    *count = isa && capacity > 0;
    if (*count > 0) describe(isa, host_infos);
    return isa != NULL;
}

static bool make_comm_id(uint8_t id[PL_COMM_ID_BYTES], uint32_t ranks, pl_status *st) {
    (void)ranks, (void)st;
    memset(id, 0, PL_COMM_ID_BYTES); /* the ranks need only their shared memory */
    return true;
}

static bool check_sizes(const pl_shape *s, pl_status *st) {
    if (s->hidden % PL_MATRIX_UNIT != 0)
        return pl_fail(st, PL_INVALID, "the hidden size, %u, must be a multiple of %d", s->hidden,
                       PL_MATRIX_UNIT);
    for (uint32_t i = 0; i < s->mlp_shapes; i++)
        if (s->mlp[i].width % PL_MATRIX_UNIT != 0)
            return pl_fail(st, PL_INVALID, "the MLP's width, %u, must be a multiple of %d", s->mlp[i].width,
                           PL_MATRIX_UNIT);
    for (uint32_t i = 0; i < s->attention_shapes; i++) {
        const pl_attention_shape *a = &s->attention[i];
        if (a->heads > 0 && !pl_has_attention_kernels(a))
            return pl_fail(st, PL_INVALID, "the CPU has no kernels for heads of size %u", a->head_stride);
        if (a->heads != pl_heads_per_kv_head(a) * a->kv_heads)
            return pl_fail(st, PL_INVALID, "%u heads cannot share %u KV heads evenly", a->heads, a->kv_heads);
    }
    return true;
}

static bool check_config(const pl_device_config *config, pl_status *st) {
    const pl_shape *s = &config->shape;
    if (s->dtype != PL_F32 && s->dtype != PL_F16 && s->dtype != PL_BF16)
        return pl_fail(st, PL_INVALID, "the CPU cannot run %s weights; use bfloat16, float16 or float32",
                       pl_dtype_name(s->dtype));
    if (s->kv_dtype != s->dtype && !pl_is_8_bit(s->kv_dtype))
        return pl_fail(st, PL_INVALID,
                       "the CPU cannot keep a %s KV cache for %s weights; use that type, int8 or fp8",
                       pl_dtype_name(s->kv_dtype), pl_dtype_name(s->dtype));
    if (!check_sizes(s, st)) return false;
    if (s->threads == 0) return pl_fail(st, PL_INVALID, "a CPU rank needs a thread; raise --threads");
    if (s->ranks > PL_MAX_RANKS || config->rank >= s->ranks)
        return pl_fail(st, PL_INVALID, "there is no rank %u of %u; a node has 1 to %d ranks", config->rank,
                       s->ranks, PL_MAX_RANKS);
    return s->ranks == 1 || config->host_comm_memory ||
           pl_fail(st, PL_INVALID, "CPU ranks need memory to share");
}

static void close_device(pl_device *d) {
    if (!d) return;
    pl_thread_pool_close(d->pool);
    pl_unmap_block(d->block, d->block_bytes);
    free(d);
}

static pl_device *open_device(const pl_device_config *config, pl_device_info *info, pl_status *st) {
    const pl_isa *isa = pl_isa_choose(st);
    if (!isa || !check_config(config, st)) return NULL;
    pl_device *d = malloc(sizeof *d);
    if (!d) {
        pl_fail_memory(st);
        return NULL;
    }
    *d = (pl_device){.shape = config->shape,
                     .simd = isa->simd,
                     .integers = isa->integers,
                     .prefetches_to_l1 = pl_isa_prefetches_to_l1(),
                     .pool = pl_thread_pool_open(config->shape.threads, config->host_cpus, st),
                     .patience_ns = config->patience_ns};
    if (!d->pool) {
        close_device(d);
        return NULL;
    }
    d->comm = pl_cpu_comm_open(config, d->pool);
    describe(isa, info);
    return d;
}

static bool warm(pl_device *d, pl_status *st) {
    return pl_cpu_comm_test(&d->comm, d->patience_ns, st);
}

static bool free_bytes(pl_device *d, size_t *bytes, pl_status *st) {
    (void)d, (void)st;
    *bytes = SIZE_MAX;
    return true;
}

static void *allocate(pl_device *d, size_t bytes, pl_status *st) {
    PL_ASSERT(!d->block);
    d->block = pl_map_block(d->pool, bytes, st);
    d->block_bytes = bytes;
    return d->block;
}

static void bind_scratch(pl_device *d, void *scratch) {
    pl_arena arena = {.base = scratch, .size = pl_cpu_sizes.scratch_bytes(&d->shape)};
    pl_cpu_scratch_carve(&arena, &d->shape, &d->scratch);
}

static bool pin(pl_device *d, void *host, size_t bytes, pl_status *st) {
    (void)d, (void)host, (void)bytes, (void)st;
    return true;
}

static void unpin(pl_device *d, void *host) {
    (void)d, (void)host;
}

static void fill(pl_device *d, void *to, uint8_t byte, size_t bytes) {
    pl_fill_together(d->pool, to, byte, bytes);
}

static void copy(pl_device *d, void *to, const void *from, size_t bytes) {
    pl_copy_together(d->pool, to, from, bytes);
}

static void broadcast(pl_device *d, void *data, size_t bytes) {
    pl_cpu_comm_broadcast(&d->comm, data, bytes);
}

static void mark(pl_device *d, uint32_t fence) {
    (void)d, (void)fence;
}

static bool finish(pl_device *d, pl_status *st) {
    return pl_cpu_comm_check(&d->comm, st);
}

static bool reached(pl_device *d, uint32_t fence, bool *done, pl_status *st) {
    (void)fence;
    *done = true;
    return finish(d, st);
}

const pl_ops pl_backend = {
    .list = list,
    .make_comm_id = make_comm_id,
    .open = open_device,
    .warm = warm,
    .free_bytes = free_bytes,
    .close = close_device,
    .allocate = allocate,
    .starts_zeroed = true,
    .bind = bind_scratch,
    .pin = pin,
    .unpin = unpin,
    .fill = fill,
    .upload = copy,
    .download = copy,
    .place_matrix = pl_cpu_place_matrix,
    .place_vector = pl_cpu_place_vector,
    .place_coded = pl_cpu_place_coded,
    .broadcast = broadcast,
    .mark = mark,
    .reached = reached,
    .finish = finish,
    .embed = pl_cpu_embed,
    .angles = pl_cpu_angles,
    .reduce_norm = pl_cpu_reduce_norm,
    .qkv = pl_cpu_qkv,
    .finish_qkv = pl_cpu_finish_qkv,
    .keep_last_rows = pl_cpu_keep_last_rows,
    .attend = pl_cpu_attend,
    .rescale = pl_cpu_rescale,
    .recur = pl_cpu_recur,
    .expand = pl_cpu_expand,
    .project = pl_cpu_project,
    .experts = pl_cpu_experts,
    .logits = pl_cpu_logits,
    .sample = pl_cpu_sample,
    .score = pl_cpu_score,
    .ceilings = pl_cpu_ceilings,
};
