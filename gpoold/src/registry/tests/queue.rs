use super::*;

const OPEN: &str = "[users]\nmax_share = '100%'\nmax_memory = '100%'\n";

fn waiting(name: &str, share: &str, gpus: usize) -> Request {
    let ticket = Some(JobId(fastrand::u64(gpool_api::asked::MARKS)));
    Request { ticket, count: Some(gpus), ..request(name, [share, "", ""]) }
}

impl Node {
    fn wait(&mut self, uid: u32, name: &str, share: &str) {
        self.ask(uid, waiting(name, share, 1)).unwrap();
    }

    fn line(&self) -> Vec<String> {
        self.registry.queue().waiting.into_iter().map(|waiter| waiter.id).collect()
    }
}

#[test]
fn several_gpus_are_picked_from_those_with_room() {
    let mut node = Node::new(3);
    node.ask(ADMIN, Request { gpus: vec!["1".into()], ..request("a", ["80%", "", ""]) }).unwrap();
    let of = |count| Request { count: Some(count), ..request("b", ["30%", "", ""]) };
    assert_refused!(node.ask(1, of(4)), TooFewGpus);
    assert_refused!(node.ask(1, of(3)), TooFewFit);
    let places = node.ask(1, of(2)).unwrap().places;
    assert_eq!(places.iter().map(|it| &it.gpu_uuid).collect::<Vec<_>>(), ["GPU-0", "GPU-2"]);
}

#[test]
fn a_request_that_could_never_start_is_refused_and_one_for_a_closed_gpu_waits() {
    let mut node = Node::new(1);
    assert_refused!(node.ask(1, waiting("a", "51%", 1)), OverQuota);
    assert_refused!(node.ask(1, waiting("a", "10%", 2)), TooFewGpus);
    let admin = node.caller(ADMIN);
    node.registry.drain(&admin, "0", true).unwrap();
    node.wait(1, "a", "10%");
    assert_refused!(node.run(2, "a", ["", "", ""]), NameTaken);
    node.registry.drain(&admin, "0", false).unwrap();
    node.registry.refresh();
    assert_eq!(node.shares(), [10.0]);
}

#[test]
fn groups_under_their_quota_go_first_and_then_those_who_have_used_least() {
    let mut node = Node::with(1, "[groups.lab]\nquota = '20%'\nmembers = ['7001']");
    node.run(ADMIN, "full", ["100%", "", ""]).unwrap();
    node.registry.lately.users.extend([(1, 500.0), (2, 5.0), (7001, 900.0)]);
    node.registry.refresh();
    for (uid, name) in
        [(1, "heavy"), (2, "light"), (3, "new"), (4, "newer"), (7001, "lab"), (7001, "lab2")]
    {
        node.wait(uid, name, "50%");
    }
    node.restart();
    assert_eq!(node.line(), ["lab", "lab2", "new", "newer", "light", "heavy"]);
    node.end("new");
    node.end("full");
    assert_eq!(node.line(), ["light", "heavy", "lab2"]);
}

#[test]
fn room_is_kept_for_a_large_request_and_only_where_it_needs_it() {
    let mut node = Node::with(3, OPEN);
    for name in ["a", "b", "c"] {
        node.run(1, name, ["30%", "", ""]).unwrap();
    }
    node.ask(2, waiting("large", "100%", 2)).unwrap();
    assert_eq!(node.run(3, "beside", ["70%", "", ""]).unwrap(), "GPU-2");
    let direct = Request { gpus: vec!["0".into()], ..request("direct", ["10%", "", ""]) };
    assert_refused!(node.ask(3, direct), Earmarked);
    node.wait(2, "small", "10%");
    node.end("a");
    assert_eq!(node.line(), ["large", "small"]);
    node.end("b");
    assert_eq!(node.line(), ["small"]);
}

#[test]
fn a_large_request_is_not_starved_by_users_who_have_used_less() {
    let mut node = Node::with(1, OPEN);
    node.run(9, "0", ["40%", "", ""]).unwrap();
    node.registry.lately.add(1, 1e6);
    node.wait(1, "large", "100%");
    let starts = |small: &u32| {
        node.wait(100 + small, &small.to_string(), "40%");
        node.end(&(small - 1).to_string());
        node.registry.job("large").is_ok()
    };
    assert_eq!((1..20).find(starts), Some(5));
}

#[test]
fn one_who_waits_for_their_own_allowance_holds_nobody_else_up() {
    let mut node = Node::new(1);
    node.run(1, "a", ["30%", "", ""]).unwrap();
    node.wait(1, "b", "50%");
    assert_refused!(node.run(1, "c", ["20%", "", ""]), Earmarked);
    node.run(2, "d", ["50%", "", ""]).unwrap();
    node.end("a");
    assert_eq!(node.shares(), [50.0, 50.0]);
}

#[test]
fn a_ticket_is_good_only_for_its_own_process() {
    let mut node = Node::new(1);
    node.run(ADMIN, "full", ["100%", "", ""]).unwrap();
    let (owner, asked) = (node.caller(1), Request { name: None, ..waiting("", "10%", 1) });
    for is_waiting in [true, false] {
        assert_eq!(node.registry.start(&owner, &asked).unwrap().waiting.is_some(), is_waiting);
        assert_refused!(node.ask(1, asked.clone()), TicketTaken);
        is_waiting.then(|| node.end("full"));
    }
}
