//! A node shared by real processes, which are killed and stopped at arbitrary points.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use simgpu::{
    Client, Config, ContextId, Error, GpuId, NODE_ENV, Node, ProcessRecord, Queue, Residence,
    StreamId, Work,
};
use tempfile::TempDir;

const GPU: GpuId = GpuId(0);
const QUEUE: Queue = Queue { gpu: GPU, context: ContextId(0), stream: StreamId(0) };

fn node(config: &Config) -> (TempDir, Node) {
    let folder = TempDir::new().unwrap();
    let node = Node::create(&folder.path().join("node"), config).unwrap();
    (folder, node)
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never became true that {what}");
        std::thread::sleep(Duration::from_micros(300));
    }
}

fn record_of(node: &Node, pid: u32) -> Option<ProcessRecord> {
    node.record().gpus.remove(0).processes.into_iter().rfind(|process| process.pid == pid)
}

fn run(client: &mut Client, ns: u64) {
    let ticket = client.submit(QUEUE, Work::Compute { ns, kernels: 1 }).unwrap();
    eventually("a kernel ended", || {
        client.poll();
        ticket.is_done()
    });
}

/// A process that does almost nothing but change shared state, so that a signal finds it doing so.
struct Churner(Child);

impl Churner {
    fn start(folder: &Path, node: &Node) -> Churner {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "churn"]).env(NODE_ENV, folder.join("node"));
        let churner = Churner(command.stdout(Stdio::null()).spawn().unwrap());
        eventually("the child ran", || {
            record_of(node, churner.0.id()).is_some_and(|it| it.kernels > 0)
        });
        churner
    }

    fn signal(&self, signal: libc::c_int) {
        // SAFETY: the call touches no memory, and the pid is that of a child which has not been reaped.
        assert_eq!(unsafe { libc::kill(self.0.id() as libc::pid_t, signal) }, 0);
    }
}

impl Drop for Churner {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
#[ignore = "the body of the other tests' child processes"]
fn churn() {
    let Ok(node) = Node::from_env() else { return };
    let (mut client, parent) =
        (Client::attach(&node).unwrap(), std::os::unix::process::parent_id());
    client.open_context(GPU).unwrap();
    while std::os::unix::process::parent_id() == parent {
        client.allocate(GPU, Residence::Fixed, 1 << 20).unwrap();
        let block = client.share(GPU, 1 << 20).unwrap();
        client.submit(QUEUE, Work::Compute { ns: 5_000, kernels: 1 });
        client.poll();
        client.let_go(GPU, block);
    }
}

#[test]
fn killed_clients_leave_nothing_behind_and_cost_a_survivor_nothing() {
    let (folder, node) = node(&Config::default());
    let mut survivor = Client::attach(&node).unwrap();
    survivor.open_context(GPU).unwrap();
    for round in 1..=25 {
        let churners = [(); 2].map(|()| Churner::start(folder.path(), &node));
        let ticket = survivor.submit(QUEUE, Work::Compute { ns: 100_000, kernels: 1 }).unwrap();
        drop(churners);
        run(&mut survivor, 100_000);
        assert!(ticket.is_done());

        let gpu = node.record().gpus.remove(0);
        assert_eq!(gpu.memory_used_bytes, node.config().context_bytes);
        assert_eq!(gpu.processes.iter().filter(|process| process.exited).count() as u64, 2 * round);
        for process in &gpu.processes {
            let each_ns = if process.exited { 5_000 } else { 100_000 };
            assert_eq!(process.run_ns / each_ns, process.kernels, "{process:?}");
        }
        assert_eq!(record_of(&node, std::process::id()).unwrap().run_ns, round * 200_000);
    }
}

#[test]
fn a_stopped_client_keeps_its_memory_and_stops_nobody_else() {
    let (folder, node) = node(&Config::default());
    let churner = Churner::start(folder.path(), &node);
    let mut client = Client::attach(&node).unwrap();
    for _ in 0..50 {
        churner.signal(libc::SIGSTOP);
        client.allocate(GPU, Residence::Fixed, 1).unwrap();
        run(&mut client, 100_000);
        let stopped = record_of(&node, churner.0.id()).unwrap();
        assert!(!stopped.exited && stopped.memory_bytes >= node.config().context_bytes);
        churner.signal(libc::SIGCONT);
        eventually("it went on", || {
            record_of(&node, churner.0.id()).unwrap().kernels > stopped.kernels
        });
    }
}

#[test]
fn hundreds_of_clients_fit() {
    let (_folder, node) = node(&Config { context_bytes: 1 << 20, ..Config::default() });
    let mut clients: Vec<_> = (0..300).map(|_| Client::attach(&node).unwrap()).collect();
    for client in &mut clients {
        client.open_context(GPU).unwrap();
        client.submit(QUEUE, Work::Compute { ns: 1_000, kernels: 1 }).unwrap();
    }
    let kernels =
        || node.record().gpus[0].processes.iter().map(|process| process.kernels).sum::<u64>();
    eventually("all have run", || kernels() == 300);
    drop(clients);
    assert_eq!((kernels(), node.record().gpus[0].memory_used_bytes), (300, 0));
}

#[test]
fn a_full_queue_refuses_work_until_some_ends() {
    let (_folder, node) = node(&Config { queue_depth: 3, ..Config::default() });
    let mut client = Client::attach(&node).unwrap();
    let accepted =
        [Work::Hold, Work::Mark, Work::Mark, Work::Mark].map(|work| client.submit(QUEUE, work));
    assert_eq!(accepted.map(|ticket| ticket.is_some()), [true, true, true, false]);
    client.release(QUEUE.stream);
    assert!(client.submit(QUEUE, Work::Mark).is_some_and(|ticket| ticket.is_done()));
}

#[test]
fn a_requested_error_reaches_every_variant_as_often_as_was_asked() {
    let (_folder, node) = node(&Config::default());
    node.fail("cuMemAlloc", 2, 2).unwrap();
    let calls = ["cuMemAllocPitch_v2", "cuMemAlloc_v2", "cuMemAlloc", "cuMemAlloc_v2"];
    assert_eq!(calls.map(|call| node.take_failure(call)), [None, Some(2), Some(2), None]);
}

#[test]
fn bad_settings_and_foreign_files_are_refused() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("node");
    for config in [
        Config { gpus: 0, ..Config::default() },
        Config { gpus: 17, ..Config::default() },
        Config { memory_bytes: 1 << 20, ..Config::default() },
        Config { turn: Duration::ZERO, ..Config::default() },
    ] {
        assert!(matches!(Node::create(&path, &config), Err(Error::Config(_))), "{config:?}");
    }
    assert!(matches!(Node::open(&path), Err(Error::File { .. })));
    std::fs::write(&path, "notes").unwrap();
    assert!(matches!(Node::open(&path), Err(Error::Foreign(_))));
}
