//! `cuGetProcAddress`, and the macro that makes both the exports and its table from one list.

use std::ffi::c_void;

use simgpu::CUDA_VERSION;
use simgpu::abi::{Out, Text, base_name};

use crate::call::is_per_thread;
use crate::exports::TABLES;
use crate::status::{Result, Status, ensure, valid};

const PER_THREAD_STREAM: u64 = 2;
const FOUND: u32 = 0;
const UNKNOWN_NAME: u32 = 1;
const VERSION_TOO_OLD: u32 = 2;

pub struct Export {
    pub symbol: &'static str,
    /// The first version of CUDA in which the symbol's base name means this symbol.
    pub since: i32,
    pub address: *const c_void,
}

/// Each line is `symbol since, … => handler(parameters);`. A parameter is one machine word unless it names
/// a type. The handlers of a `locked` list also take the `Call`.
macro_rules! exports {
    ($kind:ident $table:ident: $($($symbol:ident $since:literal),+ =>
        $($handler:ident)::+ ($($parameters:tt)*);)*) => {
        $(exports!(@each $kind [$($symbol)+] ($($handler)::+) ($($parameters)*));)*
        pub const $table: &[$crate::resolver::Export] = &[$($(
            $crate::resolver::Export { symbol: stringify!($symbol), since: $since, address: $symbol as _ },
        )+)*];
    };
    (@each $kind:ident [$($symbol:ident)+] $handler:tt $parameters:tt) => {
        $(exports!(@one $kind $symbol $handler $parameters);)+
    };
    (@one $kind:ident $symbol:ident $handler:tt ($($name:ident $(: $raw:ty)?),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol($($name: exports!(@raw $($raw)?)),*) -> u32 {
            // SAFETY: the caller passes what NVIDIA documents, and the handler declares those types.
            $(let $name = unsafe { simgpu::abi::Arg::from_raw($name) };)*
            exports!(@run $kind $symbol $handler $($name)*)
        }
    };
    (@raw) => { usize };
    (@raw $raw:ty) => { $raw };
    (@run bare $symbol:ident $handler:tt $($name:ident)*) => {{
        // Interposers tell functions apart by address, so the compiler must not merge identical ones.
        std::hint::black_box(stringify!($symbol));
        $crate::call::bare(|| $handler($($name),*))
    }};
    (@run locked $symbol:ident $handler:tt $($name:ident)*) => {
        $crate::call::locked(stringify!($symbol), |call| $handler(call, $($name),*))
    };
}
pub(crate) use exports;

fn resolve(name: &str, version: i32, per_thread: bool) -> Result<&'static Export, u32> {
    let all = TABLES.iter().copied().flatten();
    let named: Vec<_> = all.filter(|export| base_name(export.symbol) == name).collect();
    let per_thread = per_thread && named.iter().any(|export| is_per_thread(export.symbol));
    (named.iter().copied())
        .filter(|export| is_per_thread(export.symbol) == per_thread && export.since <= version)
        .max_by_key(|export| export.since)
        .ok_or(if named.is_empty() { UNKNOWN_NAME } else { VERSION_TOO_OLD })
}

/// Returns the status that the second version reports.
fn answer(name: Text, out: Out<*const c_void>, version: i32, flags: u64) -> Result<u32> {
    out.set_at(0, std::ptr::null())?;
    valid(version <= CUDA_VERSION)?;
    let export = resolve(&name.text()?, version, flags & PER_THREAD_STREAM != 0);
    export.iter().for_each(|export| out.offer(export.address));
    Ok(export.err().unwrap_or(FOUND))
}

pub fn get_v1(name: Text, out: Out<*const c_void>, version: i32, flags: u64) -> Result {
    ensure(answer(name, out, version, flags)? == FOUND, Status::NOT_FOUND)
}

pub fn get(
    name: Text,
    out: Out<*const c_void>,
    version: i32,
    flags: u64,
    status: Out<u32>,
) -> Result {
    answer(name, out, version, flags).map(|found| status.offer(found))
}

/// For a function that a client must find, but that is not modelled.
pub fn declined() -> Result {
    Err(Status::NOT_SUPPORTED)
}
