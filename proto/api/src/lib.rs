//! `gpoold`'s gRPC interface, and the quantities that people write in commands and in the config.

pub mod asked;
pub mod name;
pub mod priority;
pub mod quantity;
pub mod span;

/// Generated from `gpool/v1/gpool.proto`.
pub mod v1 {
    tonic::include_proto!("gpool.v1");

    /// The contract itself, for reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors"));
}
