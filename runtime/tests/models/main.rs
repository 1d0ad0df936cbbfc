//! The operators against naive models, over random disorder, deletes and null keys.

mod backlog;
mod billing;
mod cases;
mod chains;
mod deduplication;
mod edges;
mod events;
mod keyed;
mod late;
mod late_joins;
mod late_windows;
mod long_windows;
mod own_operators;
mod spilled;
mod tables;
mod time_joins;
mod timers;
mod views;
mod windows;
