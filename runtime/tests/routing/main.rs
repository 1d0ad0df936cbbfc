//! Topics that records choose, topics that match a pattern, and several jobs in one service.

mod instances;
mod patterns;
mod routes;
mod service;
mod stored;
mod support;
