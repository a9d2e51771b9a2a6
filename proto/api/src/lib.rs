//! `gpoold`'s gRPC interface, and the quantities that people write in commands and in the config.

pub mod priority;
pub mod quantity;

/// Generated from `gpool/v1/gpool.proto`.
pub mod v1 {
    tonic::include_proto!("gpool.v1");
}
