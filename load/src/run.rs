//! A load's loop: stretches of kernels, each ending in events that say when it was done.

use std::str::FromStr;
use std::time::Duration;
use std::{fmt, process, thread};

use gpool_wire::sys::{self, Nanos};

use crate::driver::{Handle, call};
use crate::{Burner, Error};

/// A saturating load reports its progress about this often.
const STRETCH: Duration = Duration::from_millis(4);

const NON_BLOCKING: u32 = 0x1;
const THREAD_LOCAL_CAPTURE: u32 = 1;

#[derive(Clone, Debug)]
pub struct Load {
    /// The kernels' lengths, taken in turn. Not empty.
    pub kernels: Vec<Duration>,
    /// The size of each grid. All blocks but the first end at once.
    pub blocks: u32,
    pub route: Route,
    pub pace: Pace,
}

/// How the kernels reach the GPU.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    DefaultStream,
    /// This many streams of its own, in turn.
    Streams(u32),
    /// A burst, or about 4 ms of kernels, captured once and launched again and again.
    Graph,
}

#[derive(Clone, Copy, Debug)]
pub enum Pace {
    /// Keep about this much work queued.
    Saturating(Duration),
    /// Launch this many kernels, wait for them, then sleep for 0.5 to 1.5 times the gap.
    Bursts { kernels: u64, gap: Duration },
}

/// The end of a stretch of kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// When it ended by the GPU's events, on `CLOCK_MONOTONIC`.
    pub at: Nanos,
    /// The total length of the kernels that had then finished.
    pub done: Nanos,
    /// From its first launch until the process knew that it had ended.
    pub took: Nanos,
    pub pid: u32,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.at, self.done, self.took, self.pid)
    }
}

impl FromStr for Progress {
    type Err = ();

    fn from_str(line: &str) -> Result<Self, ()> {
        let numbers: Result<Vec<u64>, _> = line.split_whitespace().map(str::parse).collect();
        let [at, done, took, pid] = numbers.map_err(drop)?[..] else { return Err(()) };
        Ok(Self { at, done, took, pid: pid.try_into().map_err(drop)? })
    }
}

/// What a load came to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Total {
    pub kernels: u64,
    pub time: Duration,
}

/// A stretch that has been launched: an event for each stream, when it began, and the total at its end.
#[derive(Default)]
struct Stretch {
    events: Vec<Handle>,
    began: Nanos,
    total: Total,
}

impl Load {
    /// The kernels in a stretch, and how many stretches to keep queued.
    fn shape(&self, streams: usize) -> (u64, usize) {
        let queue = match self.pace {
            Pace::Bursts { kernels, .. } => return (kernels, 1),
            Pace::Saturating(queue) => queue,
        };
        let mean = self.kernels.iter().sum::<Duration>() / self.kernels.len() as u32;
        let mean = mean.as_nanos().max(1);
        let kernels = STRETCH.as_nanos().div_ceil(mean).next_multiple_of(streams as u128);
        (kernels as u64, (queue.as_nanos() / (kernels * mean)).clamp(3, 1 << 14) as usize)
    }
}

impl Burner {
    /// Runs the load until `is_enough` says so of what has been launched.
    pub fn run(
        &self,
        load: &Load,
        is_enough: impl Fn(Total) -> bool,
        mut progress: impl FnMut(Progress),
    ) -> Result<Total, Error> {
        let driver = &self.driver;
        let streams = match load.route {
            Route::DefaultStream => vec![Handle::default()],
            Route::Streams(count) => (0..count).map(|_| self.stream()).collect::<Result<_, _>>()?,
            Route::Graph => vec![self.stream()?],
        };
        let (kernels, depth) = load.shape(streams.len());
        let mut lengths = load.kernels.iter().cycle();
        let mut launch_stretch = || {
            let mut time = Duration::ZERO;
            for (stream, length) in streams.iter().cycle().take(kernels as usize).zip(&mut lengths)
            {
                self.launch(*length, load.blocks, *stream)?;
                time += *length;
            }
            Ok(time)
        };
        let graph = match load.route {
            Route::Graph => Some(self.capture(streams[0], &mut launch_stretch)?),
            _ => None,
        };

        // One more than is ever queued, so that the last to have ended can time the next.
        let mut ring = Vec::new();
        for _ in 0..=depth {
            let events = streams.iter().map(|_| self.event()).collect::<Result<_, _>>()?;
            ring.push(Stretch { events, ..Stretch::default() });
        }
        let mut anchor = ring[depth].events[0];
        call!(driver.cuEventRecord(anchor, streams[0]))?;
        call!(driver.cuEventSynchronize(anchor))?;
        let mut anchor_at = sys::now();

        let mut random = fastrand::Rng::with_seed(process::id().into());
        let mut total = Total::default();
        for number in 0.. {
            if is_enough(total) {
                break;
            }
            let stretch = &mut ring[number % (depth + 1)];
            stretch.began = sys::now();
            total.kernels += kernels;
            total.time += match graph {
                Some((graph, time)) => {
                    call!(driver.cuGraphLaunch(graph, streams[0])).map(|()| time)
                }
                None => launch_stretch(),
            }?;
            stretch.total = total;
            for (event, stream) in stretch.events.iter().zip(&streams) {
                call!(driver.cuEventRecord(*event, *stream))?;
            }

            let Some(oldest) = (number + 1).checked_sub(depth) else { continue };
            let Stretch { events, began, total } = &ring[oldest % (depth + 1)];
            events.iter().try_for_each(|event| call!(driver.cuEventSynchronize(*event)))?;
            let (known_at, since) = (sys::now(), (anchor, anchor_at));
            for event in events {
                let at = since.1 + self.between(since.0, *event)?.as_nanos() as Nanos;
                if at >= anchor_at {
                    (anchor, anchor_at) = (*event, at);
                }
            }
            let (done, took) = (total.time.as_nanos() as Nanos, known_at - began);
            progress(Progress { at: anchor_at, done, took, pid: process::id() });
            if let Pace::Bursts { gap, .. } = load.pace {
                let passed = Duration::from_nanos(sys::now() - known_at);
                thread::sleep(gap.mul_f64(0.5 + random.f64()).saturating_sub(passed));
            }
        }
        call!(driver.cuCtxSynchronize())?;
        Ok(total)
    }

    pub(crate) fn stream(&self) -> Result<Handle, Error> {
        let (driver, mut stream) = (&self.driver, Handle::default());
        call!(driver.cuStreamCreate(&mut stream, NON_BLOCKING))?;
        Ok(stream)
    }

    /// A graph of what `launch` launches, and the time that it gives.
    pub(crate) fn capture(
        &self,
        stream: Handle,
        launch: impl FnOnce() -> Result<Duration, Error>,
    ) -> Result<(Handle, Duration), Error> {
        let (driver, mut graph, mut runnable) =
            (&self.driver, Handle::default(), Handle::default());
        call!(driver.cuStreamBeginCapture_v2(stream, THREAD_LOCAL_CAPTURE))?;
        let time = launch()?;
        call!(driver.cuStreamEndCapture(stream, &mut graph))?;
        call!(driver.cuGraphInstantiateWithFlags(&mut runnable, graph, 0))?;
        Ok((runnable, time))
    }
}
