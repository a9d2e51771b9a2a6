use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::engine::Engine;
use crate::ids::SeatId;
use crate::layout::{Layout, MAGIC, Mapping};
use crate::seat::Seat;
use crate::versioned::Version;
use crate::words::Words;
use crate::{Config, Error, GpuId, NODE_ENV, Record, now_ns};

/// A node of simulated GPUs. Holding one does not make a process a client of it.
#[derive(Clone)]
pub struct Node(Arc<Opened>);

struct Opened {
    path: PathBuf,
    inode: u64,
    config: Config,
    mapping: Mapping,
}

impl Node {
    /// Creates an idle node. A file at `path` is replaced, and its clients carry on with the old node.
    pub fn create(path: &Path, config: &Config) -> Result<Node, Error> {
        config.check()?;
        let draft = path.with_added_extension(format!("{}.new", std::process::id()));
        if let Err(cause) = write_idle(&draft, config).and_then(|()| fs::rename(&draft, path)) {
            fs::remove_file(&draft).ok();
            return Err(Error::File { action: "create", path: path.into(), cause });
        }
        Node::open(path)
    }

    pub fn open(path: &Path) -> Result<Node, Error> {
        let failed = |cause| Error::File { action: "open", path: path.into(), cause };
        let file = File::options().read(true).write(true).open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        if metadata.len() != Mapping::BYTES as u64 {
            return Err(Error::Foreign(path.into()));
        }
        let mapping = Mapping::of(&file).map_err(failed)?;
        let config = Config::take(&mut mapping.config.iter().map(|word| word.load(Relaxed)));
        if mapping.magic.load(Acquire) != MAGIC || config.check().is_err() {
            return Err(Error::Foreign(path.into()));
        }
        let path = fs::canonicalize(path).map_err(failed)?;
        Ok(Node(Arc::new(Opened { path, inode: metadata.ino(), config, mapping })))
    }

    /// Opens the node that [`NODE_ENV`] names.
    pub fn from_env() -> Result<Node, Error> {
        Node::open(Path::new(&std::env::var_os(NODE_ENV).ok_or(Error::Unset)?))
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// The number of a GPU's device file. It follows neither NVML's order nor CUDA's.
    pub fn minor_number(&self, gpu: GpuId) -> u32 {
        self.config().gpus - 1 - self.config().card(gpu).0
    }

    /// The GPUs that this process can see, in NVML's order. A driver leaves out those whose device
    /// files it is not permitted to open. Here those are `nvidia0` and so on beside the node's file, and
    /// need not exist.
    pub fn permitted_gpus(&self) -> Vec<GpuId> {
        let is_permitted = |gpu: &GpuId| {
            let file = self.0.path.with_file_name(format!("nvidia{}", self.minor_number(*gpu)));
            !File::open(file).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        };
        self.config().all().filter(is_permitted).collect()
    }

    /// Advances the model to the present, and says who has run and who holds memory.
    pub fn record(&self) -> Record {
        // A seat is taken for this call alone, so that threads and forked children never share one.
        let engine = match Seat::take(self) {
            Ok(seat) => {
                seat.sweep();
                seat.refresh()
            }
            // The node is full or its file is gone. The present can still be computed, if not published.
            Err(_) => self.forecast(now_ns()),
        };
        Record::of(self, &engine, &self.layout().ledger.load().0)
    }

    /// Makes the next `times` calls of a CUDA or NVML function return `code`, whichever process makes them.
    ///
    /// `cuMemAlloc` names every variant of that function, and `cuMemAlloc_v2` only that export. A later
    /// request for a name replaces the earlier one, so zero times withdraws it.
    pub fn fail(&self, call: &str, code: u32, times: u32) -> Result<(), Error> {
        self.layout().requests.set(call, code, times)
    }

    /// Uses up one failure that was requested of an exported function.
    pub fn take_failure(&self, symbol: &str) -> Option<u32> {
        self.layout().requests.take(symbol)
    }

    /// Raises an Xid, which the next of NVML's event sets to wait on the GPU receives.
    pub fn raise_xid(&self, gpu: GpuId, xid: u32) -> Result<(), Error> {
        self.fail(&format!("xid {}", gpu.0), xid, 1)
    }

    pub fn take_xid(&self, gpu: GpuId) -> Option<u32> {
        self.take_failure(&format!("xid {}", gpu.0))
    }

    /// Makes NVML say that a GPU has fallen off the bus, or brings it back.
    pub fn set_lost(&self, gpu: GpuId, lost: bool) -> Result<(), Error> {
        self.fail(&format!("lost {}", gpu.0), 0, if lost { u32::MAX } else { 0 })
    }

    pub fn is_lost(&self, gpu: GpuId) -> bool {
        self.take_failure(&format!("lost {}", gpu.0)).is_some()
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.mapping
    }

    pub(crate) fn reopen(&self) -> Result<File, Error> {
        let failed = |cause| Error::File { action: "open", path: self.0.path.clone(), cause };
        let file = File::options().read(true).write(true).open(&self.0.path).map_err(failed)?;
        if file.metadata().map_err(failed)?.ino() != self.0.inode {
            return Err(failed(io::Error::other("it has been replaced")));
        }
        Ok(file)
    }

    /// Reads the engine, and moves what it no longer needs into the seats. The process that published it
    /// may have died before doing so.
    pub(crate) fn load_engine(&self) -> (Engine, Version) {
        let layout = self.layout();
        let (mut engine, version): (Engine, _) = layout.engine.load();
        engine.finished.drain(..).for_each(|done| layout.announce(&done));
        engine.drop_idle_tallies(|tally| layout.save_totals(tally.seat, tally.gpu, tally.totals));
        (engine, version)
    }

    pub(crate) fn advance(&self, engine: &mut Engine, to_ns: u64) -> bool {
        engine.advance(to_ns, self.config(), self.layout())
    }

    fn forecast(&self, to_ns: u64) -> Engine {
        let (mut engine, _) = self.load_engine();
        while !self.advance(&mut engine, to_ns) {
            engine.finished.clear();
        }
        engine
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Node").field("path", &self.0.path).field("config", self.config()).finish()
    }
}

fn write_idle(path: &Path, config: &Config) -> io::Result<()> {
    let file = File::options().read(true).write(true).create_new(true).open(path)?;
    file.set_len(Mapping::BYTES as u64)?;
    let layout = Mapping::of(&file)?;
    let mut words = Vec::new();
    config.put(&mut words);
    layout.config.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
    let (_, version): (Engine, _) = layout.engine.load();
    layout.engine.publish(SeatId(0), version, &Engine::new(config, now_ns()));
    layout.magic.store(MAGIC, Release);
    Ok(())
}
