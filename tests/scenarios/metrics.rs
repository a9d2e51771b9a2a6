//! Prometheus metrics.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::harness::{Machine, Node, eventually, tools};

fn get(address: &str, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: gpool\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn sum(text: &str, name: &str) -> f64 {
    let samples = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn the_jobs_times_add_up_to_the_cards() {
    let node = Node::alone();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let group = format!("[groups.'a\"\\b']\nmembers = ['{}']", nix::unistd::getuid());
    let config = |enabled| format!("[metrics]\nenabled = {enabled}\nlisten = '{address}'\n{group}");
    node.configure(&config(true));
    let warnings = || node.status()["warnings"].to_string();
    eventually(warnings, |warnings| warnings.contains("cannot serve metrics"));
    drop(taken);
    eventually(warnings, |warnings| warnings == "[]");

    let _silent = TcpStream::connect(&address).unwrap();
    for mut job in [("a", "30%"), ("b", "70%")]
        .map(|(name, share)| node.burn(&format!("--name {name} --share {share}"), "--for 1s"))
    {
        job.finish().ok();
    }
    node.run("gpoolctl run --name a -- gpoolctl burn --work 200ms && gpoolctl status").ok();
    let text = get(&address, "/metrics");
    let ran: u64 = node.gpu.record().gpus[0].processes.iter().map(|it| it.run_ns).sum();
    let card = sum(&text, "gpool_gpu_busy_seconds_total");
    assert!((card / (ran as f64 / 1e9) - 1.0).abs() < 0.04, "{card} {ran}");
    for scope in ["job", "user", "group"] {
        assert!(
            (sum(&text, &format!("gpool_{scope}_gpu_seconds_total")) - card).abs() < 1e-6,
            "{text}"
        );
    }
    assert!(text.contains(r#"group="a\"\\b",job_id="b"}"#), "{text}");
    assert!(get(&address, "/").starts_with("HTTP/1.1 404"));

    node.configure(&config(false));
    eventually(|| TcpStream::connect(&address), Result::is_err).unwrap_err();
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn prometheus_scrapes_the_service_and_the_alert_rules_work() {
    const RULES: &str = "/usr/share/gpool/alerts.yml";
    let machine = Machine::new();
    let [prometheus, promtool] = ["prometheus", "promtool"]
        .map(|it| machine.bring(&tools::fetched(&format!("prometheus/usr/bin/{it}"))));
    machine.run("ip link set lo up && gpoolctl status").ok();
    let listening = || machine.run("ss -Hltn | awk '{print $4}'").ok();
    assert_eq!(listening(), "");
    machine.configure("[metrics]\nenabled = true\n[groups.user1]\nquota = '10%'");
    eventually(listening, |sockets| sockets == "127.0.0.1:9835\n");
    let _job = machine
        .busy("user1", "exec gpoolctl run --name a --profile half --cap 80% -- gpoolctl burn");

    let fetch = "python3 -c 'import http.client as h; c = h.HTTPConnection(\"127.0.0.1:9835\"); \
                 c.request(\"GET\", \"/metrics\"); print(c.getresponse().read().decode(), end=\"\")'";
    let text = machine
        .run(&format!(
            "{fetch} >/share/text && {promtool} check metrics </share/text && cat /share/text"
        ))
        .quiet();
    let rules = machine.run(&format!("cat {RULES}")).ok();
    let names = rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|it| it.starts_with("gpool_"));
    names.for_each(|name| {
        assert!(text.contains(&format!("# TYPE {name} ")), "{name} is not in {text}")
    });
    let cases = machine.bring(&tools::workspace().join("tests/system/alerts.yml"));
    machine.run(&format!("{promtool} check rules {RULES} && {promtool} test rules {cases}")).ok();

    let config = format!(
        "global: {{scrape_interval: 500ms, evaluation_interval: 500ms}}\nrule_files: [{RULES}]\n\
         scrape_configs: [{{job_name: gpool, static_configs: [{{targets: ['127.0.0.1:9835']}}]}}]"
    );
    std::fs::write(machine.share().join("prometheus.yml"), config).unwrap();
    let options = "--config.file /share/prometheus.yml --storage.tsdb.path /tmp/tsdb --web.listen-address 127.0.0.1:9090";
    let _server = machine.start_as("user2", &format!("exec {prometheus} {options}"));
    let expect = |query: &str| {
        let ask =
            || machine.run(&format!("{promtool} query instant http://127.0.0.1:9090 '{query}'"));
        eventually(ask, |answer| answer.stdout.contains("=>"));
    };
    expect(
        r#"abs(irate(gpool_job_gpu_seconds_total{job_id="a",user="user1",group="user1"}[5s]) - 0.8) < 0.05"#,
    );
    machine.gpu.raise_xid(machine.gpu.permitted_gpus()[0], 79).unwrap();
    expect(r#"ALERTS{alertname="GpoolGpuFaulty",alertstate="firing"}"#);
}
