//! A value that processes share without a lock.
//!
//! The root names the buffer that holds the current value. A writer fills one of its own two buffers and
//! swings the root to it. Until then nobody reads that buffer, so dying or stalling harms no one.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::ids::SeatId;
use crate::layout::SEATS;
use crate::words::Words;

/// The most words that a value can take.
pub(crate) const CAPACITY: usize = 36 * 1024 - 1;
const BUFFERS: usize = 2 * SEATS;

#[repr(C)]
struct Buffer {
    len: AtomicU64,
    words: [AtomicU64; CAPACITY],
}

#[repr(C, align(64))]
pub(crate) struct Versioned {
    /// The number of changes times `BUFFERS`, plus the index of the current buffer.
    root: AtomicU64,
    buffers: [Buffer; BUFFERS],
}

/// The root at the time of a read.
#[derive(Clone, Copy)]
pub(crate) struct Version(u64);

impl Versioned {
    pub fn load<T: Words>(&self) -> (T, Version) {
        loop {
            let root = self.root.load(Acquire);
            let buffer = &self.buffers[root as usize % BUFFERS];
            let len = (buffer.len.load(Relaxed) as usize).min(CAPACITY);
            let words: Vec<u64> =
                buffer.words[..len].iter().map(|word| word.load(Relaxed)).collect();
            // A buffer is rewritten only after the root has left it, so an unchanged root proves the copy.
            fence(Acquire);
            if self.root.load(Relaxed) == root {
                return (T::take(&mut words.into_iter()), Version(root));
            }
        }
    }

    /// The value's first word. It may be wrong while the value changes, so it serves only as a hint.
    pub fn peek(&self) -> u64 {
        self.buffers[self.root.load(Acquire) as usize % BUFFERS].words[0].load(Relaxed)
    }

    /// Publishes `value`, unless somebody else has published since `read`. The caller holds `writer`.
    pub fn publish<T: Words>(&self, writer: SeatId, read: Version, value: &T) -> bool {
        let mut words = Vec::with_capacity(128);
        value.put(&mut words);
        assert!(words.len() <= CAPACITY, "the limits on shared state keep it within a buffer");

        // Only this seat can move the root to its own buffers, so the one chosen is not current.
        let first = 2 * writer.0 as usize;
        let index = first + usize::from(read.0 as usize % BUFFERS == first);
        let buffer = &self.buffers[index];
        fence(Release);
        buffer.len.store(words.len() as u64, Relaxed);
        buffer.words.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));

        let root = (read.0 / BUFFERS as u64 + 1) * BUFFERS as u64 + index as u64;
        self.root.compare_exchange(read.0, root, AcqRel, Relaxed).is_ok()
    }
}
