//! Tests that call the engine directly, with no fio. They are one binary, since each costs a link.

mod allocation;
mod breakdown;
mod config;
mod fairness;
mod flush;
mod guards;
mod hostile;
mod properties;
mod queues;
mod ring_model;
mod waiting;
mod wire;
