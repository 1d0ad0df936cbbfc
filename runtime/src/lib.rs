//! Stream jobs whose every input takes effect exactly once.
