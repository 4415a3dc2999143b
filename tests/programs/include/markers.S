# Functions that do nothing, linked into every program so that a test has an address to stop at.
# The single-stepper relies on each one starting with a one-byte nop.
.macro marker name
    .globl \name
    .type \name, @function
\name:
    nop
    ret
    .size \name, . - \name
.endm

    .text
    marker region_begin
    marker region_end
    marker checkpoint
    marker workers_done
