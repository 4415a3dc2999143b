//! Races, and leaving the program unharmed.
