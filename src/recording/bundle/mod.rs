//! A recording as a folder: an LLDB trace bundle with additions. docs/recordings.md has the format.

mod manifest;
mod open;
mod save;

const MANIFEST: &str = "trace.json";
