use gpool_wire::grant::{Grant, Slice};

use super::*;

#[test]
fn an_ordinary_user_reserves_half_of_a_gpu_over_all_their_jobs() {
    let mut node = Node::new(1);
    node.run(1, "a", ["30%", "", "6G"]).unwrap();
    assert_refused!(node.run(1, "b", ["21%", "", ""]), OverQuota);
    assert_refused!(node.run(1, "b", ["", "", "3G"]), OverQuota);
    node.run(1, "b", ["20%", "", "2G"]).unwrap();
    node.run(2, "c", ["50%", "", "50%"]).unwrap();
}

#[test]
fn nobody_is_admitted_to_more_than_is_free() {
    let mut node = Node::new(1);
    node.run(ADMIN, "a", ["80%", "", "15G"]).unwrap();
    assert_refused!(node.run(ADMIN, "b", ["21%", "", ""]), TimeTaken);
    assert_refused!(node.run(ADMIN, "b", ["", "", "1025M"]), MemoryTaken);
    assert_refused!(node.run(ADMIN, "b", ["", "", "100M"]), TooSmallForContext);
    assert_refused!(node.run(ADMIN, "a", ["", "", ""]), NameTaken);
    assert_eq!(node.registry.jobs.len(), 1);
    node.run(ADMIN, "b", ["20%", "", "1G"]).unwrap();
    assert_refused!(node.change(ADMIN, "b", memory("2G")), MemoryTaken);
}

#[test]
fn unmanaged_memory_is_not_handed_out() {
    let mut node = Node::new(1);
    let stranger = node.caller(7).process.pid;
    let processes = [(stranger, Some(10 * GIB))].into();
    let gpu = Seen { sample: Sample { processes, ..Sample::default() }, ..seen(0) };
    node.registry.observe(Reading { gpus: vec![gpu], trouble: vec![] });
    assert_refused!(node.run(ADMIN, "a", ["", "", "7G"]), MemoryTaken);
    node.run(ADMIN, "a", ["", "", "6G"]).unwrap();
}

#[test]
fn jobs_spread_over_the_gpus_that_have_room() {
    let mut node = Node::new(2);
    assert_eq!(node.run(ADMIN, "a", ["90%", "", ""]).unwrap(), "GPU-0");
    assert_eq!(node.run(ADMIN, "b", ["", "", ""]).unwrap(), "GPU-1");
    assert_eq!(node.run(ADMIN, "c", ["20%", "", ""]).unwrap(), "GPU-1");
    assert_eq!(node.run(ADMIN, "d", ["20%", "", ""]).unwrap(), "GPU-1");
}

#[test]
fn an_owner_may_lower_and_put_back_but_not_raise() {
    let mut node = Node::new(1);
    node.run(1, "a", ["30%", "60%", "4G"]).unwrap();
    let cap = |text: &str| Change::Cap(text.parse().ok());
    for change in [share("10%"), share("30%"), cap("5%"), cap("60%"), memory("1G"), memory("25%")] {
        node.change(1, "a", change).unwrap();
        assert_refused!(node.change(2, "a", change), NotYours);
    }
    for change in [share("31%"), cap("61%"), cap("none"), memory("5G"), memory("none")] {
        assert_refused!(node.change(1, "a", change), AboveGrant);
    }
}

#[test]
fn what_an_owner_gave_up_cannot_be_used_twice() {
    let mut node = Node::new(1);
    node.run(1, "a", ["50%", "", ""]).unwrap();
    node.change(1, "a", share("10%")).unwrap();
    node.run(1, "b", ["40%", "", ""]).unwrap();
    assert_refused!(node.change(1, "a", share("50%")), OverQuota);
}

#[test]
fn an_owner_cannot_undo_an_administrators_change() {
    let mut node = Node::new(1);
    node.run(1, "a", ["30%", "", ""]).unwrap();
    node.change(ADMIN, "a", share("10%")).unwrap();
    assert_refused!(node.change(1, "a", share("30%")), AboveGrant);

    node.change(1, "a", Change::Paused(true)).unwrap();
    node.change(1, "a", Change::Paused(false)).unwrap();
    node.change(ADMIN, "a", Change::Paused(true)).unwrap();
    node.change(1, "a", Change::Paused(true)).unwrap();
    assert_refused!(node.change(1, "a", Change::Paused(false)), PausedByAdmin);
    node.change(ADMIN, "a", Change::Paused(false)).unwrap();
}

#[test]
fn a_job_that_has_just_ended_keeps_no_other_from_starting() {
    let mut node = Node::new(1);
    node.run(ADMIN, "a", ["100%", "", ""]).unwrap();
    node.registry.fresh_until = Instant::now() + std::time::Duration::from_secs(600);
    let mut ended = node.processes.pop().unwrap();
    ended.kill().unwrap();
    ended.wait().unwrap();
    node.run(ADMIN, "a", ["100%", "", ""]).unwrap();
}

#[test]
fn a_job_that_has_just_ended_leaves_its_room_to_a_process_that_joins() {
    let mut node = Node::with(1, "default_profile = 'half'");
    node.run(ADMIN, "a", ["100%", "", ""]).unwrap();
    let mut ended = node.processes.pop().unwrap();
    let caller = node.caller(1);
    let hello = gpool_wire::handshake::Hello { gpu_uuid: "GPU-0".into(), ..Default::default() };
    let mut reserves = || {
        let (_, job) = node.registry.place_afresh(&caller, &hello).unwrap();
        job.reserved_on("GPU-0").share.is_some()
    };
    assert!(!reserves());
    ended.kill().unwrap();
    ended.wait().unwrap();
    assert!(reserves());
}

#[test]
fn an_owner_may_lower_a_priority_and_put_it_back_but_not_raise_it() {
    let mut node = Node::new(1);
    node.run(1, "a", ["30%", "", ""]).unwrap();
    assert_refused!(node.change(1, "a", Change::Priority(Priority::Interactive)), AboveGrant);
    assert_refused!(node.change(2, "a", Change::Priority(Priority::Background)), NotYours);
    node.change(1, "a", Change::Priority(Priority::Background)).unwrap();
    node.change(1, "a", Change::Priority(Priority::Normal)).unwrap();
    node.change(ADMIN, "a", Change::Priority(Priority::Background)).unwrap();
    assert_refused!(node.change(1, "a", Change::Priority(Priority::Normal)), AboveGrant);
}

#[test]
fn an_owner_may_take_back_what_an_administrator_granted_beyond_the_quota() {
    let mut node = Node::new(1);
    node.run(1, "a", ["30%", "", "2G"]).unwrap();
    for [granted, lower] in [[share("70%"), share("10%")], [memory("12G"), memory("1G")]] {
        node.change(ADMIN, "a", granted).unwrap();
        node.change(1, "a", lower).unwrap();
        node.change(1, "a", granted).unwrap();
    }
    node.change(1, "a", share("10%")).unwrap();
    node.run(1, "b", ["40%", "", ""]).unwrap();
    assert_refused!(node.change(1, "a", share("70%")), OverQuota);
}

#[test]
fn a_later_process_with_a_members_pid_is_no_member() {
    let mut node = Node::new(1);
    node.run(1, "a", ["30%", "", ""]).unwrap();
    let member = *node.registry.job("a").unwrap().processes.first().unwrap();
    assert!(node.registry.job_of(member, 1).is_some());
    assert!(node.registry.job_of(Process { started: member.started + 1, ..member }, 1).is_none());
}

#[test]
fn an_ordinary_user_has_only_so_many_jobs() {
    let mut node = Node::new(1);
    node.registry.config.users.max_jobs = 1;
    for (uid, name) in [(1, "a"), (2, "b"), (ADMIN, "c"), (ADMIN, "d")] {
        node.run(uid, name, ["", "", ""]).unwrap();
    }
    assert_refused!(node.run(1, "e", ["", "", ""]), TooManyJobs);
}

#[test]
fn a_gpu_is_let_go_of_only_when_it_is_drained_and_empty() {
    let mut node = Node::new(2);
    node.run(ADMIN, "a", ["", "", ""]).unwrap();
    let [admin, user] = [ADMIN, 1].map(|uid| node.caller(uid));
    assert_refused!(node.registry.drain(&user, "1", true), AdminOnly);
    for gpu in ["0", "1"] {
        node.registry.drain(&admin, gpu, true).unwrap();
    }
    assert_eq!(node.registry.orders().release, ["GPU-1".into()].into());
    assert_refused!(node.run(ADMIN, "b", ["", "", ""]), Closed);
}

#[test]
fn a_card_that_has_been_replaced_gives_way_to_the_new_one() {
    let mut node = Node::new(1);
    let new = Seen { card: Card { uuid: "GPU-new".into(), ..seen(0).card }, ..seen(0) };
    node.registry.observe(Reading { gpus: vec![new], trouble: vec![] });
    assert_eq!(node.run(ADMIN, "a", ["", "", ""]).unwrap(), "GPU-new");
    assert_eq!(node.registry.gpu("0").unwrap().card.uuid, "GPU-new");
    assert_eq!(node.registry.status(None).unwrap().gpus.len(), 1);
}

#[test]
fn a_grant_is_always_admitted_with_its_own_terms_on_each_gpu() {
    let mut node = Node::new(2);
    node.run(ADMIN, "81", ["100%", "", ""]).unwrap();
    let slice = |index, shards| Slice {
        uuid: format!("GPU-{index}"),
        shards: Some(shards),
        of: 8,
        memory: None,
    };
    let grant = Grant {
        key: 5,
        id: "81".into(),
        uid: 1,
        slices: vec![slice(0, 2), slice(1, 6)],
        ..Grant::default()
    };
    let file = node.state.path().join("81.grant");
    std::fs::write(&file, grant.to_string()).unwrap();
    node.registry.refresh();

    let terms = |node: &Node| {
        let gpus = node.registry.status(Some("81")).unwrap().gpus;
        let own = gpus.into_iter().flat_map(|gpu| gpu.jobs).filter(|job| job.id == "81");
        own.map(|job| (job.stated_share.unwrap(), job.memory_limit_bytes.unwrap() / GIB))
            .collect::<Vec<_>>()
    };
    assert_eq!(terms(&node), [(0.25, 4), (0.75, 12)]);
    node.change(ADMIN, "81", share("50%")).unwrap();
    assert_eq!(terms(&node), [(0.5, 4), (0.5, 12)]);

    std::fs::remove_file(file).unwrap();
    node.registry.refresh();
    assert_refused!(node.registry.status(Some("81")), NoSuchJob);
    assert_eq!(node.registry.jobs.len(), 1, "the job that had the id lives on under another");
    assert!(!node.registry.usage("81").unwrap().runs[0].running);
}
