# Calls and returns that do not come in plain pairs.
#include "assembly.inc"

exercise:
    mov %rsp, %rbx
    push $3
    push $4
    call add_and_pop_arguments
    expect $7, %rax
    expect %rbx, %rsp

    call 1f                         # reads the pc, and never returns
1:  pop %rax
    lea 1b(%rip), %rdx
    expect %rdx, %rax

    lea 2f(%rip), %rax
    push %rax
    ret                             # a jump, with no call to match
    ud2

2:  call skip_two_bytes
    ud2
    call return_from_caller
    expect %rbx, %rsp

    lea skip_two_bytes(%rip), %rax
    push %rax
    call *(%rsp)                    # the operand is read before the push
    ud2
    pop %rax

    dec %rsp                        # a call and an unmatched return, a byte apart
    call skip_two_bytes
    ud2
    inc %rsp
    lea 3f(%rip), %rax
    push %rax
    ret
    ud2

3:  mov %rsp, %rbx
    lea read_only_stack(%rip), %rsp
    ret
    ud2
.Lback:
    mov %rbx, %rsp
    ret

    .section .data.rel.ro, "aw"
read_only_stack:
    .quad .Lback
    .text

add_and_pop_arguments:
    mov 8(%rsp), %rax
    add 16(%rsp), %rax
    ret $16

skip_two_bytes:
    addq $2, (%rsp)
    ret

return_from_caller:
    call 1f
    ud2
1:  pop %rax
    ret
