# Runs the instructions that the server can carry out by itself on awkward values, and prints a
# digest of every result and its flags.

.macro digest
    pushfq
    pop %r8
    and $0x8c5, %r8         # Not AF, which the logical instructions leave undefined.
    imul $31, %r15
    add %r8, %r15
    imul $31, %r15
    add %rax, %r15
    imul $31, %r15
    add -8(%rbp), %r15
.endm

.macro try instruction:vararg
    mov (%r12), %rax
    mov (%r13), %r9
    mov %r9, %rcx
    mov %rax, -8(%rbp)
    \instruction
    digest
.endm

    .text
    .globl main, first, last
main:
    push %rbp
    mov %rsp, %rbp
    sub $16, %rsp
    xor %r15d, %r15d
    lea values(%rip), %r12
1:  lea values(%rip), %r13
first:
.irp operation, mov, add, sub, cmp, test, and, or, xor
    try \operation %rcx, %rax
    try \operation %ecx, %eax
    try \operation %cx, %ax
    try \operation %r9b, %al
    try \operation %ch, %ah
    try \operation $-3, %rax
    try \operation %ecx, -8(%rbp)
    try \operation\()b $-3, -7(%rbp)
.endr
    try movzbl %cl, %eax
    try movswq -8(%rbp), %rax
    try movslq %ecx, %rax
    try lea -5(%rax,%rcx,8), %eax
    try lea 7(%eax,%ecx), %rax
    try add values+8(%rip), %rax
    push $-2
    pop %rax
    digest
    push %rsp
    pop %rax
    sub %rbp, %rax
    and $0, %ecx
    digest
.irp condition, o, no, b, ae, e, ne, be, a, s, ns, p, np, l, ge, le, g
    imul $31, %r15
    mov (%r12), %rax
    cmp (%r13), %rax
    j\condition 2f
    inc %r15
2:
.endr
    call leaf
    lea leaf(%rip), %rcx
    call *%rcx
    jmp last
leaf:
    push %rbp
    mov %rsp, %rbp
    push %rax
    inc %r15
    leave
    ret
last:
    add $8, %r13
    lea values_end(%rip), %rax
    cmp %rax, %r13
    jne first
    add $8, %r12
    cmp %rax, %r12
    jne 1b
    lea format(%rip), %rdi
    mov %r15, %rsi
    xor %eax, %eax
    call printf@PLT
    xor %edi, %edi
    call exit@PLT

    .section .rodata
    .balign 8
values:
    .quad 0, -1, 0x7fffffff7fff7f7f, 0x8000000080008080
values_end:
format:
    .asciz "%lx\n"
