//! The meter's view of the real clock, driver and daemon.

use gpool_meter::{ContextId, EventId, Host, Query};
use gpool_wire::page::{Gate, Slot};
use gpool_wire::sys::{self, Nanos};

use crate::abi::{Context, Event, NOT_READY, SUCCESS};
use crate::driver;
use crate::session::Seat;

pub fn this_thread() -> usize {
    // SAFETY: it has no arguments and cannot fail.
    unsafe { libc::pthread_self() as usize }
}

impl Host for Seat {
    fn now(&self) -> Nanos {
        sys::now()
    }

    fn thread(&self) -> usize {
        this_thread()
    }

    fn create_event(&self, context: ContextId) -> Option<EventId> {
        let create = || driver::read(|event| driver::cuEventCreate(event, 0));
        driver::within(Context(context.0), create).map(|event| EventId(event.0))
    }

    fn query(&self, event: EventId, earlier: Option<EventId>) -> Query {
        let mut milliseconds = 0.0;
        // Asking for the time between two events also says whether they have happened.
        let status = driver::relaxed(|| match earlier {
            Some(earlier) => {
                driver::cuEventElapsedTime(&mut milliseconds, Event(earlier.0), Event(event.0))
            }
            None => driver::cuEventQuery(Event(event.0)),
        });
        match status {
            SUCCESS => Query::Happened((f64::from(milliseconds) * 1e6) as i64),
            NOT_READY => Query::Pending,
            _ => Query::Failed,
        }
    }

    fn gate(&self) -> &Gate {
        &self.page.gate
    }

    fn slot(&self) -> &Slot {
        self.slot
    }

    fn ring(&self) {
        Seat::ring(self);
    }
}
