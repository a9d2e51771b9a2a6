//! A program cannot tell that the shim is there, except by time and memory.

use crate::harness::{Node, tools};

/// Runs a command bare, and then as a job that a neighbour and a cap keep holding back.
#[track_caller]
fn assert_unchanged(node: &Node, line: &str) {
    let bare = node.run(line).ok();
    assert_ne!(bare, "");
    let _neighbour = node.burn("--share 50%", "");
    let managed = node.run(&format!("gpoolctl run --cap 40% --memory 2G -- {line}"));
    let said = managed
        .stderr
        .lines()
        .filter(|line| line.starts_with("gpool:") && !line.contains("refused"));
    assert_eq!(said.count(), 0, "{}", managed.stderr);
    assert_eq!(managed.ok(), bare);
}

macro_rules! cases {
    ($($case:ident),*) => {$(
        #[test]
        fn $case() {
            assert_unchanged(&Node::new(), concat!("$PYTHON -m awkward ", stringify!($case)));
        }
    )*};
}

cases!(
    bad_arguments,
    captures,
    graphs_that_wait,
    blocking_streams,
    streams_handed_over,
    teardown,
    waits_for_host,
    signals,
    descriptors,
    stolen_descriptors,
    closed_stderr
);

#[test]
fn lookups_with_no_driver_and_with_an_old_one() {
    let node = Node::new();
    tools::compile(&node.folder(), "lookups.c", "lookups", "");
    tools::compile(
        &node.folder(),
        "lookups.c",
        "old.so",
        "-shared -DOLD_DRIVER -Wl,-soname,libcuda.so.1",
    );
    assert_unchanged(&node, "./lookups ./old.so");
    assert_unchanged(&node, "env -u LD_LIBRARY_PATH ./lookups ./old.so");
}

#[test]
fn the_shim_exports_only_its_hooks_and_imports_nothing_private() {
    let shim = Node::new().shim();
    let list = include_str!("../../libgpool/src/hooks.rs");
    let words = list.lines().filter(|line| !line.contains("//")).flat_map(str::split_whitespace);
    let hooks = words.filter(|word| word.starts_with("cu") || word.starts_with("nvmlDevice"));
    let allowed =
        hooks.chain(["dlsym", "gpool_shim", "__asan_default_options"]).map(String::from).collect();
    assert_eq!(tools::symbols(shim.as_ref(), "--defined-only"), allowed);

    let imports = tools::symbols(shim.as_ref(), "--undefined-only");
    let imports = |part| imports.iter().any(|name| name.contains(part));
    assert!(imports("pthread_create") && !imports("PRIVATE") && !imports("sigaction"));
    assert!(!imports("_Unwind"), "it would load libgcc_s ahead of a program's own");
}
