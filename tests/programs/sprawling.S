# More code than the smallest cache holds, run twice.
    .text
    .globl main
main:
    push %rbx
    xor %edi, %edi
    call region_begin
    mov $2, %ebx
again:
    .rept 6000
    call leaf
    .endr
    dec %ebx
    jnz again
    call region_end
    pop %rbx
    xor %eax, %eax
    ret
leaf:
    ret
