//! What is kept of a profile's events: the host's calls, and the work that each gave the GPU.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::json::Event;
use crate::{Cause, MAX_CALLS};

#[derive(Default)]
pub struct Activity {
    pub calls: Vec<HostCall>,
    /// By correlation.
    pub work: HashMap<u64, Work>,
    pub has_used_gpu: bool,
}

/// Times are in microseconds.
pub struct HostCall {
    pub start: f64,
    pub length: f64,
    pub correlation: Option<u64>,
    pub kind: Kind,
    /// ROCm gives the grid with the call, and CUDA with the kernel.
    pub blocks: Option<u32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A kernel, a fill, or a copy that returns at once.
    Launch,
    Graph,
    /// A synchronisation, or a copy that returns when it is done.
    Wait,
}

/// All that one call gave the GPU.
#[derive(Default)]
pub struct Work {
    /// In nanoseconds. NCCL's kernels and host transfers add nothing.
    pub time: u64,
    /// How many kernels, fills and copies within the GPU make up that time.
    pub pieces: u32,
    /// The same for the same pieces, in any order.
    pub identity: u64,
    pub blocks: Option<u32>,
    pub device: u32,
    /// A copy to pageable memory blocks, even through an asynchronous call.
    pub blocks_the_host: bool,
}

impl Activity {
    pub fn add(&mut self, event: &Event) -> Result<(), String> {
        if !matches!(&*event.ph.0, "X" | "") {
            return Ok(());
        }
        match &*event.cat.0.to_ascii_lowercase() {
            "cuda_runtime" | "cuda_driver" | "runtime" => self.add_call(event)?,
            "kernel" => self.add_work(event, !is_collective(&event.name.0))?,
            "gpu_memset" | "memset" => self.add_work(event, true)?,
            "gpu_memcpy" | "memcpy" => self.add_work(event, event.name.0.contains("DtoD"))?,
            _ => {}
        }
        // Some calls will turn out to have given no work, so there is room for more than a trace holds.
        match self.calls.len().max(self.work.len()) > 2 * MAX_CALLS {
            true => Err(Cause::TooManyCalls.to_string()),
            false => Ok(()),
        }
    }

    fn add_call(&mut self, event: &Event) -> Result<(), String> {
        let Some(kind) = kind_of(&event.name.0) else { return Ok(()) };
        let start = event.ts.number().ok_or_else(|| bad_time(event, "ts", &event.ts))?;
        // A wait may be of any length, since only its end is used.
        let length = event.dur.number().filter(|length| *length >= 0.0);
        let length = length.ok_or_else(|| bad_time(event, "dur", &event.dur))?;
        let (correlation, blocks) = (correlation(event), blocks(event));
        self.calls.push(HostCall { start, length, correlation, kind, blocks });
        Ok(())
    }

    fn add_work(&mut self, event: &Event, counts: bool) -> Result<(), String> {
        self.has_used_gpu = true;
        let Some(correlation) = correlation(event) else { return Ok(()) };
        let (work, name) = (self.work.entry(correlation).or_default(), &event.name.0);
        work.blocks_the_host |= name.contains("Device -> Pageable");
        if !counts {
            return Ok(());
        }
        let time = event.dur.number().and_then(crate::nanoseconds);
        work.time += time.ok_or_else(|| bad_time(event, "dur", &event.dur))?;
        if work.time > crate::MAX_TIME {
            return Err("one launch runs for over 60 s, the most for a call".into());
        }
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        work.identity = work.identity.wrapping_add(hasher.finish());
        work.pieces += 1;
        work.blocks = blocks(event);
        work.device =
            event.args.as_ref().and_then(|args| args.device.number()).unwrap_or(0.0) as u32;
        Ok(())
    }
}

/// By its name in CUDA's runtime, in CUDA's driver or in HIP. `None` neither gives work nor waits.
fn kind_of(name: &str) -> Option<Kind> {
    let has = |part| name.contains(part);
    if has("GraphLaunch") {
        Some(Kind::Graph)
    } else if has("Graph") {
        None
    } else if has("Synchronize") || (has("Memcpy") && !has("Async")) {
        Some(Kind::Wait)
    } else {
        (has("Launch") || has("Memcpy") || has("Memset")).then_some(Kind::Launch)
    }
}

/// Such a kernel spends its time waiting for other GPUs.
fn is_collective(kernel: &str) -> bool {
    let name = kernel.to_ascii_lowercase();
    name.contains("nccl") || name.contains("rccl")
}

fn correlation(event: &Event) -> Option<u64> {
    Some(event.args.as_ref()?.correlation.number()? as u64)
}

fn blocks(event: &Event) -> Option<u32> {
    Some(event.args.as_ref()?.grid.product()? as u32)
}

fn bad_time(event: &Event, field: &str, value: &super::json::Field) -> String {
    let name: String = event.name.0.chars().take(80).collect();
    format!("{field} is {value}, which is not a time that a call can take, in the event {name:?}")
}
