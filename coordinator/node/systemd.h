/* systemd.h: tells systemd how a service of Type=notify is doing. Elsewhere it does nothing. */
#pragma once

/* `assignments` are those of sd_notify(3), such as "READY=1". */
void pl_systemd_notify(const char *assignments);
