//! Semel's producer, consumer and admin clients.
