//! A GPU load of known size, made with the CUDA driver API alone.

/// The `burn` kernel, whose only parameter is how many nanoseconds it runs for.
pub const BURN_PTX: &str = include_str!("burn.ptx");
