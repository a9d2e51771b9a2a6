//! gpool beside NVIDIA's own binaries, on an old glibc and on aarch64. `make test-system` runs these.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::tools::fetched;
use crate::harness::{Finished, Node, tools};

const DRIVERS: [&str; 3] = [
    "debian/usr/lib/x86_64-linux-gnu/nvidia/current/libcuda.so.1",
    "driver-575/cuda-compat/libcuda.so.1",
    "driver-595/cuda-compat/libcuda.so.1",
];

fn kit(file: &str) -> PathBuf {
    tools::workspace().join("dist/hardware-kit").join(file)
}

fn exports(library: impl AsRef<Path>) -> BTreeSet<String> {
    tools::symbols(library.as_ref(), "--defined-only")
}

/// The resolvers' answers for every variant of these exports: the query and its answer, and whether
/// the answer is a hook.
fn answers(
    node: &Node,
    prefix: &str,
    driver: &Path,
    exports: &BTreeSet<String>,
) -> Vec<(String, bool)> {
    let names: BTreeSet<_> =
        exports.iter().filter_map(|name| name.split('_').next()).chain(["cuNoSuchThing"]).collect();
    fs::write(node.folder().join("names"), Vec::from_iter(names).join("\n")).unwrap();
    let script = tools::workspace().join("tests/system/resolve.py");
    let line = format!("{prefix} $PYTHON '{}' '{}' <names", script.display(), driver.display());
    let answer = |line: &str| {
        line.rsplit_once(' ').map(|(answer, hooked)| (answer.to_owned(), hooked == "True"))
    };
    let answers: Vec<_> = node.run(&line).quiet().lines().filter_map(answer).collect();
    assert!(answers.len() > 50_000);
    answers
}

#[test]
#[ignore = "needs what `make test-system` fetches"]
fn every_export_of_nvidias_driver_is_hooked_or_harmless() {
    let listed =
        include_str!("../system/harmless.txt").lines().filter(|line| !line.starts_with('#'));
    let harmless: BTreeSet<_> = listed.flat_map(str::split_whitespace).map(String::from).collect();
    let mut hooked = exports(Node::new().shim());
    hooked.retain(|name| name.starts_with("cu"));
    assert_eq!(&hooked & &harmless, BTreeSet::new());

    let real: BTreeSet<_> = DRIVERS.iter().flat_map(|driver| exports(fetched(driver))).collect();
    // These came with CUDA 13.3, after the newest of the drivers.
    let newer = ["cuStreamBeginRecaptureToGraph", "cuStreamBeginRecaptureToGraph_ptsz"];
    assert_eq!(&real ^ &(&hooked | &harmless), newer.map(String::from).into());
}

#[test]
#[ignore = "needs what `make test-system` fetches"]
fn nvidias_resolvers_give_the_right_hook_for_every_query() {
    let node = Node::new();
    let hooks = exports(node.shim());
    for driver in DRIVERS.map(fetched) {
        let [bare, managed] = ["", "gpoolctl run --"]
            .map(|prefix| answers(&node, prefix, &driver, &exports(&driver)));
        assert_eq!(bare.len(), managed.len());
        for ((expected, _), (answer, is_hook)) in bare.iter().zip(&managed) {
            assert_eq!(
                (answer, *is_hook),
                (expected, hooks.contains(expected.rsplit(' ').next().unwrap()))
            );
        }
    }
}

#[test]
#[ignore = "needs what `make test-system` fetches"]
fn the_simulated_resolver_answers_as_nvidias_does() {
    let node = Node::new();
    let simulated = Path::new(node.driver_folder()).join("libcuda.so.1");
    let modelled = exports(&simulated);
    let [ours, theirs] =
        [simulated, fetched(DRIVERS[2])].map(|driver| answers(&node, "", &driver, &modelled));
    assert_eq!(ours.len(), theirs.len());
    for ((ours, _), (theirs, _)) in ours.iter().zip(&theirs) {
        let export = theirs.rsplit(' ').next().unwrap();
        // A variant that is not modelled is absent. It is never replaced by another.
        let is_absent = export != "null" && !modelled.contains(export) && ours.ends_with(" null");
        assert!(ours == theirs || is_absent, "{ours}, where NVIDIA has {theirs}");
    }
}

#[test]
#[ignore = "needs what `make test-system` fetches"]
fn nvidia_smi_shows_a_limited_job_a_card_of_its_own_size() {
    let node = Node::new();
    let _neighbour = node.burn("", "--allocate 5G");
    let smi = fetched("debian/usr/lib/nvidia/current/nvidia-smi");
    let query = format!(
        "{} --query-gpu=memory.total,memory.used,memory.free --format=csv,noheader,nounits",
        smi.display()
    );
    assert!(node.run(&query).quiet().starts_with("16384, 5422, "));

    let script = format!(
        "from common import *; import os; start(); cu.cuMemAlloc(500 * MIB); os.system('{query}; {}')",
        smi.display()
    );
    let shown = node.run(&format!("gpoolctl run --memory 2G -- $PYTHON -c \"{script}\"")).quiet();
    assert!(
        shown.starts_with("2048, 800, 1248\n") && shown.contains("800MiB /  2048MiB"),
        "{shown}"
    );
}

#[test]
#[ignore = "needs what `make test-system` fetches"]
fn the_packaged_shim_holds_a_job_on_glibc_2_17() {
    let node = Node::alone();
    let lib = fetched("glibc/x86_64-conda-linux-gnu/sysroot/lib64");
    let old = format!("{0}/ld-2.17.so --library-path {0}:$LD_LIBRARY_PATH", lib.display());
    let gpoolctl = kit("gpoolctl").display().to_string();
    let job = format!(
        "{gpoolctl} run --cap 30% --memory 2G -- sh -c 'exec {old} {gpoolctl} burn --for 3s --json'"
    );
    let seen = node.run(&format!("{gpoolctl} sandbox -- {job}")).json();
    assert_eq!(seen["memory_total_bytes"], 2u64 << 30);
    assert!((seen["used"].as_f64().unwrap() - 0.3).abs() < 0.06, "{seen}");
}

/// Under an emulator, with the daemon and the record on this side of it.
#[test]
#[ignore = "needs what `make test-system` fetches"]
fn the_shim_holds_a_job_on_aarch64() {
    let (built, mut build) = (tempfile::tempdir().unwrap(), Command::new("nice"));
    build.args(["-n", "19"]).arg(tools::workspace().join("tests/system/build-aarch64"));
    Finished::of(build.arg(fetched("aarch64")).arg(built.path())).ok();
    let node = Node::alone();
    node.run(&format!("cp '{}'/* .", built.path().display())).quiet();
    let qemu = format!(
        "{} -L {} -E LD_PRELOAD=./libgpool.so -E LD_LIBRARY_PATH=.",
        fetched("debian/usr/bin/qemu-aarch64-static").display(),
        fetched("debian/usr/aarch64-linux-gnu").display()
    );
    for route in ["name", "next", "resolver"] {
        let job = node
            .busy(&format!("exec gpoolctl run --cap 30% --memory 2G -- {qemu} ./routes {route}"));
        assert_eq!(job.stdout(), "2048 2\n");
        node.expect_split(&[(&job, 30.0)], 4.0);
    }
}

#[test]
#[ignore = "needs the kit that `make test-system` builds"]
fn the_hardware_kit_is_small_and_passes_on_the_simulated_gpu() {
    let bytes: u64 =
        fs::read_dir(kit("")).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(bytes < 50 << 20, "{bytes}");

    let node = Node::alone();
    let line =
        format!("{} sandbox --no-daemon -- {}", kit("gpoolctl").display(), kit("run").display());
    // The kit holds to its targets in a single window, which a stall of this machine can spoil.
    let mut runs = (0..3)
        .map(|_| Finished::of(&mut node.command(&line)))
        .inspect(|run| println!("{}", run.stdout));
    let report = runs.find(|run| run.status.success()).expect("the kit failed three times").stdout;
    assert!(
        report.contains("every figure below is simulated") && report.contains("ok    split, 30/70")
    );
    let (_, switch) =
        report.split_once("turns of 2.0 ms, switches of ").expect("the turn is wrong");
    let switch: f64 = switch.split(' ').next().unwrap().parse().unwrap();
    assert!((switch - 50.0).abs() < 10.0, "{switch}");
}
