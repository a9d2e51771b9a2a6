//! Every way of taking memory is held to the limit, charged once, and refunded.

use crate::harness::{GIB, MIB, Node, eventually};

/// Beside a context, a limit of 2 GiB holds six pieces of 256 MiB.
fn fills_its_limit_twice(route: &str, pieces: u32) {
    let node = Node::new();
    let mut job = node.start(&format!("exec gpoolctl run --memory 2G -- $PYTHON -m fill {route}"));
    assert_eq!(job.finish().ok(), format!("{pieces} {pieces} 6 0\n"));
    let peak = node.record_of(job.pid()).unwrap().peak_memory_bytes;
    // Padding is known only once the driver has chosen it, so the refused piece exists for a moment.
    let most = if route == "pitched" { 2 * GIB + 128 * MIB } else { 2 * GIB };
    assert!((1792 * MIB..=most).contains(&peak), "{peak}");
}

macro_rules! routes {
    ($($route:ident $pieces:literal),*) => {$(
        #[test]
        fn $route() {
            fills_its_limit_twice(stringify!($route), $pieces);
        }
    )*};
}

routes!(plain 6, pitched 6, managed 6, arrays 6, mipmaps 6, default_pool 6, hoarding_pools 6, vmm 6, graphs 6, contexts 5, host 40);

#[test]
fn racing_processes_and_threads_fill_the_limit_exactly() {
    let node = Node::new();
    // Three contexts take 900 MiB.
    assert_eq!(node.run("gpoolctl run --memory 3G -- $PYTHON -m race").ok(), "2172\n");
}

#[test]
fn shared_memory_is_charged_once() {
    let node = Node::new();
    assert_eq!(node.run("gpoolctl run --memory 4G -- $PYTHON -m sharing").quiet(), "512\n");
}

#[test]
fn the_limit_holds_on_each_gpu_by_itself() {
    let node = Node::with("--gpus 2", false);
    let script = "from common import *\nfor gpu in 0, 1: start(gpu); print(*(int(cu.cuMemAlloc(1 << 30)[0]) for _ in 'ab'))";
    assert_eq!(
        node.run(&format!("gpoolctl run --gpu 0,1 --memory 2G -- $PYTHON -c \"{script}\"")).ok(),
        "0 2\n0 2\n"
    );
}

#[test]
fn modules_are_charged_as_nvml_reports_them() {
    let node = Node::new();
    let script =
        "from common import *\nstart(); [Burn() for _ in range(400)]; input(); print(); input()";
    let mut job =
        node.start(&format!("exec gpoolctl run --name a --memory 2G -- $PYTHON -uc \"{script}\""));
    job.ask("loaded?");
    let held = node.record_of(job.pid()).unwrap().memory_bytes;
    assert_eq!(held, 400 * MIB);
    eventually(|| node.job("a")["memory_used_bytes"].clone(), |shown| *shown == held);
}

#[test]
fn modules_count_against_an_allocation_that_follows_at_once() {
    let node = Node::new();
    let script = "from common import *\nstart(); [Burn() for _ in range(400)]\nprint(*(int(cu.cuMemAlloc(n * MIB)[0]) for n in (1700, 1648)))";
    let line = format!("gpoolctl run --memory 2G -- $PYTHON -c \"{script}\"");
    assert_eq!(node.run(&line).ok(), "2 0\n");
}

#[test]
fn an_allocation_that_the_driver_refuses_is_not_charged() {
    let node = Node::new();
    let mut job = node.allocator("--memory 2G");
    node.gpu.fail("cuMemAlloc", 2, 1).unwrap();
    assert_eq!(job.ask("allocate 1700"), "CUDA_ERROR_OUT_OF_MEMORY");
    assert_eq!(job.ask("allocate 1700"), "CUDA_SUCCESS");
}
