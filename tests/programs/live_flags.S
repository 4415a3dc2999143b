# Flags set before a branch of any kind are still there after it.
#include "assembly.inc"

.set CHECKED, 0xcd5                 # the arithmetic flags and the direction flag

exercise:
    mov $CHECKED, %ebx
    call survive
    mov $0x801, %ebx
    call survive
    mov $0x044, %ebx
    call survive
    xor %ebx, %ebx

# Loads the flags from rbx, branches in every way, and compares.
survive:
    push %rbx
    popf
    jmp 1f
    ud2
1:  jc 2f
    nop
2:  call just_return
    lea just_return(%rip), %rax
    call *%rax
    lea 3f(%rip), %rax
    jmp *%rax
3:  mov $39, %eax                   # getpid
    syscall
    pushf
    pop %rax
    cld
    and $CHECKED, %eax
    expect %rbx, %rax
just_return:
    ret
