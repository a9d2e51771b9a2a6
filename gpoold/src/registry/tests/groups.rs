use super::*;

const LAB: &str = "[groups.lab]\nquota = '60%'\nmemory_ceiling = '10G'\nmembers = ['7001', '7002']";

#[test]
fn a_group_gets_its_quota_back_from_those_who_reserved_it() {
    let mut node = Node::with(1, LAB);
    assert_eq!(node.ask(1, request("a", ["40%", "", ""])).unwrap().notes, [""; 0]);
    assert!(node.ask(2, request("b", ["40%", "", ""])).unwrap().notes[0].contains("will shrink"));
    assert_eq!(node.ask(7001, request("c", ["60%", "", ""])).unwrap().notes, [""; 0]);
    assert_eq!(node.shares(), [20.0, 20.0, 60.0]);
    assert_refused!(node.run(7002, "d", ["1%", "", ""]), TimeTaken);
    node.end("c");
    assert_eq!(node.shares(), [40.0, 40.0]);
}

#[test]
fn a_new_config_regroups_the_jobs_that_run() {
    let mut node = Node::new(1);
    node.run(7001, "a", ["", "", ""]).unwrap();
    node.run(1, "b", ["", "", ""]).unwrap();
    std::fs::write(node.state.path().join("config"), LAB).unwrap();
    node.restart();
    node.registry.regroup(&[(7001, Some("lab".into()))].into());
    assert_eq!(node.shares(), [60.0, 40.0]);
    node.change(ADMIN, "b", share("60%")).unwrap();
    assert_eq!(node.shares(), [50.0, 50.0]);
}

#[test]
fn reservations_stay_under_the_ceilings() {
    let users = "[users]\nmemory_ceiling = '6G'\nmemory_ceilings = { user1 = 'none' }";
    let mut node = Node::with(1, &format!("{LAB}\n{users}"));
    assert_refused!(node.run(7001, "a", ["", "", "7G"]), OverCeiling);
    node.run(7001, "a", ["", "", "6G"]).unwrap();
    assert_refused!(node.run(7002, "b", ["", "", "5G"]), OverCeiling);
    node.run(1, "c", ["", "", "8G"]).unwrap();
    node.change(ADMIN, "a", memory("8G")).unwrap();
}
