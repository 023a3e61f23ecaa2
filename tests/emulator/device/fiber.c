#include "tests/emulator/device/fiber.h"

#include <stdint.h>

#define SAVED_REGISTERS 6

__asm__(".pushsection .text\n"
        ".globl pl_emu_fiber_switch\n"
        ".type pl_emu_fiber_switch, @function\n"
        "pl_emu_fiber_switch:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov %rsi, %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".size pl_emu_fiber_switch, . - pl_emu_fiber_switch\n"
        ".popsection");

void *pl_emu_fiber_new(void *stack_top, void (*entry)(void)) {
    uintptr_t *top = stack_top;
    *--top = 0; /* the return address of `entry`, where a stack trace ends */
    *--top = (uintptr_t)entry;
    for (int i = 0; i < SAVED_REGISTERS; i++) *--top = 0;
    return top;
}
