use std::time::Duration;

use super::*;

fn for_an_hour(text: &str) -> Change {
    Change::Share(text.parse().unwrap(), Some(Duration::from_secs(3600)))
}

fn an_hour_later(node: &mut Node) -> Vec<f64> {
    node.restart();
    for Expiries { by_admin, by_owner } in
        node.registry.jobs.values_mut().map(|it| &mut it.expiries)
    {
        by_admin.iter_mut().chain(by_owner).for_each(|expiry| expiry.at = 0);
    }
    node.registry.refresh();
    node.shares()
}

#[test]
fn a_share_goes_back_to_what_was_before_the_first_passing_change() {
    let mut node = Node::new(1);
    node.run(1, "a", ["30%", "", ""]).unwrap();
    node.run(2, "b", ["", "", ""]).unwrap();
    for (job, share) in [("a", "60%"), ("a", "70%"), ("b", "10%")] {
        node.change(ADMIN, job, for_an_hour(share)).unwrap();
    }
    node.restart();
    assert_eq!(node.shares(), [70.0, 10.0]);
    assert_eq!(an_hour_later(&mut node), [30.0, 70.0]);
    assert_refused!(node.change(1, "a", share("31%")), AboveGrant);
}

#[test]
fn only_an_administrator_can_make_an_administrators_change_last() {
    for (by, after) in [(1, 30.0), (ADMIN, 70.0)] {
        let mut node = Node::new(1);
        node.run(1, "a", ["30%", "", ""]).unwrap();
        node.change(ADMIN, "a", for_an_hour("70%")).unwrap();
        node.change(by, "a", share("70%")).unwrap();
        assert_eq!(an_hour_later(&mut node), [after]);
    }
}

#[test]
fn what_an_owner_lent_comes_back_when_it_is_free() {
    let mut node = Node::new(1);
    node.run(1, "a", ["50%", "", ""]).unwrap();
    node.change(1, "a", for_an_hour("10%")).unwrap();
    node.run(1, "b", ["40%", "", ""]).unwrap();
    assert_eq!(an_hour_later(&mut node), [10.0, 40.0]);
    node.end("b");
    assert_eq!(node.shares(), [50.0]);
}
