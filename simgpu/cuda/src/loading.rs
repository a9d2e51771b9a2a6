//! Lazy loading: the call that first needs a function's code waits while the driver loads it.

use std::time::Duration;

use simgpu::abi::Out;
use simgpu::{Config, FUNCTION_LOAD_ENV, now_ns};

use crate::call::Call;
use crate::handle::FunctionHandle;
use crate::status::{Result, Status};

/// How long a load takes in this process.
pub fn load_time(config: &Config) -> Result<Duration> {
    let Ok(text) = std::env::var(FUNCTION_LOAD_ENV) else { return Ok(config.function_load) };
    let microseconds: u32 = text.parse().map_err(|_| Status::INVALID_VALUE)?;
    Ok(Duration::from_micros(microseconds.into()))
}

/// Sleeps until a function is loaded. Threads that need it at the same time wait for the same load.
pub fn load(call: &mut Call, function: FunctionHandle) -> Result {
    let load_ns = call.process().function_load.as_nanos() as u64;
    let function = call.functions.get_mut(function)?;
    let loaded_at_ns = *function.loaded_at_ns.get_or_insert_with(|| now_ns() + load_ns);
    while now_ns() < loaded_at_ns {
        call.nap_until(loaded_at_ns);
    }
    Ok(())
}

pub fn is_loaded(call: &mut Call, out: Out<u32>, function: FunctionHandle) -> Result {
    let loaded_at_ns = call.functions.get(function)?.loaded_at_ns;
    out.set(loaded_at_ns.is_some_and(|at_ns| at_ns <= now_ns()).into())
}
