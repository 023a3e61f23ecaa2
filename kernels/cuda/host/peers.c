#include "kernels/cuda/host/peers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/size.h"
#include "common/base/wait.h"

#define MOST_TEST_PATIENCE_NS (6 * PL_SECOND_NS) /* a kernel may wait half as long again */
#define MOST_DELAY_NS 16384                      /* longer than a few exchanges */

#define TEST_ROUNDS 10000U
#define TEST_NS (400 * PL_MILLISECOND_NS) /* after which no more of them are started */

typedef union {
    int64_t elapsed_ns;
    cudaIpcMemHandle_t handle;
    char text[PL_CUDA_NOTE_BYTES];
} note;

/* Fills notes[ranks]. */
static bool gather(pl_device *d, const note *own, note *notes) {
    note *room = d->peers.own.notes;
    pl_cuda_op_upload(d, room + d->comm.rank, own, sizeof *own);
    return pl_cuda_healthy(d) && pl_cuda_comm_all_gather(&d->comm, room, sizeof *own, &d->failure) &&
           pl_cuda_fetch(d, notes, room, d->comm.ranks * sizeof *own);
}

bool pl_cuda_peers_compare(pl_device *d, pl_status *trouble) {
    note own = {0}, notes[PL_MAX_RANKS];
    if (trouble->code != PL_OK)
        snprintf(own.text, sizeof own.text, "%.*s", PL_CUDA_NOTE_BYTES - 1, trouble->text);
    if (!gather(d, &own, notes)) return false;
    *trouble = (pl_status){0};
    for (uint32_t rank = 0; rank < d->comm.ranks && trouble->code == PL_OK; rank++)
        if (notes[rank].text[0])
            pl_fail(trouble, PL_DEVICE, "rank %u %.*s", rank, PL_CUDA_NOTE_BYTES - 1, notes[rank].text);
    return true;
}

/* Collective. True if no rank has had trouble. */
static bool all_are_well(pl_device *d, pl_status *trouble) {
    bool compared = pl_cuda_peers_compare(d, trouble);
    if (compared && trouble->code == PL_OK) return true;
    if (compared && d->comm.rank == 0)
        pl_log(PL_WARNING, "custom-all-reduce is unavailable, since %s", trouble->text);
    d->peers.rows = 0;
    return false;
}

static bool shares(cudaError_t error, pl_status *trouble) {
    if (error == cudaSuccess) return true;
    (void)cudaGetLastError();
    return pl_fail(trouble, PL_DEVICE, "cannot share memory with its peers (%s)", cudaGetErrorString(error));
}

static void offer_inbox(pl_device *d, note *offer, pl_status *trouble) {
    pl_cuda_mailboxes *m = &d->peers;
    const char *disabled = getenv("NCCL_P2P_DISABLE");
    void *faults = NULL;
    if (disabled && strtol(disabled, NULL, 0) != 0) {
        pl_fail(trouble, PL_DEVICE, "has NCCL_P2P_DISABLE set");
    } else if (!pl_cuda_holds_a_peer_row(&d->queue)) {
        pl_fail(trouble, PL_DEVICE, "has too few multiprocessors for a row");
    } else if (shares(cudaHostAlloc(&faults, sizeof *m->faults, cudaHostAllocMapped), trouble)) {
        m->faults = memset(faults, 0, sizeof *m->faults);
        shares(cudaIpcGetMemHandle(&offer->handle, m->own.inbox), trouble);
    }
}

static void empty_mail(pl_device *d, uint32_t rows) {
    const pl_shape *s = &d->queue.shape;
    const pl_cuda_mail *mail = &d->peers.own;
    size_t pieces = (size_t)rows * pl_cuda_row_pieces(s->hidden);
    pl_cuda_op_fill(d, mail->inbox, 0xFF,
                    pl_cuda_sizes.matrix_bytes(s->dtype, 2 * rows * s->ranks, s->hidden));
    pl_cuda_op_fill(d, mail->epochs, 0, pieces * sizeof *mail->epochs);
    pl_cuda_op_fill(d, mail->totals, 0, pieces * PL_CUDA_ROW_TOTALS * 16);
    pl_cuda_op_fill(d, mail->gave_up, 0, 16);
}

/* The gatherings follow the emptying on each rank's stream, so nobody sends to an inbox before it is empty.
 */
bool pl_cuda_peers_open(pl_device *d, int64_t patience_ns) {
    pl_cuda_mailboxes *m = &d->peers;
    uint32_t rows = pl_cuda_peer_rows(&d->queue.shape);
    if (rows == 0) return false;
    m->rank = d->comm.rank;
    m->ranks = d->comm.ranks;
    m->patience_ns = (uint64_t)patience_ns;
    m->inboxes[m->rank] = m->own.inbox;

    pl_status trouble = {0};
    note offer = {0}, offers[PL_CUDA_MAX_PEERS];
    offer_inbox(d, &offer, &trouble);
    empty_mail(d, rows);
    if (!all_are_well(d, &trouble) || !gather(d, &offer, offers)) return false;
    for (uint32_t rank = 0; rank < m->ranks && trouble.code == PL_OK; rank++) {
        void *inbox = NULL;
        if (rank != m->rank &&
            shares(cudaIpcOpenMemHandle(&inbox, offers[rank].handle, cudaIpcMemLazyEnablePeerAccess),
                   &trouble))
            m->inboxes[rank] = inbox;
    }
    m->rows = rows;
    return all_are_well(d, &trouble);
}

/* An inbox stays until the process ends, since CUDA forbids freeing it while a peer has it mapped. */
void pl_cuda_peers_close(pl_cuda_mailboxes *m) {
    for (uint32_t rank = 0; rank < m->ranks; rank++)
        if (rank != m->rank && m->inboxes[rank]) cudaIpcCloseMemHandle(m->inboxes[rank]);
    if (!m->own.inbox && m->own.notes) cudaFree(m->own.notes);
    if (m->faults) cudaFreeHost(m->faults);
}

/* Every rank draws the same. The first four rounds use both sets of slots, and both ways of summing. */
static pl_cuda_peer_round plan_round(const pl_device *d, uint32_t number) {
    uint32_t most = d->peers.rows;
    pl_random random = {.key = number};
    const uint32_t sizes[] = {most, 1, 1 + pl_random_below(&random, most),
                              1 + pl_random_below(&random, PL_MIN(most, 8U))};
    bool is_late = pl_random_below(&random, 2 * d->comm.ranks) == d->comm.rank;
    float *gain = d->queue.scratch.work;
    return (pl_cuda_peer_round){.number = number,
                                .rows = sizes[number % PL_COUNT(sizes)],
                                .delay_ns = is_late ? pl_random_below(&random, MOST_DELAY_NS) : 0,
                                .delta = d->shared_rows.delta,
                                .out = d->shared_rows.normed,
                                .residual = gain + d->queue.shape.hidden,
                                .gain = gain};
}

static void run_round(pl_device *d, const pl_cuda_mailboxes *m, uint32_t number) {
    const pl_cuda_peer_round round = plan_round(d, number);
    const pl_reduce_norm_args args = {.delta = round.delta,
                                      .scale = 1,
                                      .residual = round.residual,
                                      .first = true,
                                      .kind = PL_RMS_NORM,
                                      .epsilon = 1,
                                      .norm.gain = round.gain,
                                      .out = round.out};
    pl_cuda_deal_round(&d->queue, &round, m);
    pl_cuda_peer_norm(&d->queue, round.rows, &args, &(pl_cuda_narrowing){0}, m);
    pl_cuda_judge_round(&d->queue, &round, m);
    pl_cuda_check_launches(&d->failure);
}

/* Collective. True if every rank got every result right. */
static bool run_rounds(pl_device *d, uint32_t first, uint32_t end) {
    pl_cuda_mailboxes hasty = d->peers;
    hasty.patience_ns = (uint64_t)PL_MIN(d->comm.patience_ns / 4, MOST_TEST_PATIENCE_NS);
    for (uint32_t number = first; number < end && pl_cuda_healthy(d); number++) run_round(d, &hasty, number);
    if (!pl_cuda_healthy(d) || !pl_cuda_comm_drain(&d->comm, &d->failure)) return false;

    const pl_cuda_peer_faults faults = *hasty.faults;
    *hasty.faults = (pl_cuda_peer_faults){0};
    pl_status trouble = {0};
    if (faults.missing) {
        pl_fail(&trouble, PL_DEVICE, "waited %.3g s for rank %u's part in its test",
                (double)hasty.patience_ns / 1e9, faults.missing - 1);
    } else if (faults.wrong) {
        pl_fail(&trouble, PL_DEVICE, "got a wrong result in round %u of its test", faults.wrong);
    }
    return all_are_well(d, &trouble);
}

/* Collective. Rank 0's clock decides for all. The ranks also meet here, so that a test's little patience is
 * not spent on one that is still on its way. */
static bool has_time(pl_device *d, int64_t elapsed_ns) {
    note notes[PL_CUDA_MAX_PEERS] = {0};
    return gather(d, &(note){.elapsed_ns = elapsed_ns}, notes) && notes[0].elapsed_ns < TEST_NS;
}

bool pl_cuda_peers_stress(pl_device *d) {
    int64_t start_ns = pl_now_ns();
    uint32_t done = 0;
    while (done < TEST_ROUNDS && pl_cuda_peers_ready(d) && has_time(d, done ? pl_now_ns() - start_ns : 0)) {
        uint32_t end = PL_MIN(PL_MAX(2 * done, 6U), TEST_ROUNDS);
        if (!run_rounds(d, done, end)) return pl_cuda_healthy(d);
        done = end;
    }
    pl_log(PL_DEBUG, "the custom all-reduce passed %u rounds", done);
    return pl_cuda_healthy(d);
}
