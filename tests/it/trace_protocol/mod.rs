//! The rules of the trace packets.
