//! Onceward for Rust programs: a circuit [`breaker`], alone or as a tower layer.

pub mod breaker;
