/* fiber.h: a stack switch. It is written out because swapcontext makes a system call each time.
 *     void *other = pl_emu_fiber_new(stack_top, entry);   // `entry` must never return
 *     pl_emu_fiber_switch(&mine, other); */
#pragma once

void *pl_emu_fiber_new(void *stack_top, void (*entry)(void)); /* the top is aligned to 16 bytes */
void pl_emu_fiber_switch(void **save, void *resume);
