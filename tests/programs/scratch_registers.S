# A translator borrows r10, r11 and rcx. The program must be free to use all three at once.
#include "assembly.inc"

.macro expect_all r10, r11, rcx
    expect $\r10, %r10
    expect $\r11, %r11
    expect $\rcx, %rcx
.endm

exercise:
    mov $10, %r10d
    mov $11, %r11d
    mov $12, %ecx
    call rotate
    expect_all 11, 12, 10
    lea rotate(%rip), %rax
    call *%rax
    expect_all 12, 10, 11
    call *rotate_pointer(%rip)
    expect_all 10, 11, 12

    lea (%r10,%r11,4), %rcx
    expect_all 10, 11, 54
    mov $4, %ecx
    shld %cl, %r10, %r11
    expect_all 10, 176, 4
    mov $-1, %r11
    mov $1, %r11b                   # a partial write keeps the rest
    cmovne %rcx, %r10               # so does a move that does not happen
    expect_all 10, -255, 4

    lea rotate(%rip), %r11
    call *%r11
    lea rotate(%rip), %rax
    expect %rax, %r10
    call *%r10
    call *%rcx
    expect %rax, %r11
    expect $10, %r10
    expect $4, %rcx

    lea table(%rip), %r10
    xor %r11d, %r11d
    jmp *(%r10,%r11,8)
first:
    inc %r11
    jmp *(%r10,%r11,8)
second:
    expect $1, %r11
    expect $4, %rcx
    mov $2, %ecx
    jmp *(%r10,%rcx,8)
third:
    lea table(%rip), %rax
    expect %rax, %r10
    ret

rotate:
    xchg %r10, %r11
    xchg %r11, %rcx
    ret

    .data
rotate_pointer:
    .quad rotate
table:
    .quad first, second, third
