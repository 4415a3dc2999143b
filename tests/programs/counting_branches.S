# The branches on rcx, which have only an 8-bit displacement.
#include "assembly.inc"

exercise:
    mov $20, %ecx
1:  loop 1b                         # a branch to itself, which is no repeat prefix
    jrcxz 2f
    ud2

2:  mov $10, %ecx
    xor %eax, %eax
3:  inc %eax
    cmp $4, %eax
    loopne 3b
    expect $6, %rcx
4:  cmp %eax, %eax
    loope 4b
    expect $0, %rcx

    movabs $1 << 32, %rcx
    jrcxz 5f
    jecxz 6f
5:  ud2

6:  xor %ecx, %ecx
    jrcxz 7f                        # both ways lead to the same place
7:  inc %ecx
    jrcxz 8f
8:  ret
