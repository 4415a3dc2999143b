//! Ways to connect, who may connect, files and platform mode.
