/* message.h: the commands that the coordinator sends a worker over their socket, and the worker's replies.
 * Each command gets one reply. A worker that fails, in a command or in a step, sends a reply that holds the
 * cause, and exits; it also exits when the socket closes. */
#pragma once

#include "common/base/log.h"
#include "common/model/assignment.h"
#include "common/step/batch.h"
#include "common/wire/profile.h"

/* The descriptors that a worker is spawned with. */
enum { PL_SOCKET_FD = 3, PL_DOORBELL_FD = 4 };

#define PL_MAX_THREADS 1024 /* of one rank */

typedef enum {
    PL_LIST_DEVICES, /* replies with `devices` */
    PL_MAKE_COMM_ID, /* replies with `comm_id` */
    PL_RECALL,       /* with the descriptor of the rank's board of choices; replies with `recollection` */
    PL_CHECK,        /* tests the kernels against their references, and replies with `checks_passed` */
    PL_OPEN,         /* with the collectives' descriptor; opens and warms, and replies with devices[0] */
    PL_CHOOSE,       /* tries the GPU's candidates, unless its choices have the recollection's stamp */
    PL_ALLOCATE,     /* takes the block */
    PL_LOAD,         /* with the staging ring's descriptor; replies after the last chunk */
    PL_SERVE,        /* with the step ring's descriptor; later commands follow an interrupt on that ring */
    PL_MEASURE,      /* only replies; every reply of an open worker has `free_bytes` */
    PL_CEILINGS,     /* replies with the measured rates */
    PL_PROFILE,      /* replies with `operation_seconds` */
} pl_command_kind;

/* What a rank knows of its GPU's candidates, or in a command what all ranks are to go by. */
typedef struct {
    uint64_t stamp; /* of its choices, as pl_choice_record has it */
    uint32_t barred;
} pl_recollection;

typedef struct {
    pl_command_kind kind;
    pl_log_style log_style;
    pl_assignment assignment;     /* PL_MAKE_COMM_ID, PL_OPEN, and with its final page count PL_ALLOCATE */
    size_t block_bytes;           /* PL_CHOOSE and PL_ALLOCATE: what the plan says, which the rank checks */
    pl_profile_step step;         /* PL_PROFILE */
    bool checks_everything;       /* PL_CHECK: and not just what the assignment uses */
    bool checks_named;            /* PL_CHOOSE: candidates that the user has named are checked too */
    pl_recollection recollection; /* PL_OPEN and PL_CHOOSE */
    uint32_t ordinal;             /* PL_RECALL and PL_CHECK; this and the rest are for PL_OPEN */
    int64_t patience_ns, step_patience_ns;
    uint8_t comm_id[PL_COMM_ID_BYTES];
    bool pinned;
    uint32_t cpus[PL_MAX_THREADS];
} pl_command;

typedef struct {
    pl_status status;
    size_t free_bytes;
    pl_ceilings ceilings;
    uint32_t checks_passed;
    pl_recollection recollection;
    double operation_seconds[PL_OPERATIONS];
    uint8_t comm_id[PL_COMM_ID_BYTES];
    uint32_t device_count;
    pl_device_info devices[PL_MAX_RANKS];
} pl_worker_reply;

typedef enum {
    PL_RECEIVED,
    PL_CLOSED,
    PL_OTHER_VERSION,  /* the message came from another version of Plimsoll */
    PL_RECEIVE_FAILED, /* errno says why */
} pl_receive_result;

/* `fd` goes with the message, unless it is negative. If it fails, errno is EPIPE when the other side is
 * gone. */
bool pl_message_send(int socket, const void *message, size_t bytes, int fd);
/* Blocks. `fd` may be NULL; otherwise it gets the descriptor that came, or -1. */
pl_receive_result pl_message_receive(int socket, void *message, size_t bytes, int *fd);
