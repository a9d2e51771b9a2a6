//! Every way of putting work on a GPU is held to the job's share.

use crate::harness::{Node, eventually};

/// The driver alone would give it half.
fn is_held_to_its_share(route: &str, points: f64) {
    let node = Node::alone();
    let neighbour = node.burn("--share 75%", "");
    let mut job = node.busy(&format!("exec gpoolctl run --share 25% -- $PYTHON -m load {route}"));
    node.expect_split(&[(&job, 25.0), (&neighbour, 75.0)], points);
    job.assert_untroubled();
}

macro_rules! routes {
    ($($route:ident $points:literal),*) => {$(
        #[test]
        fn $route() {
            is_held_to_its_share(stringify!($route), $points);
        }
    )*};
}

routes!(extended 2.5, cooperative 2.5, graphs 2.5, streams 2.5, threads 2.5, memsets 2.5, copies 2.5, varied 4.0, polled 4.0);

#[test]
fn host_transfers_are_neither_held_nor_charged() {
    let node = Node::alone();
    let job = node.busy("exec gpoolctl run --name a --cap 15% -- $PYTHON -m load uploads");
    // Each 0.5 ms kernel waits 11 ms for its upload. Charged for that wait, it would get a seventh of this.
    node.expect_split(&[(&job, 4.3)], 0.5);
    eventually(|| node.job("a")["used"].as_f64().unwrap(), |used| (0.03..0.06).contains(used));
}
