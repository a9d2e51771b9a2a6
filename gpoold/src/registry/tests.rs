//! Admission and permissions, with callers who need not exist as users.

use std::process::{Child, Command};

use gpool_api::quantity::Size;

use super::*;

const GIB: u64 = 1 << 30;
const ADMIN: u32 = 0;

struct Node {
    registry: Registry,
    processes: Vec<Child>,
    _state: tempfile::TempDir,
}

impl Node {
    /// Each GPU has 16 GiB to use.
    fn new(gpus: u32) -> Self {
        let card = |index| Card {
            index,
            uuid: format!("GPU-{index}"),
            name: String::new(),
            memory_total: 16 * GIB + (256 << 20),
            memory_reserved: 0,
        };
        let cards: Vec<_> = (0..gpus).map(card).collect();
        let state = tempfile::tempdir().unwrap();
        let engine = Engine::new(cards.len(), std::sync::mpsc::sync_channel(1).0).unwrap();
        let store = Store::open(state.path()).unwrap();
        let registry = Registry::new(Config::default(), &cards, store, engine).unwrap();
        Self { registry, processes: Vec::new(), _state: state }
    }

    fn caller(&mut self, uid: u32) -> Caller {
        self.processes.push(Command::new("sleep").arg("600").spawn().unwrap());
        let process = Process::find(self.processes.last().unwrap().id()).unwrap();
        Caller { process, uid, user: format!("user{uid}"), is_admin: uid == ADMIN }
    }

    /// Gives the UUID of the job's GPU. An empty term is left out.
    fn run(
        &mut self,
        uid: u32,
        name: &str,
        [share, cap, memory]: [&str; 3],
    ) -> Result<String, Refusal> {
        let terms = Terms {
            share: share.parse().ok(),
            cap: cap.parse().ok(),
            memory: memory.parse().ok(),
            ..Terms::default()
        };
        let request =
            Request { name: Some(name.into()), command: String::new(), gpus: vec![], terms };
        let caller = self.caller(uid);
        Ok(self.registry.start(&caller, request)?.places.remove(0).gpu_uuid)
    }

    fn change(&mut self, uid: u32, job: &str, change: Change) -> Result<(), Refusal> {
        let caller = self.caller(uid);
        self.registry.change(&caller, job, change)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        for process in &mut self.processes {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}

fn share(text: &str) -> Change {
    Change::Share(text.parse().unwrap())
}

fn memory(text: &str) -> Change {
    Change::Memory(text.parse::<Size>().ok())
}

macro_rules! assert_refused {
    ($result:expr, $refusal:ident) => {
        let result = $result;
        assert!(matches!(result, Err(Refusal::$refusal { .. })), "{result:?}");
    };
}

#[test]
fn an_ordinary_user_reserves_half_of_a_gpu_over_all_their_jobs() {
    let mut node = Node::new(1);
    node.run(1, "a", ["30%", "", "6G"]).unwrap();
    assert_refused!(node.run(1, "b", ["21%", "", ""]), OverQuota);
    assert_refused!(node.run(1, "b", ["", "", "3G"]), OverQuota);
    node.run(1, "b", ["20%", "", "2G"]).unwrap();
    node.run(2, "c", ["50%", "", "50%"]).unwrap();
}

#[test]
fn nobody_is_admitted_to_more_than_is_free() {
    let mut node = Node::new(1);
    node.run(ADMIN, "a", ["80%", "", "15G"]).unwrap();
    assert_refused!(node.run(ADMIN, "b", ["21%", "", ""]), TimeTaken);
    assert_refused!(node.run(ADMIN, "b", ["", "", "1025M"]), MemoryTaken);
    assert_refused!(node.run(ADMIN, "b", ["", "", "100M"]), TooSmallForContext);
    assert_refused!(node.run(ADMIN, "a", ["", "", ""]), NameTaken);
    assert_eq!(node.registry.jobs.len(), 1);
    node.run(ADMIN, "b", ["20%", "", "1G"]).unwrap();
    assert_refused!(node.change(ADMIN, "b", memory("2G")), MemoryTaken);
}

#[test]
fn unmanaged_memory_is_not_handed_out() {
    let mut node = Node::new(1);
    let stranger = node.caller(7).process.pid;
    let processes = [(stranger, Some(10 * GIB))].into();
    node.registry.observe(vec![Sample { processes, ..Sample::default() }]);
    assert_refused!(node.run(ADMIN, "a", ["", "", "7G"]), MemoryTaken);
    node.run(ADMIN, "a", ["", "", "6G"]).unwrap();
}

#[test]
fn jobs_spread_over_the_gpus_that_have_room() {
    let mut node = Node::new(2);
    assert_eq!(node.run(ADMIN, "a", ["90%", "", ""]).unwrap(), "GPU-0");
    assert_eq!(node.run(ADMIN, "b", ["", "", ""]).unwrap(), "GPU-1");
    assert_eq!(node.run(ADMIN, "c", ["20%", "", ""]).unwrap(), "GPU-1");
    assert_eq!(node.run(ADMIN, "d", ["20%", "", ""]).unwrap(), "GPU-1");
}

#[test]
fn an_owner_may_lower_and_put_back_but_not_raise() {
    let mut node = Node::new(1);
    node.run(1, "a", ["30%", "60%", "4G"]).unwrap();
    let cap = |text: &str| Change::Cap(text.parse().ok());
    for change in [share("10%"), share("30%"), cap("5%"), cap("60%"), memory("1G"), memory("25%")] {
        node.change(1, "a", change).unwrap();
        assert_refused!(node.change(2, "a", change), NotYours);
    }
    for change in [share("31%"), cap("61%"), cap("none"), memory("5G"), memory("none")] {
        assert_refused!(node.change(1, "a", change), AboveGrant);
    }
}

#[test]
fn what_an_owner_gave_up_cannot_be_used_twice() {
    let mut node = Node::new(1);
    node.run(1, "a", ["50%", "", ""]).unwrap();
    node.change(1, "a", share("10%")).unwrap();
    node.run(1, "b", ["40%", "", ""]).unwrap();
    assert_refused!(node.change(1, "a", share("50%")), OverQuota);
}

#[test]
fn an_owner_cannot_undo_an_administrators_change() {
    let mut node = Node::new(1);
    node.run(1, "a", ["30%", "", ""]).unwrap();
    node.change(ADMIN, "a", share("10%")).unwrap();
    assert_refused!(node.change(1, "a", share("30%")), AboveGrant);

    node.change(1, "a", Change::Paused(true)).unwrap();
    node.change(1, "a", Change::Paused(false)).unwrap();
    node.change(ADMIN, "a", Change::Paused(true)).unwrap();
    node.change(1, "a", Change::Paused(true)).unwrap();
    assert_refused!(node.change(1, "a", Change::Paused(false)), PausedByAdmin);
    node.change(ADMIN, "a", Change::Paused(false)).unwrap();
}

#[test]
fn a_job_that_has_just_ended_keeps_no_other_from_starting() {
    let mut node = Node::new(1);
    node.run(ADMIN, "a", ["100%", "", ""]).unwrap();
    node.registry.fresh_until = Instant::now() + std::time::Duration::from_secs(600);
    let mut ended = node.processes.pop().unwrap();
    ended.kill().unwrap();
    ended.wait().unwrap();
    node.run(ADMIN, "a", ["100%", "", ""]).unwrap();
}

#[test]
fn an_owner_may_lower_a_priority_and_put_it_back_but_not_raise_it() {
    let mut node = Node::new(1);
    node.run(1, "a", ["30%", "", ""]).unwrap();
    assert_refused!(node.change(1, "a", Change::Priority(Priority::Interactive)), AboveGrant);
    assert_refused!(node.change(2, "a", Change::Priority(Priority::Background)), NotYours);
    node.change(1, "a", Change::Priority(Priority::Background)).unwrap();
    node.change(1, "a", Change::Priority(Priority::Normal)).unwrap();
    node.change(ADMIN, "a", Change::Priority(Priority::Background)).unwrap();
    assert_refused!(node.change(1, "a", Change::Priority(Priority::Normal)), AboveGrant);
}
