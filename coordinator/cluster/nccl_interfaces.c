/* nccl_interfaces.c: on one host NCCL needs only loopback. On several it is given the interface that their
 * links use, since its own choice may be one that does not connect them. */
#include "coordinator/cluster/nccl_interfaces.h"

#include <stdio.h>
#include <string.h>

pl_nccl_interfaces pl_nccl_interfaces_for(pl_link *const *links, uint32_t count) {
    if (count == 0) return (pl_nccl_interfaces){"lo"};
    /* To NCCL, "^" means any but these, and "=" means exactly this name. */
    pl_nccl_interfaces interfaces = {"^lo,docker"};
    for (uint32_t i = 0; i < count; i++) {
        char name[IF_NAMESIZE];
        if (!pl_link_find_interface(links[i], name)) continue;
        snprintf(interfaces.text, sizeof interfaces.text, "=%s", name);
        if (strcmp(name, "lo") != 0) break;
    }
    return interfaces;
}
