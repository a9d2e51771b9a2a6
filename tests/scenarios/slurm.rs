//! Real slurmctld, slurmd and slurmdbd, set up as `gpoolctl slurm config` says.

use serde_json::json;

use crate::harness::{Cluster, MIB, USABLE, eventually};

/// Prints `sees` and the size of the card, as CUDA tells it.
const LOOK: &str = r#"/bin/bash -c "gpoolctl burn --for 1ms --json | sed -n 's/.*memory_total_bytes.: \([0-9]*\).*/sees \1/p'""#;

fn seen(output: &str) -> Vec<u64> {
    output.lines().filter_map(|line| line.strip_prefix("sees ")?.parse().ok()).collect()
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn shards_are_shares_and_their_owner_learns_what_was_enough() {
    let uneven =
        "printf 'Name=shard File=/share/nvidia%s Count=%s\\n' 0 100 1 8 >>gres.conf; /share/adopt";
    let cluster = Cluster::new("accounting", uneven);
    cluster.configure("[slurm]\nqos_priority = { scavenger = 'background' }\nreport_to = ['stderr', 'admin_comment']");
    let small = cluster.submit("user1", "--gres shard:30", "exec gpoolctl burn --allocate 1G");
    let large = cluster.submit("user2", "--gres shard:70", "srun gpoolctl burn");
    let pids = [&small, &large].map(|job| cluster.pid_of(job));
    cluster.expect_split(&[(pids[0], 30.0), (pids[1], 69.0)]);
    let job = cluster.job(&small);
    assert_eq!(
        [&job["user"], &job["group"], &job["memory_limit_bytes"]],
        [&json!("user1"), &json!("vision"), &json!(USABLE * 3 / 10)]
    );
    assert_eq!(cluster.job(&large)["group"], "nlp");

    // The other GPU has 8 shards. A name cannot pass for the fields that follow it.
    let forged = r#"--job-name "$(printf 'x\n   Priority=1 QOS=normal\n   SubmitTime=1\n   Socks/Node=*\n     Nodes=node1 GRES=gpu:1(IDX:1)')""#;
    let array = cluster.submit(
        "user1",
        &format!("--gres shard:2 --array 7-8 --qos scavenger {forged}"),
        "exec gpoolctl burn",
    );
    let tasks = [7, 8].map(|task| format!("{array}_{task}"));
    let task_pids = tasks.each_ref().map(|task| cluster.pid_of(task));
    let job = cluster.job(&tasks[0]);
    assert_eq!(
        [&job["stated_share"], &job["priority"], &job["memory_limit_bytes"]],
        [&json!(0.25), &json!("background"), &json!(USABLE / 4)]
    );
    cluster.run(&format!("gpoolctl set-share {} 75%", tasks[0])).quiet();
    cluster.run(&format!("gpoolctl set-share {small} 70% && systemctl restart gpoold")).ok();
    cluster.expect_split(&[
        (pids[0], 49.0),
        (pids[1], 49.0),
        (task_pids[0], 74.0),
        (task_pids[1], 25.0),
    ]);

    cluster
        .run_as(
            "user2",
            &format!("gpoolctl set-share {large} 10% && gpoolctl set-share {large} 70%"),
        )
        .ok();
    cluster
        .run_as("user2", &format!("gpoolctl set-share {large} 71%"))
        .refused("Only an administrator");
    cluster.run_as("user2", "gpoolctl run --share 1% -- true").refused("--gres=shard:N");
    let doctor = cluster.run("gpoolctl doctor").quiet();
    assert!(doctor.contains("with 100 shards") && doctor.contains("4 running"), "{doctor}");
    assert_eq!(cluster.run("gpoolctl slurm config --json").json()["snippets"], json!([]));

    cluster.cancel_all();
    assert!(cluster.jobs().is_empty());
    let record = cluster.gpu.record();
    let truth =
        record.gpus.iter().flat_map(|gpu| &gpu.processes).find(|it| it.pid == pids[0]).unwrap();
    let usage = cluster.run_as("user1", &format!("gpoolctl slurm usage {small} --json")).json();
    let (used, ran) = (&usage["runs"][0]["gpus"][0], truth.run_ns as f64 / 1e9);
    assert!((used["gpu_seconds"].as_f64().unwrap() / ran - 1.0).abs() < 0.15, "{ran} {usage}");
    assert!(used["waiting_seconds"].as_f64().unwrap() > 0.8 * ran, "{usage}");
    assert_eq!(used["peak_memory_bytes"], truth.peak_memory_bytes);
    assert!(used["enough_shards"].as_u64().unwrap() > 85, "{usage}");
    assert!(cluster.output(&tasks[1]).contains("(2 of 8 shards): GPU time"));

    let light = "gpoolctl burn --kernel 1ms --burst 1 --gap 20ms --for 1s --allocate 2G";
    let light = cluster.submit("user1", "--gres shard:50", light);
    let output = cluster.finish(&light);
    assert!(output.contains("peak memory 2.29 GiB of 7.71 GiB"), "{output}");
    assert!(output.contains("--gres=shard:15 would have been enough"), "{output}");
    let comment = format!("sacct --allocations --parsable2 --jobs {light} --format AdminComment");
    eventually(|| cluster.run_as("user1", &comment).ok(), |it| it.contains("--gres=shard:15"));
    cluster
        .run(&format!(
            "grep -x 'prolog {light}' /share/hooks && grep -x 'epilog {light}' /share/hooks"
        ))
        .ok();
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn scripts_that_want_one_gpu_run_unchanged_on_the_partitions_slice() {
    let cluster = Cluster::new("accounting", "/share/adopt --shared shared=1/8 --shards 16");
    assert!(cluster.run("gpoolctl doctor").quiet().contains("shared gives 2 of 16 shards"));
    let forms = [
        ("-p shared --gres gpu:1", "--gres gpu:1"),
        ("-p shared --gres gpu", "--gpus 1"),
        ("-p shared --gres gpu:sim:1 -N 1", "--gres gpu:sim:1"),
        ("-p shared --gpus 1 --gpu-bind closest", "--gpus 1"),
        ("-p shared --gpus sim:1", "-G sim:1"),
        ("-p shared --gpus-per-node 1", "--gpus-per-node 1"),
        ("-p shared --gpus-per-task 1 -n 1 -c 2", "--gpus-per-task 1"),
        ("-p shared --gpus 1 --cpus-per-gpu 3 --mem-per-gpu 1G", "--exact"),
        ("-p shared --gpus 1 --export NONE", "--export ALL --gres gpu:1"),
        ("--job-name routed --gpus 1", "--gpus 1"),
    ];
    let submit = |(outer, inner)| {
        let script = format!(
            "{LOOK}\nsrun {LOOK}\nsrun {inner} {LOOK}\necho has $SLURM_GPUS_ON_NODE $SLURM_CPUS_ON_NODE ${{SLURM_MEM_PER_NODE:-}}"
        );
        let (job, said) = cluster.submit_telling("user1", outer, &script);
        assert!(
            said.contains("2 of a GPU's 16 shards") && said.contains("--gres=shard:N"),
            "{outer}: {said}"
        );
        job
    };
    let jobs = forms.map(submit);
    for (job, form) in jobs.iter().zip(forms) {
        let output = cluster.finish(job);
        assert_eq!(seen(&output), [USABLE / 8; 3], "{form:?}: {output}");
        let has = if form.0.contains("per-gpu") { "has 1 3 1024\n" } else { "has 1 " };
        assert!(output.contains(has), "{form:?}: {output}");
    }
    for line in [
        "srun -p shared --gpus 1",
        "srun -p shared --gres gpu:sim:1",
        "salloc -p shared --gres gpu:sim:1 srun --gpus 1",
    ] {
        let run = cluster.run_as("user2", &format!("{line} {LOOK}"));
        assert!(run.stderr.contains("2 of a GPU's 16 shards"), "{run:?}");
        assert_eq!(seen(&run.ok()), [USABLE / 8]);
    }
    cluster
        .run_as("user2", "srun --job-name routed --gpus 1 true")
        .refused("Ask for --gres=shard:2");
    cluster.run_as("user2", "sbatch --job-name forbidden --wrap true").refused("submission failed");

    let greedy = cluster.submit("user2", "-p shared --gpus 1", "! gpoolctl burn --allocate 3G");
    let output = cluster.finish(&greedy);
    assert!(
        output.contains("It has 2 of the GPU's 16 shards. For more, ask Slurm for --gres=shard:N"),
        "{output}"
    );
    assert!(output.contains("Ask for at least --gres=shard:4."), "{output}");

    // Each of these keeps whole GPUs, and sees all of the card.
    let whole = [
        ("--gres gpu:1", "srun --gres gpu:1"),
        ("-p shared,main --gpus 1", "srun"),
        ("-p shared --gpus 1 --cpus-per-gpu 2", "srun --cpus-per-gpu 2"),
        ("-p shared --gpus 2", "srun --gpus 1"),
        ("-p shared --gpus-per-task 1 -n 2", "srun -n 1"),
    ];
    for job in
        whole.map(|(outer, inner)| cluster.submit("user1", outer, &format!("{inner} {LOOK}")))
    {
        let output = cluster.finish(&job);
        assert!(
            seen(&output) == [USABLE + 256 * MIB] && output.contains("(whole): GPU time"),
            "{output}"
        );
    }

    cluster.run("sed -i 's/shards = 2/shards = 3/' /etc/slurm/cli_filter.lua && sed -i /gpool/d /etc/slurm/epilog").ok();
    let doctor = cluster.run("gpoolctl doctor").stdout;
    assert!(
        doctor.contains("no Epilog calls gpool's hook") && doctor.contains("do not share the same"),
        "{doctor}"
    );
    cluster.run("/share/adopt --shared shared=25% && gpoolctl doctor").quiet();
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn a_limit_holds_however_a_job_is_started_or_else_it_is_reported() {
    // With no cgroups, a job is known by its slurmstepd, and nothing keeps it off the other GPU.
    for options in ["", "plain"] {
        let cluster = Cluster::new(options, "/share/adopt");
        let own =
            cluster.submit("user1", "--gres shard:50", "exec gpoolctl burn --burst 1 --gap 100ms");
        cluster.pid_of(&own);
        let forged = format!(
            "SLURM_JOB_ID={own} SLURM_JOBID={own} SLURM_SHARDS_ON_NODE=100 SLURM_JOB_ACCOUNT=x GPOOL_JOB={own} \
             GPOOL_SOCKET=/nowhere GPOOL_MEMORY_LIMITS="
        );
        let again =
            "[[ ${SLURM_RESTART_COUNT:-} ]] || { scontrol requeue $SLURM_JOB_ID; sleep 60; }";
        let exported =
            "--export ALL,SLURM_SHARDS_ON_NODE=100,SLURM_JOB_GPUS=1,GPOOL_MEMORY_LIMITS=x";
        let jobs = [
            ("--export NONE", format!("{LOOK}\nsrun --export NONE {LOOK}")),
            (exported, format!("env {forged} {LOOK}\ngpoolctl run -- {LOOK}")),
            ("--requeue --open-mode append", format!("{LOOK}\n{again}")),
        ];
        let jobs = jobs.map(|(options, script)| {
            cluster.submit("user1", &format!("--gres shard:10 {options}"), &script)
        });
        cluster.expect_output(&jobs[2], "would have been enough");
        // Brought back early, it gets no Prolog. Within the second that it left, Slurm would fail it.
        let now = || cluster.run("date +%s").ok();
        let left = now();
        eventually(now, |now| *now > left);
        cluster.run(&format!("scontrol update job {} StartTime=now", jobs[2]));
        for job in &jobs {
            let output = cluster.finish(job);
            assert!(
                seen(&output) == [USABLE / 10; 2] && !output.contains("not enforced"),
                "{output}"
            );
        }
        let runs = cluster.run(&format!("gpoolctl slurm usage {} --json", jobs[2])).json();
        assert_eq!(runs["runs"].as_array().unwrap().len(), 2);

        let preloading = "export LD_PRELOAD=libm.so.6";
        let escaped =
            cluster.submit("user2", "--gres shard:10", &format!("{preloading}; gpoolctl burn"));
        eventually(
            || cluster.run("gpoolctl status").ok(),
            |it| it.contains(&format!("{escaped} is NOT ENFORCED")),
        );
        assert!(cluster.run("gpoolctl doctor").stdout.contains("without gpool's shim"));
        cluster.run(&format!("scancel {escaped} && gpoolctl node-wide on")).ok();
        cluster.expect_output(&escaped, "not enforced: \"gpoolctl\" used GPU");
        let held = cluster.submit("user2", "--gres shard:10", &format!("{preloading}; {LOOK}"));
        assert_eq!(seen(&cluster.finish(&held)), [USABLE / 10]);

        if options == "plain" {
            let stray = cluster.submit(
                "user2",
                "--gres shard:10",
                &format!("CUDA_VISIBLE_DEVICES=1 {LOOK}"),
            );
            let output = cluster.finish(&stray);
            assert!(
                seen(&output) == [USABLE / 10] && output.contains("which Slurm did not give it"),
                "{output}"
            );
        }
    }
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn a_job_with_a_whole_gpu_is_counted_and_never_held_back() {
    let cluster = Cluster::new("", "/share/adopt");
    cluster.configure("[unmanaged]\naction = 'kill'\ngrace = '0s'");
    let script = "LD_PRELOAD= gpoolctl burn --for 2500ms\nexec gpoolctl burn --allocate 15700M";
    let job = cluster.submit("user1", "--gres gpu:1", script);
    let pid = cluster.pid_of(&job);
    cluster.expect_split(&[(pid, 100.0)]);
    let counted = cluster.job(&job);
    assert!(counted["used"].as_f64() > Some(0.9), "{counted}");
    assert_eq!([&counted["share"], &counted["memory_limit_bytes"]], [&json!(1.0), &json!(null)]);
    cluster.run(&format!("gpoolctl set-cap {job} 20%")).quiet();
    cluster.expect_split(&[(pid, 20.0)]);
}

#[test]
#[ignore = "needs root, and what `make test-system` builds"]
fn no_fault_of_gpools_drains_the_node_and_a_missed_hook_is_made_up_for() {
    let cluster = Cluster::new("", "/share/adopt");
    cluster.configure("when_down = 'fail'");
    cluster.run("systemctl stop gpoold.socket gpoold").ok();
    let output = cluster.finish(&cluster.submit(
        "user1",
        "--gres shard:10",
        &format!("GPOOL_MEMORY_LIMITS= {LOOK}"),
    ));
    assert!(
        seen(&output) == [USABLE / 10] && output.contains("gpoold was not running"),
        "{output}"
    );
    let early = cluster.submit("user1", "--gres shard:25", "exec gpoolctl burn");
    cluster.expect_output(&early, "held to its memory limit but no share");
    cluster.run("systemctl start gpoold").ok();
    let early = cluster.pid_of(&early);

    // The controller does not answer the Prolog.
    cluster.run("mount --bind /bin/false $(realpath /usr/bin/scontrol)").ok();
    let late = cluster.submit("user2", "--gres shard:75", "exec gpoolctl burn");
    cluster.expect_output(&late, "began with no share or memory limit, because scontrol failed");
    assert!(
        cluster
            .run("gpoolctl status")
            .ok()
            .contains(&format!("Slurm job {late}: it has no share or limit yet"))
    );
    cluster.expect_journal("--identifier gpool-slurm", "has no share or limit yet");
    cluster.run("umount $(realpath /usr/bin/scontrol)").ok();
    eventually(|| cluster.job(&late), |job| job["stated_share"].is_number());
    cluster.expect_split(&[(early, 25.0), (cluster.pid_of(&late), 74.0)]);
    eventually(|| cluster.job(&late), |job| job["memory_limit_bytes"] == USABLE * 3 / 4);

    // An allocation with no process keeps its shards, and jobs whose Epilog is missed lose theirs.
    let mut idle = cluster.start_as(
        "user1",
        "exec salloc --gres shard:5 sh -c 'srun true; echo id $SLURM_JOB_ID; read x'",
    );
    idle.expect_output("\n");
    let allocation = idle.stdout().trim().replace("id ", "");
    cluster.run("sed -i /gpool/d /etc/slurm/epilog && scancel --name script").ok();
    cluster.expect_output(&late, "not enforced: it began with no share or limit");
    eventually(|| cluster.jobs(), |jobs| jobs.len() == 1 && jobs[0]["id"] == *allocation);
    idle.finish();
    eventually(
        || cluster.run("ls /run/gpool-grants").ok(),
        |files| files == "controller\ngpus\nlock\nsocket\nwatch\n",
    );
    assert!(cluster.jobs().is_empty());

    cluster.run("/share/adopt && sed -i /gpool/d /etc/slurm/prolog").ok();
    let output = cluster.finish(&cluster.submit("user1", "--gres shard:10", LOOK));
    assert_eq!(seen(&output), [USABLE / 10]);
    cluster.run("systemctl stop gpool-slurm").ok();
    let output = cluster.finish(&cluster.submit("user1", "--gres shard:10", LOOK));
    assert!(output.contains("because gpool's Prolog did not record it"), "{output}");

    let hung = format!("/share/adopt && kill -STOP {}", cluster.daemon_pid());
    let misconfigured =
        format!("kill -CONT {}; echo '[' >/etc/gpool/gpoold.toml", cluster.daemon_pid());
    let crashing = "printf '#!/bin/sh\\nkill -SEGV $$' >/usr/bin/x && chmod +x /usr/bin/x && mv /usr/bin/x /usr/bin/gpoolctl";
    for fault in [&hung, &misconfigured, crashing, "rm -r /usr/lib/gpool"] {
        cluster.run(fault).ok();
        cluster.finish(&cluster.submit("user1", "--gres shard:10", "srun true"));
        cluster.assert_not_drained();
    }
}
