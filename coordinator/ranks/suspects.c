#include "coordinator/ranks/suspects.h"

#include <string.h>

/* Far longer than a trial's longest pass, and than a kernel waits for its peers in one. Loading a candidate's
 * code gets half the start's deadline instead, since the driver may have to compile it. The other ranks give
 * up at the whole, and must not be first. */
#define HANG_SECONDS 15U

int pl_boards_prepare(pl_boards *b, uint32_t rank, pl_status *st) {
    pl_shared *memory = &b->ranks[rank].memory;
    if (!memory->base && !pl_shared_create(memory, "plimsoll-choices", sizeof(pl_choice_board), st))
        return -1;
    pl_choice_board *board = memory->base;
    board->suspects = 0;
    board->wrong = false;
    return memory->fd;
}

const pl_choice_record *pl_boards_record(const pl_boards *b, uint32_t rank) {
    const pl_choice_board *board = b->ranks[rank].memory.base;
    return board ? &board->record : NULL;
}

void pl_boards_free(pl_boards *b) {
    for (uint32_t rank = 0; rank < PL_MAX_RANKS; rank++) pl_shared_free(&b->ranks[rank].memory);
}

bool pl_boards_tick(pl_boards *b, uint32_t rank, uint32_t startup_seconds, pl_status *failure) {
    const pl_choice_board *board = b->ranks[rank].memory.base;
    if (!board) return false;
    uint32_t notes = board->notes, *quiet_seconds = &b->ranks[rank].quiet_seconds;
    bool progressed = notes != b->ranks[rank].notes;
    b->ranks[rank].notes = notes;
    *quiet_seconds = progressed ? 0 : *quiet_seconds + 1;
    uint32_t limit =
        PL_MAX(board->loaded ? PL_MIN(HANG_SECONDS, startup_seconds / 2) : startup_seconds / 2, 1U);
    if (board->suspects && *quiet_seconds >= limit)
        pl_fail(failure, PL_DEVICE, "its work did not end within %u s", limit);
    return progressed;
}

void pl_boards_excuse(pl_boards *b) {
    for (uint32_t rank = 0; rank < PL_MAX_RANKS; rank++) b->ranks[rank].quiet_seconds = 0;
}

void pl_boards_judge(pl_boards *b, uint32_t rank, const pl_kernel_policy *policy, pl_bar_reason reason,
                     pl_status *failure) {
    pl_choice_board *board = b->ranks[rank].memory.base;
    uint32_t suspects = board ? board->suspects & PL_CUDA_EVERY_CANDIDATE : 0,
             barred = suspects & ~policy->forced;
    if (suspects && !barred && !board->wrong)
        pl_while(failure, "trying %s", pl_name_candidates(suspects).text);
    if (!barred) return;
    if (board->wrong) reason = PL_WAS_WRONG;
    for (uint32_t c = 0; c < PL_CUDA_CANDIDATES; c++)
        if (barred & PL_CUDA_BIT(c)) board->record.bars[c] = reason;
    board->record.stamp = 0;
    board->has_new_bars = true;
    board->suspects = 0;
    /* The advice after a semicolon is for a failure that ends the start. */
    const pl_status cause = *failure;
    *failure = (pl_status){0};
    pl_fail(failure, PL_BARRED, "barring %s, which %s: %.*s", pl_name_candidates(barred).text,
            pl_bar_reason_text(reason), (int)strcspn(cause.text, ";"), cause.text);
}
