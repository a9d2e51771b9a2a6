//! The harness's check of a split fails when the split is wrong.

use crate::harness::Node;

#[test]
#[should_panic(expected = "not within 3 points of [30.0, 70.0]")]
fn weights_of_40_and_60_do_not_pass_for_30_and_70() {
    let node = Node::alone();
    let (a, b) = (node.burn("--share 40%", ""), node.burn("--share 60%", ""));
    node.expect_split(&[(&a, 30.0), (&b, 70.0)], 3.0);
}

#[test]
#[should_panic(expected = "not within 3 points of [30.0, 70.0]")]
fn the_driver_alone_does_not_pass_for_30_and_70() {
    let node = Node::alone();
    let [a, b] = [(); 2].map(|()| node.busy("exec gpoolctl burn"));
    node.expect_split(&[(&a, 30.0), (&b, 70.0)], 3.0);
}

#[test]
#[should_panic(expected = "not within 3 points of [30.0, 70.0]")]
fn a_split_that_comes_right_too_late_does_not_pass() {
    let node = Node::alone();
    let (a, b) = (node.burn("--name a --share 70%", ""), node.burn("--name b --share 30%", ""));
    let _change = node.start("sleep 2.5 && gpoolctl set-share a 30% && gpoolctl set-share b 70%");
    node.expect_split(&[(&a, 30.0), (&b, 70.0)], 3.0);
}
