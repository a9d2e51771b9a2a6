//! One process's use of a node: its queues and its memory. Nothing here blocks.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::RawFd;
use std::sync::{Arc, OnceLock};

use crate::ids::{BlockId, ContextId, GpuId, Seq, SlotId, StreamId};
use crate::layout::SLOTS;
use crate::ledger::{Ledger, OutOfMemory, Residence};
use crate::seat::Seat;
use crate::{Birth, Config, CountedCall, Error, Node, Queue, Work};

/// A queued operation. It learns of its end when its client is next polled.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub queue: Queue,
    seq: Seq,
    finished_at_ns: Arc<OnceLock<u64>>,
}

impl Ticket {
    pub fn finished_at_ns(&self) -> Option<u64> {
        self.finished_at_ns.get().copied()
    }

    pub fn is_done(&self) -> bool {
        self.finished_at_ns().is_some()
    }

    /// Work that makes another stream wait for this operation.
    pub fn as_dependency(&self) -> Work {
        Work::After { stream: self.queue.stream, seq: self.seq }
    }
}

/// A process's attachment to a node. Dropping it drops its work and frees its memory.
pub struct Client {
    seat: Seat,
    birth: Birth,
    /// Unfinished operations, oldest first. No queue here is empty.
    pending: BTreeMap<StreamId, VecDeque<(SlotId, Ticket)>>,
    /// Slots are reused before new ones are touched, which keeps the file sparse.
    free_slots: Vec<SlotId>,
    touched_slots: u32,
}

impl Client {
    pub fn attach(node: &Node) -> Result<Client, Error> {
        let seat = Seat::take(node)?;
        seat.occupy();
        Ok(Client {
            seat,
            birth: Birth::own(),
            pending: BTreeMap::new(),
            free_slots: Vec::new(),
            touched_slots: 0,
        })
    }

    pub fn config(&self) -> &Config {
        self.seat.node.config()
    }

    /// The descriptor that proves this process alive. A forked child must close its copy.
    pub fn descriptor(&self) -> RawFd {
        self.seat.descriptor()
    }

    /// Queues work, or returns `None` if the context's queue is full.
    pub fn submit(&mut self, queue: Queue, work: Work) -> Option<Ticket> {
        let depth: usize = self.queues(queue.context).map(VecDeque::len).sum();
        if depth >= self.config().queue_depth as usize {
            return None;
        }
        let slot = self.take_slot()?;
        let (layout, id) = (self.seat.node.layout(), self.seat.id);
        let previous =
            self.pending.get(&queue.stream).and_then(VecDeque::back).map(|(slot, _)| *slot);
        let op = layout.store(id, slot, previous, work);
        if !self.seat.change_engine(|engine| engine.submit(id, queue, op, layout)) {
            self.free_slots.push(slot);
            return None;
        }
        let ticket = Ticket { queue, seq: op.seq, finished_at_ns: Arc::default() };
        self.pending.entry(queue.stream).or_default().push_back((slot, ticket.clone()));
        self.collect();
        Some(ticket)
    }

    /// Ends the [`Work::Hold`] or [`Work::Spin`] that a stream has reached.
    pub fn release(&mut self, stream: StreamId) {
        self.seat.change_engine(|engine| engine.release(self.seat.id, stream));
        self.collect();
    }

    /// Brings every ticket up to date.
    pub fn poll(&mut self) {
        if !self.pending.is_empty() {
            self.seat.poll();
            self.collect();
        }
    }

    /// When the first of these operations will end if nobody queues more, or else `limit_ns`.
    pub fn predict(&self, tickets: &[Ticket], limit_ns: u64) -> u64 {
        let any_of: Vec<_> =
            tickets.iter().map(|ticket| (ticket.queue.stream, ticket.seq)).collect();
        let node = &self.seat.node;
        node.load_engine().0.predict(self.seat.id, &any_of, limit_ns, node.config(), node.layout())
    }

    /// The newest unfinished operation of a stream.
    pub fn last(&self, stream: StreamId) -> Option<Ticket> {
        self.pending.get(&stream)?.back().map(|(_, ticket)| ticket.clone())
    }

    /// The oldest unfinished operation of each of a context's streams.
    pub fn firsts(&self, context: ContextId) -> Vec<Ticket> {
        self.queues(context).map(|ops| ops[0].1.clone()).collect()
    }

    /// The newest unfinished operation of each of a context's streams.
    pub fn lasts(&self, context: ContextId) -> Vec<Ticket> {
        self.queues(context).map(|ops| ops[ops.len() - 1].1.clone()).collect()
    }

    fn queues(&self, context: ContextId) -> impl Iterator<Item = &VecDeque<(SlotId, Ticket)>> {
        self.pending.values().filter(move |ops| ops[0].1.queue.context == context)
    }

    fn take_slot(&mut self) -> Option<SlotId> {
        if self.free_slots.is_empty() && (self.touched_slots as usize) < SLOTS {
            self.free_slots.push(SlotId(self.touched_slots));
            self.touched_slots += 1;
        }
        self.free_slots.pop()
    }

    fn collect(&mut self) {
        let (layout, id) = (self.seat.node.layout(), self.seat.id);
        self.pending.retain(|_, ops| {
            while let Some((slot, ticket)) = ops.front()
                && let Some(at_ns) = layout.finished_at(id, *slot)
            {
                ticket.finished_at_ns.get_or_init(|| at_ns);
                self.free_slots.push(*slot);
                ops.pop_front();
            }
            !ops.is_empty()
        });
    }

    /// Counts a new context and allocates its hidden memory.
    pub fn open_context(&mut self, gpu: GpuId) -> Result<(), OutOfMemory> {
        let (id, config) = (self.seat.id, self.config());
        self.book(gpu, |ledger| {
            ledger.account(id, gpu).contexts += 1;
            ledger.allocate(id, gpu, Residence::Fixed, config.context_bytes, config)
        })
    }

    pub fn close_context(&mut self, gpu: GpuId) {
        self.note(gpu, |ledger| {
            ledger.account(self.seat.id, gpu).contexts -= 1;
            ledger.free(self.seat.id, gpu, Residence::Fixed, self.config().context_bytes);
        });
    }

    pub fn allocate(
        &mut self,
        gpu: GpuId,
        residence: Residence,
        bytes: u64,
    ) -> Result<(), OutOfMemory> {
        self.book(gpu, |ledger| ledger.allocate(self.seat.id, gpu, residence, bytes, self.config()))
    }

    pub fn free(&mut self, gpu: GpuId, residence: Residence, bytes: u64) {
        self.note(gpu, |ledger| ledger.free(self.seat.id, gpu, residence, bytes));
    }

    /// Lets other processes hold fixed memory that this one allocated. Free it with [`Client::let_go`].
    pub fn share(&mut self, gpu: GpuId, bytes: u64) -> Result<BlockId, OutOfMemory> {
        self.book(gpu, |ledger| ledger.share(self.seat.id, gpu, bytes))
    }

    /// Keeps a block alive. It is charged once, to its oldest holder.
    pub fn hold(&mut self, gpu: GpuId, block: BlockId, bytes: u64) -> Result<(), OutOfMemory> {
        self.book(gpu, |ledger| ledger.hold(self.seat.id, gpu, block, bytes, self.config()))
    }

    pub fn let_go(&mut self, gpu: GpuId, block: BlockId) {
        self.note(gpu, |ledger| ledger.release(self.seat.id, block));
    }

    pub fn is_held(&self, block: BlockId) -> bool {
        self.swept_ledger().is_held(block)
    }

    pub fn free_bytes(&self, gpu: GpuId) -> u64 {
        self.config().usable_bytes(gpu) - self.swept_ledger().used_bytes(gpu, self.config())
    }

    /// Counts a misuse of the driver in the record.
    pub fn fault(&mut self, gpu: GpuId) {
        self.note(gpu, |ledger| ledger.account(self.seat.id, gpu).faults += 1);
    }

    pub fn count(&self, call: CountedCall) {
        self.seat.node.layout().calls(self.seat.id).count(call);
    }

    fn swept_ledger(&self) -> Ledger {
        self.seat.sweep();
        self.seat.node.layout().ledger.load().0
    }

    fn note(&self, gpu: GpuId, change: impl Fn(&mut Ledger)) {
        // This fails only if the process has no account and none fits, and then nothing is owed.
        self.book(gpu, |ledger| {
            change(ledger);
            Ok(())
        })
        .ok();
    }

    fn book<R>(
        &self,
        gpu: GpuId,
        change: impl Fn(&mut Ledger) -> Result<R, OutOfMemory>,
    ) -> Result<R, OutOfMemory> {
        let Seat { node, id, .. } = &self.seat;
        let (pid, totals) =
            (std::process::id(), node.load_engine().0.totals(*id, gpu, node.layout()));
        let attempt = || {
            self.seat.change_ledger(|ledger| {
                ledger.open(*id, gpu, pid, totals)?;
                ledger.account(*id, gpu).birth = self.birth;
                change(ledger)
            })
        };
        // A dead process may be holding what is needed.
        attempt().or_else(|OutOfMemory| {
            self.seat.sweep();
            attempt()
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.seat.refresh();
        self.seat.clear(self.seat.id);
    }
}
