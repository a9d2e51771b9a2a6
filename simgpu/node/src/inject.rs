//! Errors on request.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use crate::Error;
use crate::abi::base_name;

pub(crate) const REQUESTS: usize = 64;

#[repr(C)]
pub(crate) struct Requests([Request; REQUESTS]);

#[repr(C)]
struct Request {
    /// The hash of a call's name. Entries are claimed in order and never given up.
    call: AtomicU64,
    /// The code in the high half, and the number of failures left in the low half.
    failures: AtomicU64,
}

impl Requests {
    pub fn set(&self, call: &str, code: u32, times: u32) -> Result<(), Error> {
        let call = hash(call);
        let claim = |request: &&Request| {
            request
                .call
                .compare_exchange(0, call, SeqCst, SeqCst)
                .err()
                .is_none_or(|taken| taken == call)
        };
        let request = self.0.iter().find(claim).ok_or(Error::TooManyRequests)?;
        request.failures.store(u64::from(code) << 32 | u64::from(times), SeqCst);
        Ok(())
    }

    pub fn take(&self, symbol: &str) -> Option<u32> {
        let spend = |failures: u64| (failures as u32 > 0).then(|| failures - 1);
        (self.0.iter().map(|request| (request.call.load(Acquire), request)))
            .take_while(|(call, _)| *call != 0)
            .filter(|(call, _)| *call == hash(symbol) || *call == hash(base_name(symbol)))
            .find_map(|(_, request)| request.failures.fetch_update(SeqCst, Relaxed, spend).ok())
            .map(|failures| (failures >> 32) as u32)
    }
}

/// FNV-1a, made odd so that it is never zero. It must be the same in every build.
fn hash(name: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    name.bytes().fold(0xcbf2_9ce4_8422_2325, step) << 1 | 1
}
