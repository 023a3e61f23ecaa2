#include "tests/emulator/device/mbarrier.h"

#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/device/block.h"
#include "tests/emulator/device/copies.h"
#include "tests/emulator/device/instructions.h"

/* The block's barrier lets all go once each has ended or come to it. So if all who wait name one line, it
 * serves to let the others run. */
#define WAITING_LINE (-1)
#define MADE 0x4D42

typedef struct {
    uint16_t made, arrivals, missing;
    uint8_t parity;
    bool has_copies;
} mbarrier;
_Static_assert(sizeof(mbarrier) == sizeof(uint64_t), "it lives in the kernel's own word");

typedef struct {
    mbarrier *barrier;
    uint32_t thread, copies;
} late_arrival;

static late_arrival *late;
static size_t late_count, late_capacity;
static uint64_t events; /* arrivals, and waits that have ended */

static mbarrier *place_of(uint64_t *word) {
    pl_emu_require(pl_emu_settings()->capability >= 90,
                   "waiting at an mbarrier needs compute capability 9.0");
    pl_emu_check_aligned("an mbarrier", word, sizeof *word);
    pl_emu_check_shared("an mbarrier", (char *)word - (uintptr_t)word % 16);
    return (mbarrier *)word;
}

static mbarrier *find(uint64_t *word) {
    mbarrier *b = place_of(word);
    pl_emu_require(b->made == MADE, "the mbarrier at %p was never initialised, or was overwritten",
                   (void *)b);
    return b;
}

static void count_arrival(mbarrier *b) {
    events++;
    if (--b->missing > 0) return;
    b->missing = b->arrivals;
    b->parity ^= 1;
}

/* Removes a barrier's late arrivals from the list. */
static void settle(mbarrier *b, bool they_count) {
    size_t kept = 0;
    for (size_t i = 0; i < late_count; i++) {
        if (late[i].barrier != b) {
            late[kept++] = late[i];
        } else if (they_count) {
            pl_emu_land_copies(late[i].thread, late[i].copies);
            count_arrival(b);
        }
    }
    late_count = kept;
}

void pl_emu_mbarrier_init(uint64_t *barrier, uint32_t arrivals) {
    pl_emu_require(arrivals > 0 && arrivals <= UINT16_MAX, "an mbarrier cannot count %u arrivals", arrivals);
    mbarrier *b = place_of(barrier);
    settle(b, false); /* an earlier block's */
    *b = (mbarrier){.made = MADE, .arrivals = (uint16_t)arrivals, .missing = (uint16_t)arrivals};
}

void pl_emu_mbarrier_arrive(uint64_t *barrier) {
    count_arrival(find(barrier));
}

void pl_emu_mbarrier_arrive_after_copies(uint64_t *barrier) {
    if (late_count == late_capacity) {
        late_capacity = 2 * late_capacity + PL_EMU_MAX_THREADS;
        late = pl_emu_resized(late, late_capacity * sizeof *late);
    }
    mbarrier *b = find(barrier);
    b->has_copies = true;
    late[late_count++] =
        (late_arrival){.barrier = b, .thread = pl_emu_this_thread(), .copies = pl_emu_copies_begun()};
    events++;
}

void pl_emu_let_others_run(void) {
    events++;
    pl_emu_barrier(WAITING_LINE);
    events++;
}

/* In two of this thread's turns every other has had a whole one, so if nothing happened, nothing will. */
bool pl_emu_mbarrier_wait(uint64_t *barrier, uint32_t parity) {
    mbarrier *b = find(barrier);
    pl_emu_sync_warp(UINT32_MAX);
    for (uint32_t idle_turns = 0;;) {
        if (b->parity == parity && b->has_copies) settle(b, true);
        if (b->parity != parity) break;
        pl_emu_require(idle_turns < 2,
                       "all threads wait for ever: thread %u at an mbarrier that lacks %u of %u",
                       pl_emu_this_thread(), b->missing, b->arrivals);
        uint64_t before = events;
        pl_emu_barrier(WAITING_LINE);
        idle_turns = events == before ? idle_turns + 1 : 0;
    }
    events++;
    return b->has_copies;
}
