//! Bad input gets one message with the cause and the remedy, and changes nothing.

use std::process::Command;

use serde_json::Value;

use crate::harness::{Finished, Node, tools};

#[track_caller]
fn assert_refused(result: &Finished, status: i32, [cause, remedy]: [&str; 2]) {
    // clap adds a pointer to --help.
    let lines = result.stderr.lines().filter(|line| !line.is_empty() && !line.contains("--help"));
    let [message] = lines.collect::<Vec<_>>()[..] else { panic!("{result:?}") };
    assert!(message.contains(cause) && message.contains(remedy), "{message}");
    assert_eq!((result.status.code(), &*result.stdout), (Some(status), ""), "{message}");
}

fn terms(node: &Node) -> Vec<[Value; 5]> {
    let terms = |job: &Value| {
        ["id", "share", "cap", "memory_limit_bytes", "paused"].map(|field| job[field].clone())
    };
    node.status()["gpus"][0]["jobs"].as_array().unwrap().iter().map(terms).collect()
}

#[test]
fn bad_commands() {
    let node = Node::new();
    let _job = node.allocator("--name train --share 30% --memory 2G");
    let before = terms(&node);
    for (line, status, message) in [
        ("set-share trian 30%", 1, ["no job named \"trian\"", "The jobs are: train"]),
        ("status trian", 1, ["no job named \"trian\"", "The jobs are: train"]),
        ("pause \"$(printf 'a\\033[2J\\nb')\"", 1, [r#""a\u{1b}[2J\nb""#, "train"]),
        ("set-share train 130%", 2, ["'130%'", "the most is 100%"]),
        ("set-share train abc", 2, ["'abc'", "30%, 0.3 or 1/4"]),
        ("set-share train -5%", 2, ["'-5%'", "30%, 0.3 or 1/4"]),
        ("set-share train 1", 2, ["'1'", "write 1% or 100%"]),
        ("set-share train 0", 2, ["'0'", "gpoolctl pause"]),
        ("set-cap train 130%", 2, ["'130%'", "the most is 100%"]),
        ("set-priority train urgent", 2, ["'urgent'", "interactive"]),
        ("bench --only nothing", 1, ["starts with nothing", "Leave --only out"]),
        ("bench --for 1ms", 2, ["'1ms'", "200ms or more"]),
        ("set-memory train 12", 2, ["needs a unit", "12G"]),
        ("set-memory train 1M", 1, ["1 MiB is too small", "Ask for more"]),
        ("set-memory train 1T", 1, ["less than 1 TiB", "Ask for less"]),
        ("drain 3", 1, ["no GPU \"3\"", "Choose from 0"]),
        ("config check absent.toml", 1, ["absent.toml", "Check the path"]),
        ("selftest", 1, ["free of jobs", "--gpu"]),
        ("run --share 80% -- touch ran", 1, ["70% of its time unreserved", "Ask for less"]),
        ("run --memory 15G -- touch ran", 1, ["less than 15 GiB", "Ask for less"]),
        ("run --gpu 3 -- touch ran", 1, ["no GPU \"3\"", "Choose from 0"]),
        ("run --name train -- touch ran", 1, ["already running", "another name"]),
        ("run --name 'a b' -- touch ran", 1, ["\"a b\" cannot be", "letters, digits"]),
    ] {
        assert_refused(&node.run(&format!("gpoolctl {line}")), status, message);
    }
    let hidden = node.run("CUDA_VISIBLE_DEVICES= gpoolctl run -- touch ran");
    assert_refused(&hidden, 1, ["CUDA_VISIBLE_DEVICES is \"\"", "use --gpu"]);
    assert_eq!(terms(&node), before);
    assert!(!node.folder().join("ran").exists());
}

#[test]
fn no_daemon() {
    let mut node = Node::new();
    node.kill_daemon();
    for line in ["gpoolctl status", "gpoolctl drain 0", "GPOOL_SOCKET=nowhere gpoolctl pause a"] {
        assert_refused(&node.run(line), 1, ["gpoold is not running", "systemctl start gpoold"]);
    }
}

#[test]
fn bad_daemon_settings() {
    let node = Node::new();
    node.run("printf '[users]\\nmax_shar = \"20%%\"\\n' >typo.toml; echo precious >file").quiet();
    let gpoold = "gpoold --socket new/s --state-dir new/state";
    let typo = ["typo.toml, line 2: unknown field `max_shar`", "`max_share`"];
    for (line, message) in [
        (format!("{gpoold} --config typo.toml"), typo),
        ("gpoolctl sandbox --config typo.toml -- echo ran".into(), typo),
        ("gpoolctl config check typo.toml".into(), typo),
        (format!("{gpoold} --config absent.toml"), ["absent.toml", "Check the path"]),
        ("gpoold --socket file --state-dir new/state".into(), ["other than a socket", "--socket"]),
        (format!("gpoold --socket new/{}", "x".repeat(200)), ["cannot listen", "shorter path"]),
    ] {
        assert_refused(&node.run(&line), 1, message);
    }
    assert!(!node.folder().join("new").exists());
    assert_eq!(node.run("cat file").ok(), "precious\n");
}

#[test]
fn no_driver() {
    if Command::new("nvidia-smi").output().is_ok() {
        return eprintln!("SKIPPED: this machine has NVIDIA's driver");
    }
    let folder = tempfile::tempdir().unwrap();
    let mut gpoold = Command::new(tools::binary("gpoold"));
    gpoold
        .args(["--config", "/dev/null", "--socket", "s", "--state-dir", "state"])
        .current_dir(&folder);
    assert_refused(&Finished::of(&mut gpoold), 1, ["no NVIDIA driver", "gpoolctl sandbox"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
