//! The futex, for loom. It never times out or wakes by itself, so a lost wake-up is a deadlock.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use loom::sync::atomic::AtomicU32;
use loom::sync::{Condvar, Mutex};

use super::Nanos;

loom::lazy_static! {
    /// How often each address has been woken. As in the kernel, one lock makes a waiter's comparison
    /// and its going to sleep a single step.
    static ref QUEUES: (Mutex<BTreeMap<usize, u32>>, Condvar) = Default::default();
}

pub fn wait(word: &AtomicU32, expected: u32, _timeout: Nanos) {
    let (address, (wakes, woken)) = (ptr::from_ref(word).addr(), &*QUEUES);
    let mut wakes = wakes.lock().unwrap();
    if word.load(Relaxed) == expected {
        let before = wakes.get(&address).copied();
        while wakes.get(&address).copied() == before {
            wakes = woken.wait(wakes).unwrap();
        }
    }
}

pub fn wake(word: &AtomicU32) {
    let (address, (wakes, woken)) = (ptr::from_ref(word).addr(), &*QUEUES);
    *wakes.lock().unwrap().entry(address).or_default() += 1;
    woken.notify_all();
}
