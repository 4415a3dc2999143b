//! Neither the program nor the debugger can tell that it is translated.
