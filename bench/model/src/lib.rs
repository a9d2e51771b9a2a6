//! A GPU and its jobs on virtual time, around both halves of gpool's scheduling: the daemon's scheduler and
//! each process's meter, which talk through real pages. Jobs are judged by what the model's GPU ran.

#![forbid(unsafe_code)]

mod gpu;
mod load;
mod node;
mod process;

use gpool_wire::sys::{MICROSECOND, Nanos};

pub use self::load::Load;
pub use self::node::Node;

/// What is assumed of the GPU and its host.
#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub turn: Nanos,
    pub switch: Nanos,
    /// How late a sleeping thread wakes: from half of this to one and a half times.
    pub wake_up: Nanos,
}

impl Default for Hardware {
    fn default() -> Self {
        Self { turn: 2000 * MICROSECOND, switch: 50 * MICROSECOND, wake_up: 40 * MICROSECOND }
    }
}
