//! The device plugin, from the shipped manifest and Containerfile, in a real cluster of one node.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Finished, Machine, USABLE, eventually, tools};

const QUARTER: u64 = USABLE / 4;

#[track_caller]
fn create(machine: &Machine, namespace: &str, name: &str, spec: Value) {
    try_create(machine, namespace, name, spec).ok();
}

fn try_create(machine: &Machine, namespace: &str, name: &str, spec: Value) -> Finished {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace}, "spec": spec});
    submit(machine, &pod)
}

fn submit(machine: &Machine, object: &Value) -> Finished {
    fs::write(machine.share().join("object.json"), object.to_string()).unwrap();
    machine.run("kubectl create --filename /share/object.json")
}

fn container(name: &str, slices: u32, script: &str) -> Value {
    json!({
        "name": name, "image": "localhost/load:1", "imagePullPolicy": "Never", "command": ["sh", "-c", script],
        "resources": {"limits": {"nvidia.com/gpu": slices}},
        "volumeMounts": [{"name": "share", "mountPath": "/share"}],
    })
}

fn pod(container: Value) -> Value {
    let volumes = json!([{"name": "share", "hostPath": {"path": "/share"}}]);
    json!({
        "containers": [container], "volumes": volumes, "restartPolicy": "Never", "hostNetwork": true,
        "terminationGracePeriodSeconds": 0,
    })
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn pods_get_the_slices_that_they_ask_for_and_no_more() {
    let machine = Machine::boot(None, 2);
    machine.load_driver();
    machine.install();
    machine.make_image();
    machine.bring_fetched("kubernetes");
    for file in ["kubernetes/Containerfile", "kubernetes/daemonset.yaml", "tests/containers/podman"]
    {
        machine.bring(&tools::workspace().join(file));
    }
    let up = machine.share().join("up");
    fs::copy(tools::workspace().join("tests/containers/kubernetes"), up).unwrap();
    machine.run("/share/up && kubectl label node node1 gpool=enabled && kubectl create namespace vision").ok();

    let mut set = machine
        .run("kubectl create --filename /share/daemonset.yaml --dry-run=client --output json")
        .json();
    let plugin = &mut set["spec"]["template"]["spec"];
    (plugin["containers"][0]["image"], plugin["hostNetwork"]) =
        (json!("localhost/plugin:1"), json!(true));
    submit(&machine, &set).ok();
    machine
        .run("kubectl create quota gpus --namespace vision --hard requests.nvidia.com/gpu=1")
        .ok();
    let expect = |what: &str, words: &str| {
        let look = || machine.run(&format!("kubectl get {what}")).stdout;
        eventually(look, |seen| seen.contains(words));
    };
    let expect_slices = |count: u32| {
        expect(
            r"node node1 --output 'jsonpath=<{.status.allocatable.nvidia\.com/gpu}>'",
            &format!("<{count}>"),
        );
    };
    let said = |file: &str| fs::read_to_string(machine.share().join(file)).unwrap_or_default();
    expect_slices(8);
    expect("quota --namespace vision", "0/1");

    let report = |file: &str| format!("gpoolctl burn --for 1ms --json >/share/{file}");
    let mut staged = pod(container("main", 3, &report("main")));
    staged["initContainers"] = json!([container("prepare", 2, &report("init"))]);
    // The limits hold even with no daemon.
    machine.run("systemctl stop gpoold.socket gpoold").ok();
    create(&machine, "default", "staged", staged);
    for (file, slices) in [("init", 2), ("main", 3)] {
        eventually(|| said(file), |said| said.contains(&(slices * QUARTER).to_string()));
    }
    machine.run("systemctl start gpoold").ok();
    eventually(|| machine.jobs(), Vec::is_empty);

    let greedy = "gpoolctl burn --allocate 4G 2>/share/greedy; exec gpoolctl burn --allocate 1G";
    let mut small = pod(container("main", 1, greedy));
    let lies = [
        ("LD_PRELOAD", ""),
        ("GPOOL_SOCKET", "/absent"),
        ("GPOOL_MEMORY_LIMITS", ""),
        ("GPOOL_REQUEST", "mark=300000000000000 share=100%"),
    ];
    small["containers"][0]["env"] =
        lies.map(|(name, value)| json!({"name": name, "value": value})).into();
    create(&machine, "vision", "small", small);
    eventually(
        || said("greedy"),
        |said| {
            said.contains("limit is 3.85 GiB") && said.contains("Ask for more of nvidia.com/gpu")
        },
    );
    try_create(&machine, "vision", "more", pod(container("main", 1, "true")))
        .refused("exceeded quota");
    let mut large = pod(container("train", 3, "exec gpoolctl burn --allocate 2G"));
    large["securityContext"] = json!({"runAsUser": 1001});
    create(&machine, "default", "large", large);
    machine.expect_split_by_memory(&[(1, 24.5), (2, 73.5)]);
    let terms =
        |job: &Value| json!([job["id"], job["group"], job["share"], job["memory_limit_bytes"]]);
    let both = [
        json!(["default/large/train", "default", 0.75, 3 * QUARTER]),
        json!(["vision/small/main", "vision", 0.25, QUARTER]),
    ];
    assert_eq!(machine.jobs().iter().map(terms).collect::<Vec<_>>(), both);

    let record = machine.gpu.record();
    let full = &record.gpus.iter().find(|gpu| gpu.memory_used_bytes > 0).unwrap().uuid;
    let stray = format!("CUDA_VISIBLE_DEVICES={full} gpoolctl burn 2>/share/stray; sleep inf");
    create(&machine, "default", "stray", pod(container("main", 2, &stray)));
    eventually(
        || said("stray"),
        |said| said.contains("Kubernetes did not give this container GPU"),
    );

    machine.run("systemctl restart test-kubelet gpoold").ok();
    let log = || machine.run("cat /var/log/pods/kube-system_gpool-*/plugin/*.log").stdout;
    eventually(log, |log| log.matches("registered nvidia.com/gpu").count() >= 2);
    expect_slices(8);
    machine.expect_split_by_memory(&[(1, 24.5), (2, 73.5)]);

    // Three slices are free, but on two GPUs.
    machine.run("kubectl delete pod --namespace vision small").ok();
    eventually(|| machine.job("vision/small/main"), Value::is_null);
    create(&machine, "default", "split", pod(container("main", 3, "true")));
    expect("pod split --output 'jsonpath={.status.message}'", "no GPU on this node has 3 free");

    create(&machine, "default", "wide", pod(container("main", 4, "true")));
    expect("pod wide --output 'jsonpath={.status.conditions}'", "Insufficient nvidia.com/gpu");

    machine.gpu.raise_xid(machine.gpu.permitted_gpus()[1], 79).unwrap();
    expect_slices(4);
    machine.run("gpoolctl undrain 1").ok();
    expect_slices(8);
}
