//! What streams queue.

use crate::ids::{ContextId, GpuId, SeatId, Seq, SlotId, StreamId};
use crate::words::{Words, words};

/// A GPU's copy engines. Each carries one transfer at a time, alongside kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    FromHost,
    ToHost,
    Peer,
}

/// One operation in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Takes time in the context's turns, and counts as that many kernels when it ends.
    Compute { ns: u64, kernels: u64 },
    /// Takes time on a copy engine.
    Transfer { ns: u64, link: Link },
    /// Takes no time. Its finishing time is an event's timestamp.
    Mark,
    /// Waits for an operation in another stream of the same process.
    After { stream: StreamId, seq: Seq },
    /// Waits until the host releases it.
    Hold,
    /// A kernel that takes time in the context's turns until the host releases it.
    Spin,
}

impl Work {
    pub(crate) fn to_words(self) -> [u64; 3] {
        match self {
            Work::Mark => [0, 0, 0],
            Work::Compute { ns, kernels } => [1, ns, kernels],
            Work::Transfer { ns, link } => [2, ns, link as u64],
            Work::After { stream, seq } => [3, stream.0, seq.0],
            Work::Hold => [4, 0, 0],
            Work::Spin => [5, 0, 0],
        }
    }

    pub(crate) fn from_words(words: [u64; 3]) -> Work {
        match words {
            [1, ns, kernels] => Work::Compute { ns, kernels },
            [2, ns, 0] => Work::Transfer { ns, link: Link::FromHost },
            [2, ns, 1] => Work::Transfer { ns, link: Link::ToHost },
            [2, ns, _] => Work::Transfer { ns, link: Link::Peer },
            [3, stream, seq] => Work::After { stream: StreamId(stream), seq: Seq(seq) },
            [4, ..] => Work::Hold,
            [5, ..] => Work::Spin,
            _ => Work::Mark,
        }
    }

    /// Its time in the context's turns, or `None` if that is unknown or it can leave them empty.
    pub(super) fn steady_ns(self) -> Option<u64> {
        match self {
            Work::Compute { ns, .. } => Some(ns),
            Work::Mark => Some(0),
            _ => None,
        }
    }
}

impl Words for Work {
    fn put(&self, out: &mut Vec<u64>) {
        out.extend(self.to_words());
    }

    fn take(words: &mut impl Iterator<Item = u64>) -> Self {
        Work::from_words([(); 3].map(|()| u64::take(words)))
    }
}

/// Where work is queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue {
    pub gpu: GpuId,
    pub context: ContextId,
    pub stream: StreamId,
}
words!(Queue { gpu, context, stream });

/// Work that has been queued.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Op {
    pub slot: SlotId,
    pub seq: Seq,
    pub work: Work,
}
words!(Op { slot, seq, work });

/// An operation that has ended, of which its owner may not know yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Finished {
    pub seat: SeatId,
    pub slot: SlotId,
    pub seq: Seq,
    pub at_ns: u64,
}
words!(Finished { seat, slot, seq, at_ns });

/// A stream that has unfinished work. Only its first operation is held here.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Lane {
    pub seat: SeatId,
    pub queue: Queue,
    /// Its time counts down as it runs.
    pub head: Op,
    pub head_since_ns: u64,
    /// How many operations are behind the head.
    pub behind: u64,
    /// The sum of their [`Work::steady_ns`], wrapping, and the number that have none.
    pub steady_ns: u64,
    pub unsteady: u64,
}
words!(Lane { seat, queue, head, head_since_ns, behind, steady_ns, unsteady });

impl Lane {
    pub fn new(seat: SeatId, queue: Queue, head: Op, now_ns: u64) -> Lane {
        Lane { seat, queue, head, head_since_ns: now_ns, behind: 0, steady_ns: 0, unsteady: 0 }
    }

    pub fn push(&mut self, work: Work) {
        self.behind += 1;
        self.steady_ns = self.steady_ns.wrapping_add(work.steady_ns().unwrap_or(0));
        self.unsteady += u64::from(work.steady_ns().is_none());
    }

    pub fn pop(&mut self, next: Op, now_ns: u64) {
        self.behind -= 1;
        self.steady_ns = self.steady_ns.wrapping_sub(next.work.steady_ns().unwrap_or(0));
        self.unsteady = self.unsteady.saturating_sub(u64::from(next.work.steady_ns().is_none()));
        (self.head, self.head_since_ns) = (next, now_ns);
    }

    /// Folds a run of kernels into one, which other processes cannot tell from the original.
    pub fn fuse(&mut self) {
        if let (Work::Compute { ns, .. }, 0) = (&mut self.head.work, self.unsteady) {
            *ns = ns.saturating_add(self.steady_ns);
            (self.behind, self.steady_ns) = (0, 0);
        }
    }

    pub fn is(&self, seat: SeatId, stream: StreamId) -> bool {
        self.seat == seat && self.queue.stream == stream
    }
}
