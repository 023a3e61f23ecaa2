#include "common/wire/message.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

/* Messages are structs as they lie in memory, so both sides must come from one build. */
static const char stamp[32] = "plimsoll " PL_VERSION;

typedef union {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
} rights;

bool pl_message_send(int socket, const void *message, size_t bytes, int fd) {
    struct iovec parts[] = {{(void *)stamp, sizeof stamp}, {(void *)message, bytes}};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = PL_COUNT(parts)};
    rights control;
    memset(&control, 0, sizeof control);
    if (fd >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof fd);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.room + CMSG_LEN(0), &fd, sizeof fd);
        packet.msg_control = &control;
        packet.msg_controllen = sizeof control;
    }
    ssize_t sent = 0;
    do {
        sent = sendmsg(socket, &packet, MSG_NOSIGNAL);
    } while (sent < 0 && errno == EINTR);
    if (sent < 0 && errno == ECONNRESET) errno = EPIPE;
    return sent > 0;
}

pl_receive_result pl_message_receive(int socket, void *message, size_t bytes, int *fd) {
    char their_stamp[sizeof stamp] = {0};
    struct iovec parts[] = {{their_stamp, sizeof their_stamp}, {message, bytes}};
    rights control;
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = PL_COUNT(parts)};
    if (fd) {
        *fd = -1;
        packet.msg_control = &control;
        packet.msg_controllen = sizeof control;
    }
    ssize_t got = 0;
    do {
        /* A peer that exits with a message unread resets the connection, and that error comes before its
         * last message. */
        got = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC | MSG_TRUNC);
    } while (got < 0 && (errno == EINTR || errno == ECONNRESET));
    if (got <= 0) return got == 0 ? PL_CLOSED : PL_RECEIVE_FAILED;
    if (fd && packet.msg_controllen >= CMSG_LEN(sizeof *fd))
        memcpy(fd, control.room + CMSG_LEN(0), sizeof *fd);
    bool ours = (size_t)got == sizeof stamp + bytes && memcmp(their_stamp, stamp, sizeof stamp) == 0;
    return ours ? PL_RECEIVED : PL_OTHER_VERSION;
}
