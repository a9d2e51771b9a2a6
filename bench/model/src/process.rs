//! One process: its launching thread, and the shim around its calls.

use std::cell::{Cell, RefCell};

use gpool_meter::{
    ContextId, Counter, EventId, Host, Kind, Meter, Query, Recording, Step, StreamId, Table,
};
use gpool_scheduler::ClientId;
use gpool_trace::{Call, Op};
use gpool_wire::page::{Gate, Page, Slot};
use gpool_wire::sys::Nanos;

use crate::Load;
use crate::gpu::{Context, Work};

// The host's time for each call: the driver's as recorded programs found them, and the shim's as measured.
pub const LAUNCH: Nanos = 4000;
const RECORD: Nanos = 2400;
const QUERY: Nanos = 700;
const RING: Nanos = 4000;
const COUNT: Nanos = 20;
const ADMIT: Nanos = 200;

const STREAM: StreamId = StreamId { context: ContextId(1), handle: 1, thread: 0 };

/// What the launching thread does when it next runs.
enum Next {
    Call,
    /// The launch has returned.
    Record(Recording),
    /// The work that it waits for has ended.
    Return,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sleep {
    /// It is using the processor, or sleeping of its own accord.
    Until(Nanos),
    /// The daemon can wake it sooner.
    OnGate(Nanos),
    UntilIdle,
    UntilRoom,
}

pub struct Process {
    pub id: ClientId,
    pub sleep: Sleep,
    /// When the shim's own thread next looks.
    pub looks_at: Nanos,
    /// How long each pass took, without its gap.
    pub passes: Vec<Nanos>,
    load: Load,
    shim: Option<Shim>,
    next: Next,
    place: usize,
    has_met: bool,
    began_at: Nanos,
}

struct Shim {
    meter: Meter,
    table: &'static Table,
    counter: &'static Counter,
}

/// What the meter sees in one step of a thread.
pub struct World<'a> {
    pub now: Nanos,
    pub page: &'a Page,
    pub slot: usize,
    pub context: RefCell<&'a mut Context>,
    /// The host's time that the step has taken, and whether it rang the daemon.
    pub cost: Cell<Nanos>,
    pub rang: Cell<bool>,
}

impl World<'_> {
    fn spend(&self, time: Nanos) {
        self.cost.set(self.cost.get() + time);
    }

    fn submit(&self, work: Work, cost: Nanos) {
        self.context.borrow_mut().submit(self.now, work);
        self.spend(cost);
    }
}

impl Host for World<'_> {
    fn now(&self) -> Nanos {
        self.now
    }

    fn thread(&self) -> usize {
        1
    }

    fn create_event(&self, _: ContextId) -> Option<EventId> {
        let events = &mut self.context.borrow_mut().events;
        events.push(None);
        Some(EventId(events.len() - 1))
    }

    fn query(&self, event: EventId, earlier: Option<EventId>) -> Query {
        self.spend(QUERY);
        let time = |event: EventId| self.context.borrow().events[event.0];
        let after = |at: Nanos| at as i64 - earlier.and_then(time).unwrap_or(at) as i64;
        time(event).map_or(Query::Pending, |at| Query::Happened(after(at)))
    }

    fn gate(&self) -> &Gate {
        &self.page.gate
    }

    fn slot(&self) -> &Slot {
        &self.page.slots[self.slot]
    }

    fn ring(&self) {
        self.spend(RING);
        self.rang.set(true);
    }
}

impl Shim {
    fn record(&mut self, recording: Recording, world: &World<'_>) {
        world.submit(Work::Event(recording.event.0), RECORD);
        self.meter.recorded(recording, world.now, true, world);
    }
}

impl Process {
    pub fn new(id: ClientId, load: Load, starts_at: Nanos, is_managed: bool) -> Self {
        let shim = is_managed.then(|| {
            let table = Box::leak(Box::default());
            let mut meter = Meter::new(table);
            Shim { counter: meter.counter(STREAM).expect("a stream can be added"), meter, table }
        });
        let looks_at = if is_managed { starts_at } else { Nanos::MAX };
        let (sleep, passes, next) = (Sleep::Until(starts_at), Vec::new(), Next::Call);
        Self {
            id,
            sleep,
            looks_at,
            passes,
            load,
            shim,
            next,
            place: 0,
            has_met: false,
            began_at: starts_at,
        }
    }

    pub fn look(&mut self, world: &World<'_>) {
        if let Some(shim) = &mut self.shim {
            shim.meter.look(world);
            self.looks_at = world.now + shim.meter.period(world);
        }
    }

    /// Runs the launching thread until it next takes time.
    pub fn step(&mut self, world: &World<'_>, random: &mut fastrand::Rng) {
        let sleep = match std::mem::replace(&mut self.next, Next::Call) {
            Next::Call if world.context.borrow().is_full() => Some(Sleep::UntilRoom),
            Next::Call => self.call(world, random),
            Next::Record(recording) => {
                self.shim.iter_mut().zip([recording]).for_each(|(shim, it)| shim.record(it, world));
                self.advance(world, random)
            }
            Next::Return => {
                self.shim.iter_mut().for_each(|shim| shim.meter.end_synchronising(world));
                self.advance(world, random)
            }
        };
        self.sleep = sleep.unwrap_or(Sleep::Until(world.now + world.cost.get()));
    }

    fn is_meeting(&self) -> bool {
        self.load.meets && !self.has_met && self.load.calls[self.place].op == Op::Sync
    }

    fn call(&mut self, world: &World<'_>, random: &mut fastrand::Rng) -> Option<Sleep> {
        let Call { op, function, blocks, gpu, .. } = self.load.calls[self.place];
        let (kind, work) = match op {
            _ if self.is_meeting() => (Kind::kernel(8, [1; 3]), Work::Spin),
            Op::Sync => return self.synchronise(world),
            _ => (
                Kind::kernel(16 * (function as usize + 1), [blocks, 1, 1]),
                Work::Kernel(gpu.max(1)),
            ),
        };
        let mut recording = None;
        if let Some(shim) = &mut self.shim {
            world.spend(COUNT);
            if !(world.gate().is_open() && shim.counter.try_add(shim.table, kind)) {
                world.spend(ADMIT);
                match shim.meter.admit(STREAM, kind, false, world) {
                    Step::Wait(until) => return Some(Sleep::OnGate(until)),
                    Step::Record(recording) => {
                        shim.record(recording, world);
                        return None;
                    }
                    Step::Launch(then) => recording = then,
                }
            }
        }
        world.submit(work, LAUNCH);
        match recording {
            Some(recording) => self.next = Next::Record(recording),
            None => return self.advance(world, random),
        }
        None
    }

    fn synchronise(&mut self, world: &World<'_>) -> Option<Sleep> {
        if let Some(shim) = &mut self.shim {
            while let Some(recording) = shim.meter.before_waiting(Some(STREAM), world) {
                shim.record(recording, world);
            }
            shim.meter.begin_synchronising(world);
        }
        self.next = Next::Return;
        (!world.context.borrow().queue.is_empty()).then_some(Sleep::UntilIdle)
    }

    /// Goes on to the next call, and spends the host's time before it.
    fn advance(&mut self, world: &World<'_>, random: &mut fastrand::Rng) -> Option<Sleep> {
        self.has_met = self.is_meeting();
        if self.has_met {
            return None;
        }
        self.place = (self.place + 1) % self.load.calls.len();
        if self.place == 0 {
            self.passes.push(world.now - self.began_at);
            world.spend(self.load.gap / 2 + random.u64(..=self.load.gap));
            self.began_at = world.now + world.cost.get();
        }
        let call = self.load.calls[self.place];
        world.spend(call.host.saturating_sub(if call.op == Op::Sync { 0 } else { LAUNCH }));
        None
    }
}
