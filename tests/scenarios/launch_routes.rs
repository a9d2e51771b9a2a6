//! Every way of putting work on a GPU is held to the job's share.

use serde_json::{Value, json};

use crate::harness::{Node, Running, eventually};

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
    let used = node.job("a")["used"].as_f64().unwrap();
    assert!((0.03..0.06).contains(&used), "status shows {used}");
}

#[test]
fn a_pause_holds_every_call_that_takes_the_gpus_time_and_no_other() {
    let node = Node::with("--gpus 2", true);
    let mut job = node.start("exec gpoolctl run --name a --gpu 0,1 -- $PYTHON -m every_call");
    job.ask("ready?");
    node.run("gpoolctl pause a").quiet();
    job.ask("go");
    let returned = |job: &mut Running| job.ask("and now?").parse::<Value>().unwrap();
    let mut expected =
        json!({"launches": {}, "memsets": {}, "within": {}, "peer": {"0": 22}, "host": {"0": 22}});
    eventually(|| returned(&mut job), |returned| *returned == expected);
    node.expect_split(&[(&job, 0.0)], 0.0);
    assert_eq!(returned(&mut job), expected);

    node.run("gpoolctl resume a").quiet();
    for (group, calls) in [("launches", 8), ("memsets", 24), ("within", 22)] {
        expected[group] = json!({"0": calls});
    }
    eventually(|| returned(&mut job), |returned| *returned == expected);
}
