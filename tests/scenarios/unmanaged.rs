//! Processes that are on a GPU without the shim.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;

use crate::harness::{Node, Running, eventually};

fn is_stopped(process: &Running) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap().contains(") T ")
}

#[test]
fn the_site_reports_stops_or_kills_them_and_spares_the_rest() {
    let node = Node::new();
    node.run("ln -s \"$(command -v gpoolctl)\" Xorg; ln -s Xorg \"$(printf 'a\\033[2J\\nb')\"")
        .quiet();
    let mut stranger = node.busy("exec ./a?[[]* burn --allocate 10G");
    let mut spared = [node.busy("exec ./Xorg burn"), node.burn("", "")];
    let state = |process: &Running| {
        let all = node.status()["gpus"][0]["unmanaged"].as_array().unwrap().clone();
        all.into_iter().find(|it| it["pid"] == process.pid()).unwrap_or_default()["state"].clone()
    };
    eventually(
        || [state(&stranger), state(&spared[0])],
        |states| *states == ["reported", "allowed"],
    );
    node.run("gpoolctl run --memory 6G -- true").refused("less than 6 GiB");

    let policy =
        |mode, action| format!("mode = '{mode}'\n[unmanaged]\naction = '{action}'\ngrace = '0s'");
    node.configure(&policy("observe", "kill"));
    node.expect_log(r#"name="a\u{1b}[2J\nb" action=Report not_done="Kill""#);
    node.configure(&policy("enforce", "stop"));
    eventually(|| (is_stopped(&stranger), state(&stranger)), |it| it.0 && it.1 == "stopped");
    stranger.signal(Signal::SIGCONT);
    eventually(|| is_stopped(&stranger), |stopped| *stopped);
    node.configure(&policy("enforce", "report"));
    eventually(|| is_stopped(&stranger), |stopped| !stopped);

    node.configure(&policy("enforce", "kill"));
    assert_eq!(stranger.finish().status.signal(), Some(Signal::SIGKILL as i32));
    spared.iter_mut().for_each(Running::assert_untroubled);
}
