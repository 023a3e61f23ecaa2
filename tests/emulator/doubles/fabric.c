#include "tests/emulator/doubles/fabric.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/emulator/core/report.h"

/* Two boxes are enough: a rank can post round n + 2 only once all have read round n. */
struct pl_emu_port {
    atomic_bool taken;
    _Atomic uint64_t posted;
    pl_emu_message boxes[2];
};

#define FABRIC_BYTES (PL_EMU_MAX_RANKS * sizeof(struct pl_emu_port))

/* Unlike a file in /dev/shm, this leaves nothing behind when its processes are killed. */
void pl_emu_fabric_create(char name[PL_EMU_NAME_BYTES]) {
    int fd = memfd_create("emulated-nccl", MFD_CLOEXEC);
    pl_emu_require(fd >= 0 && ftruncate(fd, FABRIC_BYTES) == 0, "the host cannot share memory: %s",
                   strerror(errno));
    snprintf(name, PL_EMU_NAME_BYTES, "/proc/%d/fd/%d", (int)getpid(), fd);
}

bool pl_emu_fabric_join(pl_emu_fabric *f, const char *name, int rank, int ranks) {
    pl_emu_require(!strncmp(name, "/proc/", strlen("/proc/")), "the id is not from ncclGetUniqueId");
    int fd = open(name, O_RDWR | O_CLOEXEC);
    if (fd < 0) return false;
    void *ports = mmap(NULL, FABRIC_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    if (ports == MAP_FAILED) return false;
    *f = (pl_emu_fabric){ports, rank, ranks};
    pl_emu_require(!atomic_exchange(&f->ports[rank].taken, true), "rank %d has joined twice", rank);
    return true;
}

static uint64_t rounds_begun(const pl_emu_fabric *f) {
    return f->ports[f->rank].posted;
}

static const pl_emu_message *latest(const pl_emu_fabric *f, int rank) {
    return &f->ports[rank].boxes[(rounds_begun(f) - 1) % 2];
}

pl_emu_message *pl_emu_fabric_outbox(const pl_emu_fabric *f) {
    return &f->ports[f->rank].boxes[rounds_begun(f) % 2];
}

void pl_emu_fabric_post(const pl_emu_fabric *f) {
    f->ports[f->rank].posted++;
}

bool pl_emu_fabric_all_posted(const pl_emu_fabric *f) {
    const char *own = latest(f, f->rank)->purpose;
    for (int rank = 0; rank < f->ranks; rank++) {
        if (f->ports[rank].posted < rounds_begun(f)) return false;
        const char *other = latest(f, rank)->purpose;
        pl_emu_require(!strcmp(own, other), "the ranks disagree: rank %d has %s, and rank %d has %s", f->rank,
                       own, rank, other);
    }
    return true;
}

const char *pl_emu_fabric_inbox(const pl_emu_fabric *f, int rank) {
    return latest(f, rank)->data;
}
