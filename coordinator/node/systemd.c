/* systemd.c: sends sd_notify's one datagram itself, which is not worth a dependency on libsystemd. */
#include "coordinator/node/systemd.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/log.h"

void pl_systemd_notify(const char *assignments) {
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = path ? strnlen(path, sizeof address.sun_path) : 0;
    if (length == 0) return;
    memcpy(address.sun_path, path, length);
    if (*path == '@') address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || sendto(fd, assignments, strlen(assignments), MSG_DONTWAIT, (struct sockaddr *)&address,
                         (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0)
        pl_log(PL_WARNING, "cannot notify systemd through NOTIFY_SOCKET: %s", strerror(errno));
    if (fd >= 0) close(fd);
}
