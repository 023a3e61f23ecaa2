/* peers.cuh: mail between ranks that have mapped one another's inboxes. A warp has one piece of a row, with
 * an octet in each lane, and the piece has a slot for each sender in every inbox.
 *
 * Arrival. An empty slot is all ones. Each 8 bytes of mail arrive whole, and a sender never lets their first
 * word be all ones, so the data is its own flag and needs no fence. Such a word is two NaNs, and goes as two
 * others. The receiver empties a slot as soon as it has read it.
 *
 * Reuse. Each piece counts its own exchanges, on the device, so a graph of any size may follow any other. Odd
 * and even epochs have separate slots. A rank sends epoch n + 2 only after it has ended n + 1, which took a
 * part from every peer. Each of those sent its part after its kernel of epoch n had ended, with the slots
 * emptied. A dependent launch changes nothing, since no kernel sends before it has awaited the one before it.
 *
 * Failure. Every wait is bounded. The first to run out names a rank to the host, and sets `gave_up`, which
 * cuts all later waits short. What never came counts as NaN. */
#pragma once

#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/norm.h"

/* One thread's wait. What depends on a wait for the peers has more patience than that does, so that the rank
 * which is named is the one at fault. */
class pl_peer_wait {
  public:
    enum level : uint32_t { FOR_A_PART, FOR_A_SUM, FOR_THE_ROW };

    /* After a look in vain: whether to look again. */
    __device__ __forceinline__ bool goes_on(const pl_cuda_mailboxes &m, level kind, uint32_t awaited_rank) {
        if (pl_keep_waiting(since_ns, USUAL_NS)) return true;
        uint4 *gave_up = static_cast<uint4 *>(m.own.gave_up);
        if (pl_peek(gave_up).x != 0) return false;
        if (pl_keep_waiting(since_ns, m.patience_ns + m.patience_ns / 4 * kind)) return true;
        *static_cast<volatile uint32_t *>(&m.faults->missing) = 1 + awaited_rank;
        pl_post(gave_up, {1, 0, 0, 0});
        return false;
    }

  private:
    static constexpr uint64_t USUAL_NS = 20000; /* so that a short wait reads nothing but its mail */
    uint64_t since_ns = 0;
};

/* A warp's piece of a row, during one exchange. It is also a pl_norm_row's team, with the row's other warps.
 */
class pl_peer_piece {
  public:
    __device__ __forceinline__ pl_peer_piece(const pl_cuda_mailboxes &mail, uint32_t hidden, uint32_t of_row,
                                             uint32_t index)
        : m(mail), octets(hidden / 8), pieces(pl_cuda_row_pieces(hidden)), row(of_row), piece(index),
          epoch(m.own.epochs[row * pieces + piece] + 1) {}

    __device__ __forceinline__ uint32_t column(uint32_t = 0) const {
        return piece * PL_CUDA_PIECE_COLUMNS + 8 * pl_lane();
    }

    /* Posts this lane's octet to the ranks that have a bit in `to`. */
    __device__ __forceinline__ void send(uint4 octet, uint32_t to) const {
#pragma unroll
        for (uint32_t rank = 0; rank < PL_CUDA_MAX_PEERS; rank++)
            if (to >> rank & 1) pl_post(slot(m.inboxes[rank], m.rank), as_mail(octet));
    }

    /* The sum of this rank's octet and those that all the peers send. It is taken in the order of the ranks,
     * so that it has the same bits whoever takes it. */
    template <typename T>
    __device__ __forceinline__ uint4 sum(uint4 own) const {
        uint4 parts[PL_CUDA_MAX_PEERS];
#pragma unroll
        for (uint32_t rank = 0; rank < PL_CUDA_MAX_PEERS; rank++)
            parts[rank] = rank == m.rank ? as_mail(own) : rank < m.ranks ? emptied() : uint4{0, 0, 0, 0};
        for (pl_peer_wait wait;;) {
#pragma unroll
            for (uint32_t rank = 0; rank < PL_CUDA_MAX_PEERS; rank++)
                if (lacks(parts[rank])) parts[rank] = pl_peek(slot(m.own.inbox, rank));
            uint32_t late = m.ranks;
#pragma unroll
            for (uint32_t rank = 0; rank < PL_CUDA_MAX_PEERS; rank++)
                if (lacks(parts[rank])) late = rank;
            if (late == m.ranks || !wait.goes_on(m, pl_peer_wait::FOR_A_PART, late)) break;
        }
        pl_octet all = {};
#pragma unroll
        for (uint32_t rank = 0; rank < PL_CUDA_MAX_PEERS; rank++) {
            if (rank < m.ranks && rank != m.rank) pl_post(slot(m.own.inbox, rank), emptied());
            all += pl_unpack_octet<T>(parts[rank]);
        }
        return pl_pack_octet<T>(all);
    }

    /* The sum that one rank has taken for all. */
    __device__ __forceinline__ uint4 receive(uint32_t sender) const {
        uint4 *mail = slot(m.own.inbox, sender), octet = pl_peek(mail);
        for (pl_peer_wait wait; lacks(octet) && wait.goes_on(m, pl_peer_wait::FOR_A_SUM, sender);)
            octet = pl_peek(mail);
        pl_post(mail, emptied());
        return octet;
    }

    /* Row-wide, within this rank. Each warp posts its 32 bits beside the epoch, and reads all the warps'. */
    template <typename V, typename Join>
    __device__ __forceinline__ V total(V value, Join join) {
        static_assert(sizeof(V) == sizeof(uint32_t));
        value = pl_warp_reduce(value, join);
        if (pieces == 1) return value;
        uint4 *totals =
            static_cast<uint4 *>(m.own.totals) + (row * PL_CUDA_ROW_TOTALS + totals_taken++) * pieces;
        uint4 entry = {0, epoch, 0, 0};
        memcpy(&entry.x, &value, sizeof value);
        if (pl_lane() == 0) pl_post(totals + piece, entry);
        V all = {};
#pragma unroll 1
        for (uint32_t other = pl_lane(); other < pieces; other += PL_WARP) {
            entry = pl_peek(totals + other);
            for (pl_peer_wait wait; entry.y != epoch && wait.goes_on(m, pl_peer_wait::FOR_THE_ROW, m.rank);)
                entry = pl_peek(totals + other);
            memcpy(&value, &entry.x, sizeof value);
            all = join(all, value);
        }
        return pl_warp_reduce(all, join);
    }

    /* Warp-wide. */
    __device__ __forceinline__ void end_exchange() const {
        __syncwarp();
        if (pl_lane() == 0) m.own.epochs[row * pieces + piece] = epoch;
    }

  private:
    static constexpr uint32_t EMPTY = 0xFFFFFFFFU, OTHER_NANS = 0x7FFF7FFFU;

    const pl_cuda_mailboxes &m;
    const uint32_t octets, pieces, row, piece, epoch;
    uint32_t totals_taken = 0;

    __device__ __forceinline__ uint4 *slot(void *inbox, uint32_t sender) const {
        return static_cast<uint4 *>(inbox) +
               (((epoch % 2 * m.rows + row) * m.ranks + sender) * octets + column() / 8);
    }

    static __device__ __forceinline__ uint4 emptied() {
        return {EMPTY, EMPTY, EMPTY, EMPTY};
    }

    static __device__ __forceinline__ bool lacks(const uint4 &mail) {
        return mail.x == EMPTY || mail.z == EMPTY;
    }

    static __device__ __forceinline__ uint4 as_mail(uint4 octet) {
        return {octet.x == EMPTY ? OTHER_NANS : octet.x, octet.y, octet.z == EMPTY ? OTHER_NANS : octet.z,
                octet.w};
    }
};
