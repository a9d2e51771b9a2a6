//! A process can have two copies of the shim: the node's, and the one that `gpoolctl run` preloads.
//! The copy that the loader finds first does the work, and any other passes every call on.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::loader;

/// Every copy exports this, in every release. Only its address matters.
#[unsafe(no_mangle)]
extern "C" fn gpool_shim() -> u8 {
    STANDING.load(Relaxed)
}

const UNKNOWN: u8 = 0;
const FIRST: u8 = 1;
const LATER: u8 = 2;
static STANDING: AtomicU8 = AtomicU8::new(UNKNOWN);

#[inline]
pub fn is_first() -> bool {
    STANDING.load(Relaxed) == FIRST || find_out()
}

/// Whether this address is in the copy that does the work.
pub fn is_in_first(address: usize) -> bool {
    first().is_some_and(|first| loader::library_of(first) == loader::library_of(address))
}

#[cold]
fn find_out() -> bool {
    if STANDING.load(Relaxed) == UNKNOWN {
        let is_first = first().is_none_or(|first| first == gpool_shim as *const () as usize);
        STANDING.store(if is_first { FIRST } else { LATER }, Relaxed);
    }
    STANDING.load(Relaxed) == FIRST
}

fn first() -> Option<usize> {
    loader::first(c"gpool_shim")
}
