//! What the config changes in a running daemon.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{GIB, Node, eventually};
use crate::memory::{OK, REFUSED};

#[test]
fn a_failed_reload_keeps_the_old_config_and_says_so_until_one_works() {
    let node = Node::new();
    node.configure("\u{feff}[memory]\r\nheadroom = '1G'\r\n");
    let usable = || node.status()["gpus"][0]["memory_usable_bytes"].as_u64().unwrap();
    let before = usable();
    for (config, cause) in [
        ("\\n[memory]\\nheadrom = 1", "gpoold.toml, line 3: unknown field `headrom`"),
        ("[memory]\\nheadroom = \"20G\"", "Lower memory.headroom"),
    ] {
        node.run(&format!("printf '{config}' >gpoold.toml; gpoolctl config reload")).refused(cause);
        assert!(node.status()["warnings"][0].as_str().unwrap().contains(cause));
        assert_eq!(usable(), before);
    }

    node.run("printf 'state_dir = \"x\"\\n[memory]\\nheadroom = \"2G\"' >gpoold.toml").quiet();
    node.daemon.as_ref().unwrap().signal(Signal::SIGHUP);
    node.expect_log("the new state_dir needs a restart");
    assert_eq!((usable(), &node.status()["warnings"]), (before - GIB, &json!([])));
}

#[test]
fn an_observer_holds_nothing_back_and_says_what_it_would_have() {
    let node = Node::alone();
    node.configure("mode = 'observe'");
    let small = node.burn("--name small --share 10% --cap 20% --memory 1G", "--allocate 2G");
    let large = node.burn("--name large --share 90%", "");
    let _late = node.allocator("--name late --share 50%");
    node.run("gpoolctl pause small").quiet();
    node.expect_split(&[(&small, 49.0), (&large, 49.0)], 2.0);

    let would = [
        "refused memory",
        "its pause",
        "its cap of 20%",
        "its share of",
        "late would have been refused",
    ];
    let status = || node.run("gpoolctl status").quiet();
    let status = eventually(status, |status| would.iter().all(|it| status.contains(it)));
    assert!(status.contains("only observing") && !status.contains("large would"), "{status}");
    node.expect_log("would have been refused memory");

    node.run("gpoolctl resume small").quiet();
    node.configure("");
    node.expect_split(&[(&small, 10.0), (&large, 90.0)], 2.0);
    assert_eq!(node.job("small")["would_limit"], json!([]));
}

#[test]
fn a_process_with_the_shim_and_no_job_has_a_ceiling_that_reserves_nothing() {
    let mut node = Node::new();
    let line = format!("LD_PRELOAD={} exec $PYTHON -m allocator", node.shim());
    let half = node.status()["gpus"][0]["memory_usable_bytes"].as_u64().unwrap() / 2;
    let total = |node: &Node| {
        node.start(&line).ask("info").split(' ').nth(1).unwrap().parse::<u64>().unwrap()
    };
    let mut processes = [(); 3].map(|()| node.start(&line));
    for process in &mut processes {
        assert_eq!([process.ask("allocate 1000"), process.ask("allocate 7000")], [OK, REFUSED]);
    }
    assert_eq!(
        (total(&node), &node.status()["gpus"][0]["memory_reserved_bytes"]),
        (half, &json!(0))
    );

    node.kill_daemon();
    assert_eq!(total(&node), half);
    node.start_daemon();
    node.configure("[memory]\nceiling = 'none'");
    assert!(total(&node) > 15 * GIB);
}
