//! Events in a stream that say when its work was done, read without ever waiting for one.

use std::collections::VecDeque;
use std::process;
use std::time::Duration;

use gpool_wire::sys::{self, Nanos};

use crate::driver::{Handle, call};
use crate::{Burner, Error, Progress};

pub struct Marks<'a> {
    burner: &'a Burner,
    stream: Handle,
    /// Oldest first.
    pending: VecDeque<Mark>,
    /// The last event that was reported, and when it happened. It times the next.
    last: (Handle, Nanos),
    spare: Vec<Handle>,
    last_added: Nanos,
    pid: u32,
}

struct Mark {
    event: Handle,
    /// When the mark before it was added.
    began: Nanos,
    done: Duration,
}

impl<'a> Marks<'a> {
    pub fn start(burner: &'a Burner, stream: Handle) -> Result<Self, Error> {
        let (driver, event) = (&burner.driver, burner.event()?);
        call!(driver.cuEventRecord(event, stream))?;
        call!(driver.cuEventSynchronize(event))?;
        let (now, pid) = (sys::now(), process::id());
        let (pending, spare) = Default::default();
        Ok(Self { burner, stream, pending, last: (event, now), spare, last_added: now, pid })
    }

    /// `done` is the length of all that has been launched.
    pub fn add(&mut self, done: Duration) -> Result<(), Error> {
        let driver = &self.burner.driver;
        let event = self.spare.pop().map_or_else(|| self.burner.event(), Ok)?;
        call!(driver.cuEventRecord(event, self.stream))?;
        self.pending.push_back(Mark { event, began: self.last_added, done });
        self.last_added = sys::now();
        Ok(())
    }

    pub fn report_finished(&mut self, mut progress: impl FnMut(Progress)) -> Result<(), Error> {
        while let Some(&Mark { event, began, done }) = self.pending.front()
            && self.burner.driver.has_happened(event)?
        {
            let at = self.last.1 + self.burner.between(self.last.0, event)?.as_nanos() as Nanos;
            let (done, took) = (done.as_nanos() as Nanos, sys::now() - began);
            progress(Progress { at, done, took, pid: self.pid });
            self.spare.push(self.last.0);
            self.last = (event, at);
            self.pending.pop_front();
        }
        Ok(())
    }
}
