//! Making, reading and exporting recordings.
