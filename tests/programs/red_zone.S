# The 128 bytes below the stack pointer belong to the program, across any branch.
#include "assembly.inc"

exercise:
    mov $-16, %rcx
1:  mov %rcx, (%rsp,%rcx,8)
    inc %rcx
    jnz 1b

    lea 2f(%rip), %r11
    jmp *%r11
2:  mov $39, %eax                   # getpid
    syscall

    mov $-16, %rcx
3:  expect %rcx, "(%rsp,%rcx,8)"
    inc %rcx
    jnz 3b

    # A call takes one slot, and leaves its return address there.
    call 5f
4:  lea 4b(%rip), %rax
    expect %rax, -8(%rsp)
    expect $-2, -16(%rsp)
5:  ret
