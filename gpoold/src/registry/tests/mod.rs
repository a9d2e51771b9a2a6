//! The registry, with callers who need not exist as users.

use std::path::Path;
use std::process::{Child, Command};

use gpool_api::priority::Priority;
use gpool_api::quantity::Size;
use gpool_api::v1;
use gpool_config::Choice;

use super::*;
use crate::nvml::{Card, Sample, Seen};
use crate::process::Process;
use crate::users::Caller;

const GIB: u64 = 1 << 30;
const ADMIN: u32 = 0;

struct Node {
    registry: Registry,
    processes: Vec<Child>,
    state: tempfile::TempDir,
}

impl Node {
    /// Each GPU has 16 GiB to use.
    fn new(gpus: u32) -> Self {
        Self::with(gpus, "")
    }

    fn with(gpus: u32, config: &str) -> Self {
        let state = tempfile::tempdir().unwrap();
        std::fs::write(state.path().join("config"), config).unwrap();
        Self { registry: open(state.path(), "store", gpus), processes: Vec::new(), state }
    }

    fn restart(&mut self) {
        let (folder, gpus) = (self.state.path(), self.registry.gpus.len() as u32);
        self.registry.save_tallies();
        self.registry = open(folder, "meanwhile", gpus);
        self.registry = open(folder, "store", gpus);
    }

    fn caller(&mut self, uid: u32) -> Caller {
        self.processes.push(Command::new("sleep").arg("600").spawn().unwrap());
        let process = Process::find(self.processes.last().unwrap().id()).unwrap();
        let group = self.registry.roster().group(uid);
        Caller { process, uid, user: format!("user{uid}"), group, is_admin: uid == ADMIN }
    }

    /// Gives the UUID of the job's GPU.
    fn run(&mut self, uid: u32, name: &str, terms: [&str; 3]) -> Result<String, Refusal> {
        Ok(self.ask(uid, request(name, terms))?.places.remove(0).gpu_uuid)
    }

    fn ask(&mut self, uid: u32, request: Request) -> Result<v1::CreateJobResponse, Refusal> {
        let caller = self.caller(uid);
        self.registry.start(&caller, &request)
    }

    /// Ends the process of a job or of a request that waits.
    fn end(&mut self, name: &str) {
        let job = self.registry.live_or_waiting().find(|job| job.id == name).unwrap();
        let pid = job.processes.first().unwrap().pid;
        let mut ended = self.processes.extract_if(.., |it| it.id() == pid).next().unwrap();
        ended.kill().unwrap();
        ended.wait().unwrap();
        self.registry.refresh();
    }

    /// In percent, on the first GPU, in the order of the jobs' names.
    fn shares(&self) -> Vec<f64> {
        let jobs = self.registry.status(None).unwrap().gpus.remove(0).jobs;
        jobs.iter().map(|job| (job.share * 1000.0).round() / 10.0).collect()
    }

    fn change(&mut self, uid: u32, job: &str, change: Change) -> Result<(), Refusal> {
        let caller = self.caller(uid);
        self.registry.change(&caller, job, change)
    }
}

fn open(folder: &Path, store: &str, gpus: u32) -> Registry {
    let config = Config::load(Some(&folder.join("config"))).unwrap();
    let engine = Engine::new(std::sync::mpsc::sync_channel(1).0).unwrap();
    let store = Store::open(&folder.join(store)).unwrap();
    let mut registry = Registry::new(config, store, engine, Vec::new(), Some(folder.into()));
    registry.observe(Reading { gpus: (0..gpus).map(seen).collect(), trouble: vec![] });
    registry
}

/// An empty term is left out.
fn request(name: &str, [share, cap, memory]: [&str; 3]) -> Request {
    let choice = Choice {
        share: share.parse().ok(),
        cap: cap.parse().ok().map(Some),
        memory: memory.parse().ok().map(Some),
        ..Choice::default()
    };
    Request { name: Some(name.into()), choice, ..Request::default() }
}

impl Drop for Node {
    fn drop(&mut self) {
        for process in &mut self.processes {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}

fn seen(index: u32) -> Seen {
    let card = Card {
        index,
        uuid: format!("GPU-{index}"),
        memory_total: 16 * GIB + (256 << 20),
        ..Card::default()
    };
    Seen { card, sample: Sample::default(), faults: vec![], released: false }
}

fn share(text: &str) -> Change {
    Change::Share(text.parse().unwrap(), None)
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

mod admission;
mod expiry;
mod groups;
mod queue;
