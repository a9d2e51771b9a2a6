//! Interactive and background jobs.

use crate::harness::Node;

#[test]
fn a_background_job_has_only_what_is_left_and_stays_so_after_a_restart() {
    let mut node = Node::alone();
    let mut spare = node.burn("--name spare --priority background", "");
    node.expect_split(&[(&spare, 100.0)], 3.0);
    let main = node.burn("--name main --share 10%", "");
    node.expect_split(&[(&spare, 0.0), (&main, 100.0)], 1.0);

    node.kill_daemon();
    node.start_daemon();
    assert_eq!(node.job("spare")["priority"], "background");
    node.run("gpoolctl set-cap main 40%").quiet();
    node.expect_split(&[(&spare, 60.0), (&main, 40.0)], 3.0);

    node.run("gpoolctl set-cap main none && gpoolctl set-priority spare normal").quiet();
    node.expect_split(&[(&spare, 90.0), (&main, 10.0)], 3.0);
    spare.assert_untroubled();
}

#[test]
fn an_interactive_job_goes_first_only_within_its_share() {
    let node = Node::alone();
    let hogs = [(); 3].map(|()| node.burn("--share 25%", "--kernel 200us"));
    let terms = "--name chat --share 25% --priority interactive";
    // Alone it uses a sixth of the GPU. Behind a turn for each hog it would have a tenth.
    let light = node.burn(terms, "--kernel 1ms --burst 1 --gap 5ms");
    let got = node.split(&[&light])[0];
    assert!(got > 13.0, "it got {got:.1}%");
    drop(light);
    let heavy = node.burn(terms, "");
    node.expect_split(&[(&heavy, 25.0), (&hogs[0], 25.0)], 2.5);
}
