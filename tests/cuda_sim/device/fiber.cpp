// The x86-64 switch: only the registers that a callee must preserve are kept.

#ifdef __x86_64__
asm(R"(
    .pushsection .text
    .globl sim_switch_stacks
    .hidden sim_switch_stacks
    .type sim_switch_stacks, @function
    .p2align 4
sim_switch_stacks:
    push %rbp
    push %rbx
    push %r12
    push %r13
    push %r14
    push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15
    pop %r14
    pop %r13
    pop %r12
    pop %rbx
    pop %rbp
    ret
    .size sim_switch_stacks, . - sim_switch_stacks
    .popsection
)");
#endif
