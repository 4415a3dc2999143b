# Operands relative to rip, in instructions that leave a translator few ways to rewrite them.
#include "assembly.inc"

exercise:
    mov $10, %r10d
    mov $11, %r11d
    mov $4, %ecx
    mov %r10, value(%rip)
    xadd %r11, value(%rip)
    shld %cl, %r11, value(%rip)
    imul $2, value(%rip), %r10      # an immediate follows the displacement
    expect $672, %r10
    expect $10, %r11
    expect $4, %rcx

    # No instruction can name both ah and one of r8 to r15.
    movq $0x55, value(%rip)
    mov $0x1234, %eax
    xchg %ah, value(%rip)
    add value(%rip), %ch
    expect $0x5534, %rax
    expect $0x1204, %rcx

    # This one uses rax, rbx, rcx and rdx without naming them.
    mov value(%rip), %rax
    mov value+8(%rip), %rdx
    mov $1, %ebx
    mov $2, %ecx
    lock cmpxchg16b value(%rip)
    require e
    expect $2, value+8(%rip)

    push value(%rip)
    pop value+8(%rip)
    movdqa value(%rip), %xmm0
    psrldq $8, %xmm0
    movq %xmm0, %rax
    expect $1, %rax

    # Code reads as it was written.
1:  movzbl 1b(%rip), %eax
    expect $0x0f, %rax
    expect $672, %r10
    expect $10, %r11
    ret

    .data
    .balign 16
value:
    .quad 0, 0
