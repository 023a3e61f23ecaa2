/* systemd.h: tells systemd how a service of Type=notify is doing. Elsewhere it does nothing. */
#pragma once

void pl_systemd_notify(const char *assignments);
