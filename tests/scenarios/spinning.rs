//! The simulated GPU's kernels that wait, without gpool.

use crate::harness::{Node, eventually};

#[test]
fn a_waiting_kernel_signals_when_it_starts_and_runs_until_it_is_released() {
    let node = Node::new();
    let mut job = node.busy("exec $PYTHON -m spinner");
    let pid = job.pid();
    let record = || node.record_of(pid).unwrap();
    let signals = ["1 0 CUDA_ERROR_NOT_READY", "1 2 CUDA_ERROR_NOT_READY"];
    for (finished, signals) in (0..).zip(signals) {
        eventually(|| job.ask("look"), |seen| seen == signals);
        let before = record().run_ns;
        eventually(|| record().run_ns, |ran| *ran > before + 100_000_000);
        assert_eq!((&*job.ask("look"), record().kernels), (signals, finished));
        job.ask("release");
    }
    eventually(|| job.ask("look"), |seen| seen == "1 2 CUDA_SUCCESS");
    assert_eq!(record().kernels, 2);
}
