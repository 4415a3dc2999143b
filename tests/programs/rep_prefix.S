# A repeated string instruction shows once, however often it repeats.
#include "assembly.inc"

exercise:
    lea source(%rip), %rdi
    mov $'a', %eax
    mov $100, %ecx
    rep stosb
    expect $0, %rcx

    lea source(%rip), %rsi
    lea copy(%rip), %rdi
    mov $16, %ecx
    rep movsq
    rep movsb                       # no iteration at all

    lea source(%rip), %rsi
    lea copy(%rip), %rdi
    mov $128, %ecx
    repe cmpsb
    require e

    lea copy(%rip), %rdi
    xor %eax, %eax
    mov $128, %ecx
    repne scasb                     # ends before its count does
    expect $27, %rcx
    rep ret                         # the prefix repeats nothing here

    .lcomm source, 128
    .lcomm copy, 128
