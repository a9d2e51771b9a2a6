//! Every way of finding the driver leads to the shim.

use crate::harness::{Node, Running, eventually, tools};

const TERMS: &str = "--name a --cap 30% --memory 2G";

fn build(node: &Node) {
    let linked = format!("-DLINKED -L{} -lcuda", node.driver_folder());
    tools::compile(&node.folder(), "routes.c", "routes", "");
    tools::compile(&node.folder(), "routes.c", "linked", &linked);
    tools::compile(&node.folder(), "routes.c", "plugin.so", &format!("-shared {linked}"));
}

#[track_caller]
fn assert_held(node: &Node, job: &Running, output: &str) {
    assert_eq!(job.stdout(), output);
    node.expect_split(&[(job, 30.0)], 3.0);
}

#[test]
fn each_route_is_held_to_its_cap_and_its_limit() {
    let node = Node::alone();
    build(&node);
    let by_path = format!("routes path {}/libcuda.so.1", node.driver_folder());
    for route in [
        "linked linked",
        "routes plugin ./plugin.so",
        "routes name",
        "routes unversioned",
        &by_path,
        "routes default",
        "routes next",
        "routes resolver",
        "routes resolver-v1",
        "routes resolver-again",
        "routes resolver-per-thread",
    ] {
        println!("{route}");
        assert_held(
            &node,
            &node.busy(&format!("exec gpoolctl run {TERMS} -- ./{route}")),
            "2048 2\n",
        );
    }
}

#[test]
fn a_deep_bound_plugin_escapes_and_is_shown_as_unmanaged() {
    let node = Node::new();
    build(&node);
    let job = node.busy(&format!("exec gpoolctl run {TERMS} -- ./routes deep-plugin ./plugin.so"));
    eventually(|| node.status()["gpus"][0]["unmanaged"][0]["pid"].clone(), |pid| *pid == job.pid());
}

#[test]
fn another_interposer_works_on_either_side_of_the_shim() {
    let node = Node::alone();
    build(&node);
    let shim = node.shim();
    tools::compile(&node.folder(), "interposer.c", "plain.so", "-shared");
    tools::compile(&node.folder(), "interposer.c", "dlsym.so", "-shared -Wl,-Bsymbolic -DDLSYM");
    for (other, route) in [("./plain.so", "linked linked"), ("./dlsym.so", "routes name")] {
        for preload in [format!("{shim}:{other}"), format!("{other}:{shim}")] {
            println!("{preload} {route}");
            let start = |terms| {
                node.busy(&format!(
                    "exec gpoolctl run {terms} -- env LD_PRELOAD={preload} ./{route}"
                ))
            };
            assert_held(&node, &start("--cap 30% --memory 4G"), "interposed\n4096 0\n");
            assert!(start(TERMS).stdout().ends_with("2048 2\n"));
        }
    }
}

#[test]
fn a_second_copy_of_the_shim_charges_nothing_again() {
    let node = Node::alone();
    node.run(&format!("cp {} twin.so", node.shim())).quiet();
    let twins = "sh -c 'LD_PRELOAD=$LD_PRELOAD:./twin.so exec gpoolctl burn'";
    let job = node.busy(&format!("exec gpoolctl run --name a --share 30% -- {twins}"));
    let neighbour = node.burn("--share 70%", "");
    node.expect_split(&[(&job, 30.0), (&neighbour, 70.0)], 2.0);
    assert_eq!(node.job("a")["pids"], serde_json::json!([job.pid()]));
}
