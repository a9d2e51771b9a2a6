use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::ids::ContextId;
use crate::words::Words;

const US: u64 = 1_000;
const MS: u64 = 1_000_000;

/// Every operation ever queued. An operation's slot and number are both its index.
#[derive(Clone, Default)]
struct History(Vec<(SeatId, StreamId, Work)>);

impl Ops for History {
    fn behind(&self, seat: SeatId, slot: SlotId) -> Op {
        let (from, stream) = (slot.0 as usize + 1, self.0[slot.0 as usize].1);
        self.op((from..).find(|at| (self.0[*at].0, self.0[*at].1) == (seat, stream)).unwrap())
    }

    fn saved_totals(&self, _: SeatId, _: GpuId) -> Totals {
        Totals::default()
    }
}

impl History {
    fn op(&self, index: usize) -> Op {
        Op { slot: SlotId(index as u32), seq: Seq(index as u64), work: self.0[index].2 }
    }
}

/// An engine on virtual time. Each seat has one context on each GPU, and streams from 100 are on GPU 1.
#[derive(Clone)]
struct Rig {
    config: Config,
    engine: Engine,
    history: History,
    ends: BTreeMap<Seq, u64>,
}

impl Rig {
    fn new() -> Rig {
        let config = Config { gpus: 2, sample: Duration::from_millis(10), ..Config::default() };
        Rig {
            engine: Engine::new(&config, 0),
            config,
            history: History::default(),
            ends: BTreeMap::new(),
        }
    }

    fn queue(&mut self, seat: u32, stream: u64, work: Work) -> Seq {
        let gpu = GpuId((stream / 100) as u32);
        let queue = Queue { gpu, context: ContextId(gpu.0.into()), stream: StreamId(stream) };
        self.history.0.push((SeatId(seat), queue.stream, work));
        let op = self.history.op(self.history.0.len() - 1);
        assert!(self.engine.submit(SeatId(seat), queue, op, &self.history));
        self.run_to(self.engine.now_ns);
        op.seq
    }

    fn burn(&mut self, seat: u32, stream: u64, ns: u64) -> Seq {
        self.queue(seat, stream, Work::Compute { ns, kernels: 1 })
    }

    fn run_to(&mut self, ns: u64) {
        loop {
            let arrived = self.engine.advance(ns, &self.config, &self.history);
            self.ends.extend(self.engine.finished.drain(..).map(|done| (done.seq, done.at_ns)));
            if arrived {
                return;
            }
        }
    }

    fn ends_of<const N: usize>(&mut self, ops: [Seq; N]) -> [u64; N] {
        self.run_to(10_000 * MS);
        ops.map(|op| self.ends[&op])
    }

    fn totals(&self, seat: u32) -> Totals {
        self.engine.totals(SeatId(seat), GpuId(0), &self.history)
    }
}

#[test]
fn a_stream_runs_in_order_and_a_lone_context_pays_for_no_switch() {
    let mut rig = Rig::new();
    let ops = [rig.burn(0, 0, 5 * MS), rig.queue(0, 0, Work::Mark), rig.burn(0, 0, 20 * US)];
    assert_eq!(rig.ends_of(ops), [5 * MS, 5 * MS, 5020 * US]);
    assert_eq!(rig.engine.gpus[0].switch_ns, 0);
}

#[test]
fn a_long_kernel_is_preempted_and_a_short_one_gives_up_the_rest_of_its_turn() {
    let mut rig = Rig::new();
    let ops = [rig.burn(0, 0, 10 * MS), rig.burn(1, 0, 100 * US)];
    assert_eq!(rig.ends_of(ops), [10_200 * US, 2150 * US]);
    assert_eq!(rig.engine.gpus[0].switch_ns, 100 * US);
}

#[test]
fn contexts_get_equal_turns_whatever_their_kernels_and_streams() {
    let mut rig = Rig::new();
    rig.burn(0, 0, 1000 * MS);
    for index in 0..2000 {
        rig.burn(1, index % 4, 20 * US);
    }
    rig.run_to(20 * 2050 * US);
    assert_eq!(rig.totals(0), Totals { run_ns: 20 * MS, kernels: 0 });
    assert_eq!(rig.totals(1), Totals { run_ns: 20 * MS, kernels: 1000 });
}

#[test]
fn the_streams_of_a_context_share_its_time() {
    let mut rig = Rig::new();
    let ops = [rig.burn(0, 0, 10 * MS), rig.burn(0, 1, MS)];
    assert_eq!(rig.ends_of(ops), [11 * MS, 2 * MS]);
}

#[test]
fn transfers_overlap_kernels_and_queue_for_their_own_engine() {
    let mut rig = Rig::new();
    let transfer = |link| Work::Transfer { ns: 3 * MS, link };
    let ops = [
        rig.burn(0, 0, 4 * MS),
        rig.queue(0, 1, transfer(Link::FromHost)),
        rig.queue(1, 0, transfer(Link::FromHost)),
        rig.queue(1, 1, transfer(Link::ToHost)),
    ];
    assert_eq!(rig.ends_of(ops), [4 * MS, 3 * MS, 6 * MS, 3 * MS]);
    assert_eq!(rig.totals(1).run_ns, 0);
}

#[test]
fn a_stream_that_waits_for_another_gpu_leaves_its_own_to_others() {
    let mut rig = Rig::new();
    let remote = rig.burn(0, 100, 7 * MS);
    rig.queue(0, 0, Work::After { stream: StreamId(100), seq: remote });
    let ops = [rig.burn(0, 0, MS), rig.burn(1, 0, 6 * MS)];
    assert_eq!(rig.ends_of(ops), [8050 * US, 6 * MS]);
}

#[test]
fn a_hold_lasts_until_it_is_released() {
    let mut rig = Rig::new();
    rig.queue(0, 0, Work::Hold);
    let kernel = rig.burn(0, 0, MS);
    rig.run_to(50 * MS);
    rig.engine.release(SeatId(0), StreamId(0));
    assert_eq!(rig.ends_of([kernel]), [51 * MS]);
}

#[test]
fn a_spinning_kernel_takes_its_turns_and_ends_only_in_one() {
    let mut rig = Rig::new();
    let spin = rig.queue(0, 0, Work::Spin);
    rig.burn(1, 0, 1000 * MS);
    // Ten turns each, and half of the neighbour's next after the spinner's eleventh.
    rig.run_to(41 * MS + 3050 * US);
    assert_eq!(rig.totals(0), Totals { run_ns: 22 * MS, kernels: 0 });
    rig.engine.release(SeatId(0), StreamId(0));
    assert_eq!(rig.ends_of([spin]), [45_100 * US + 1]);
    assert_eq!(rig.totals(0), Totals { run_ns: 22 * MS + 1, kernels: 1 });
}

#[test]
fn a_prediction_does_not_count_on_a_neighbour_to_go_on_spinning() {
    let mut rig = Rig::new();
    rig.burn(0, 0, MS);
    rig.queue(0, 0, Work::Spin);
    let waited_for = [(StreamId(0), rig.burn(1, 0, MS))];
    let wake_ns = rig.engine.predict(SeatId(1), &waited_for, 10 * MS, &rig.config, &rig.history);
    assert_eq!(wake_ns, MS + PAST_A_SPIN_NS);
}

#[test]
fn an_evicted_seat_keeps_what_it_ran_and_frees_the_gpu() {
    let mut rig = Rig::new();
    rig.burn(0, 0, 1000 * MS);
    let survivor = rig.burn(1, 0, MS);
    rig.run_to(MS);
    rig.engine.evict(SeatId(0));
    assert_eq!(rig.ends_of([survivor]), [2050 * US]);
    assert_eq!(rig.totals(0), Totals { run_ns: MS, kernels: 0 });
}

#[test]
fn a_sample_shows_only_the_last_complete_period() {
    let mut rig = Rig::new();
    rig.burn(0, 0, 14 * MS);
    let sampled = [9, 19, 29, 39].map(|ms| {
        rig.run_to(ms * MS);
        rig.engine.tally(SeatId(0), GpuId(0)).unwrap().sampled_ns / MS
    });
    assert_eq!(sampled, [0, 10, 4, 0]);
}

#[test]
fn the_fullest_engine_fits_in_a_shared_buffer() {
    let config = Config { gpus: crate::MAX_GPUS, ..Config::default() };
    let (mut engine, history) = (Engine::new(&config, 0), History::default());
    let op = Op { slot: SlotId(0), seq: Seq(0), work: Work::Hold };
    let queue = Queue { gpu: GpuId(0), context: ContextId(0), stream: StreamId(0) };
    let accepted =
        (0..).take_while(|seat| engine.submit(SeatId(*seat), queue, op, &history)).count();
    engine.finished =
        vec![Finished { seat: SeatId(0), slot: op.slot, seq: op.seq, at_ns: 0 }; MAX_FINISHED];
    let mut words = Vec::new();
    engine.put(&mut words);
    assert_eq!(accepted, MAX_LANES);
    assert!(words.len() + 2 * engine.gpus.len() <= crate::versioned::CAPACITY);
    assert_eq!(Engine::take(&mut words.into_iter()), engine);
}

/// Seats, streams and work, all on GPU 0.
fn loads(transfers: u32) -> impl Strategy<Value = Vec<(u32, u64, Work)>> {
    let work = (0..10u32, 1..3 * MS).prop_map(move |(kind, ns)| match kind {
        _ if kind < transfers => Work::Transfer { ns, link: Link::FromHost },
        9 => Work::Mark,
        _ => Work::Compute { ns, kernels: 1 },
    });
    prop::collection::vec((0..4u32, 0..3u64, work), 1..40)
}

fn loaded(load: &[(u32, u64, Work)]) -> Rig {
    let mut rig = Rig::new();
    for &(seat, stream, work) in load {
        rig.queue(seat, stream, work);
    }
    rig
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn work_is_conserved_and_the_gpu_never_idles(load in loads(0)) {
        let mut rig = loaded(&load);
        rig.run_to(1000 * MS);
        let asked = |seat| -> u64 {
            load.iter().filter(|op| op.0 == seat).filter_map(|op| op.2.steady_ns()).sum()
        };
        for seat in 0..4 {
            prop_assert_eq!(rig.totals(seat).run_ns, asked(seat));
        }
        let busy_ns = (0..4).map(asked).sum::<u64>() + rig.engine.gpus[0].switch_ns;
        prop_assert_eq!(rig.ends.values().max(), Some(&busy_ns));
    }

    #[test]
    fn looking_changes_nothing_but_rounding(load in loads(2), step_ns in 10 * US..3 * MS) {
        let (mut lazy, mut watched) = (loaded(&load), loaded(&load));
        lazy.run_to(150 * MS);
        (0..150 * MS / step_ns).for_each(|step| watched.run_to(step * step_ns));
        watched.run_to(150 * MS);
        prop_assert_eq!(lazy.ends.len(), load.len());
        for (op, end_ns) in &lazy.ends {
            prop_assert!(watched.ends[op].abs_diff(*end_ns) < US);
        }
    }

    #[test]
    fn a_prediction_comes_true(load in loads(2)) {
        let mut rig = loaded(&load);
        let (op, (seat, stream, _)) = (Seq(load.len() as u64 - 1), load[load.len() - 1]);
        let any_of = [(StreamId(stream), op)];
        let predicted = rig.engine.clone().predict(SeatId(seat), &any_of, 1000 * MS, &rig.config, &rig.history);
        prop_assert!(rig.ends_of([op])[0].abs_diff(predicted) < US);
    }
}
