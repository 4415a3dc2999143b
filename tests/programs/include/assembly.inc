# The frame of a program in assembly. Its `exercise` follows, and may change any general register
# but rsp and r15. It runs several times, because a translator treats code that it has seen before
# differently.

# Dies of SIGILL unless the condition code holds.
.macro require condition
    j\condition .Lholds\@
    ud2
.Lholds\@:
.endm

.macro expect expected, actual
    cmpq \expected, \actual
    require e
.endm

    .text
    .globl main
main:
    push %rax
    xor %edi, %edi
    call region_begin
    mov $4, %r15d
1:  call exercise
    dec %r15d
    jnz 1b
    call region_end
    xor %edi, %edi
    call _exit@PLT
