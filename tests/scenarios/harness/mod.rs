//! A simulated node to test on, and ways to wait for what should happen on it.

mod awake;
mod cluster;
mod machine;
mod node;
mod process;
mod span;
pub mod tools;

use std::fmt::Debug;
use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

pub use self::cluster::Cluster;
pub use self::machine::Machine;
pub use self::node::Node;
pub use self::process::{Finished, Running};
pub use self::span::{SETTLE, Span, assert_split};

pub const MIB: u64 = 1 << 20;
/// Of a simulated GPU: 16 GiB, less the driver's reserve and the headroom.
pub const USABLE: u64 = 15800 * MIB;
pub const GIB: u64 = 1 << 30;

/// Tests that judge timing take the machine `alone`, and the rest share it.
fn take_turn(alone: bool) -> File {
    let turn = File::create(tools::scratch().join("turn")).unwrap();
    if alone { turn.lock() } else { turn.lock_shared() }.unwrap();
    turn
}

/// Looks until what it sees is right, and fails with the last thing that it saw if that never happens.
/// It is for a state that lasts once it is reached. A rate or a split is judged over one [`Span`].
#[track_caller]
pub fn eventually<T: Debug>(mut look: impl FnMut() -> T, is_right: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + Duration::from_secs(40);
    loop {
        let seen = look();
        if is_right(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "gave up waiting, having last seen {seen:?}");
        thread::sleep(Duration::from_millis(20));
    }
}
