//! Real Apptainer and podman, with the simulated GPU and the load inside an image that has glibc 2.17.

use std::fs;

use serde_json::json;

use crate::harness::{Cluster, Machine, USABLE, eventually, tools};

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn a_job_keeps_its_terms_inside_apptainer_under_run_and_under_slurm() {
    let cluster = Cluster::new("", "/share/adopt");
    cluster.make_image();
    cluster.bring_fetched("apptainer");
    // With such a name, --nv brings the simulated driver's file in with the device files.
    let node = "/dev/nvidia-simulated";
    cluster
        .run(&format!(
            "cp -a /share/nvidia? /dev && touch {node} && mount --bind /share/node {node}"
        ))
        .ok();
    let site = format!("export PATH=$PATH:/share/apptainer/bin APPTAINERENV_SIMGPU_NODE={node}");
    let inside = |options: &str, load: &str| {
        format!("apptainer exec --nv {options} /tmp/built gpoolctl burn {load}")
    };
    let run =
        |terms: &str, command: &str| format!("{site}; exec gpoolctl run {terms} -- {command}");

    let build = "/share/apptainer/bin/apptainer build --sandbox /tmp/built /tmp/image";
    cluster.run_as("user1", &format!("gpoolctl run -- {build} && chmod -R a+rX /tmp/built")).ok();
    let brief = run("--memory 2G", &inside("", "--for 1ms --json"));
    assert_eq!(cluster.run_as("user1", &brief).json()["memory_total_bytes"], 2u64 << 30);
    let a = cluster.start_as(
        "user1",
        &run("--name a --gpu 1 --share 15% --memory 2G", &inside("--cleanenv", "--allocate 1G")),
    );
    let b = cluster.start_as(
        "user2",
        &run(
            "--name b --gpu 1 --share 45%",
            &inside("--contain --ipc --cleanenv", "--allocate 2G"),
        ),
    );
    cluster.expect_split_by_memory(&[(1, 24.5), (2, 73.5)]);
    cluster
        .run("systemctl restart gpoold && gpoolctl set-share a 45% && gpoolctl set-share b 15%")
        .ok();
    cluster.expect_split_by_memory(&[(1, 73.5), (2, 24.5)]);
    for options in ["", "--cleanenv"] {
        cluster
            .run_as("user1", &run("--memory 2G", &inside(options, "--allocate 2G")))
            .refused("the job's memory limit is 2 GiB");
    }
    let writes = "apptainer exec --writable /tmp/built true";
    cluster.run_as("user1", &run("", writes)).ok();
    drop((a, b));

    let musl = "musl-gcc -xc - -o /tmp/musl/bin/hello && cp -L /lib/ld-musl-* /tmp/musl/lib";
    cluster
        .run(&format!("mkdir -p /tmp/musl/bin /tmp/musl/lib && cp /bin/busybox /tmp/musl/bin/sh && echo 'int main() {{}}' | {musl}"))
        .ok();
    cluster.run_as("user1", &run("", "apptainer exec /tmp/musl hello")).ok();

    let script = |load| format!("{site}\n{load}");
    let greedy = format!(
        "{} || true\n{}",
        inside("--cleanenv", "--allocate 5G"),
        inside("--cleanenv", "--allocate 3G")
    );
    let small = cluster.submit("user1", "--gres shard:30", &script(greedy));
    cluster.submit(
        "user2",
        "--gres shard:70",
        &script(format!("srun {}", inside("--cleanenv", "--allocate 4G"))),
    );
    cluster.expect_output(&small, "the job's memory limit is 4.62 GiB");
    cluster.expect_split_by_memory(&[(3, 29.5), (4, 69.0)]);
    assert_eq!(cluster.job(&small)["unenforced"], json!([]));
    cluster.cancel_all();

    // A job's variables reach the jobs that it submits, whose nodes may not have gpool.
    let next = "APPTAINER_CONTAINLIBS=$APPTAINER_CONTAINLIBS,/lib/libcuda.so.1 \
                sbatch --hold --parsable --output /share/%j --wrap \
                'apptainer --silent exec /tmp/built busybox ls /.singularity.d/libs'";
    let first = cluster.submit("user1", "--gres shard:30", &script(next.into()));
    let next = cluster.finish(&first).lines().next().unwrap().to_owned();
    cluster.run(&format!("dpkg --purge gpool && scontrol release {next}")).ok();
    let output = cluster.finish(&next);
    assert!(output.ends_with("libcuda.so.1\n") && !output.contains("libgpool"), "{output}");
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn podman_takes_a_slice_by_name_beside_nvidias_device() {
    let machine = Machine::new();
    machine.make_image();
    let podman = machine.bring(&tools::workspace().join("tests/containers/podman"));
    let mount =
        |from: &str, to: &str| json!({"hostPath": from, "containerPath": to, "options": ["bind"]});
    let edits = json!({"env": ["SIMGPU_NODE=/share/node"], "mounts": [
        mount("/usr/lib/libcuda.so.1", "/lib64/libcuda.so.1"),
        mount("/share/node", "/share/node"),
    ]});
    let nvidias = json!({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [{"name": "0", "containerEdits": edits}]});
    fs::write(machine.share().join("nvidia.json"), nvidias.to_string()).unwrap();
    machine.configure("[profiles.most]\nshare = '75%'\nmemory = '8G'\n[profiles.'not for CDI']");
    let generated = machine.run(
        "gpoolctl cdi generate --output /etc/cdi/gpool.json && cp /share/nvidia.json /etc/cdi",
    );
    assert!(
        generated.status.success() && generated.stderr.contains("\"not for CDI\" is left out"),
        "{generated:?}"
    );
    machine
        .run(&format!(
            "tar -C /tmp/image -cf /tmp/tar . && {podman} import /tmp/tar localhost/load"
        ))
        .ok();

    let start = |options: &str, command: &str| {
        let devices = "--device nvidia.com/gpu=0 --device gpool/slice";
        let id = machine
            .run(&format!("{podman} run --detach {devices}={options} localhost/load {command}"))
            .ok();
        id[..12].to_owned()
    };
    let exec =
        |what: &str| machine.run(&format!("{podman} exec --env SIMGPU_NODE=/share/node {what}"));
    let a = start(
        "quarter --user 1001 --env LD_PRELOAD= --env GPOOL_SOCKET=/absent",
        "gpoolctl burn --allocate 1G",
    );
    let b = start("most", "gpoolctl burn --allocate 2G");
    machine.expect_split_by_memory(&[(1, 24.5), (2, 73.5)]);
    let record = machine.gpu.record();
    assert_eq!(record.gpus[0].processes.iter().map(|it| it.pid).collect::<Vec<_>>(), [1, 1]);
    assert_eq!(machine.job(&a)["memory_limit_bytes"], USABLE / 4);
    assert_eq!(machine.status()["unmanaged"], json!([]));

    // It would fit in a slice of its own.
    let too_much = format!("--user 0 {a} gpoolctl burn --for 1ms --allocate 3G");
    exec(&too_much).refused("the job's memory limit is 3.85 GiB, and it holds 1.");
    exec(&format!("{b} gpoolctl set-share {b} 100%")).refused("Run gpoolctl on the host");
    machine
        .run("GPOOL_SOCKET=/run/gpool/containers/gpoold.sock gpoolctl status")
        .refused("broke off");

    machine.run(&format!("{podman} restart --time 0 {a}")).ok();
    machine.expect_split_by_memory(&[(1, 24.5), (2, 73.5)]);
    assert_eq!(machine.job(&a)["stated_share"], 0.25);

    machine.run("systemctl stop gpoold.socket gpoold").ok();
    machine.expect_split_by_memory(&[(1, 49.0), (2, 49.0)]);
    exec(&format!("{a} gpoolctl burn --for 1ms --allocate 4G"))
        .refused("Give the container a larger gpool/slice");
    machine.run("systemctl start gpoold").ok();
    machine.expect_split_by_memory(&[(1, 24.5), (2, 73.5)]);

    // Its terms last while nothing in it uses CUDA.
    machine.run(&format!("{podman} kill {a}")).ok();
    let c = start("quarter", "sleep inf");
    let burn = format!("{c} gpoolctl burn --for 1ms --json");
    exec(&burn).quiet();
    machine.run(&format!("gpoolctl set-memory {c} 1G")).quiet();
    assert_eq!(exec(&burn).json()["memory_total_bytes"], 1 << 30);
    machine.run(&format!("{podman} kill --all")).ok();
    eventually(|| machine.jobs(), Vec::is_empty);
}
