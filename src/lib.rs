//! A gdb-remote debug server that serves Intel PT traces on any x86-64 Linux machine.

pub mod doctor;
pub mod trace;
