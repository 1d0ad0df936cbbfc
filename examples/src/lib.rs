//! Example jobs for Semel.
