//! Small traces whose results were worked out on paper, and the ways in which people save them.

use gpool_replay::{Options, Report, replay};

const SACCT: &str = include_str!("jobs.sacct");
const PODS: &str = include_str!("pods.csv");

fn try_replay(file: impl AsRef<[u8]>) -> anyhow::Result<Report> {
    replay(
        file.as_ref(),
        &Options { gpus: 1, slice: 0.25, busy: None, gpu_memory: Some(40 << 30), shards: 100 },
    )
}

fn rows(text: &str, separator: char, write: impl Fn(Vec<&str>) -> String) -> String {
    text.lines().map(|line| write(line.split(separator).collect()) + "\n").collect()
}

#[test]
fn a_slurm_history() {
    let report = try_replay(SACCT).unwrap();
    assert_eq!(
        (report.jobs, report.shared_jobs, report.recorded_mean_wait_seconds),
        (3, 3, 4200.0)
    );
    let left_out = [
        ("had no GPU", 1),
        ("had not ended", 1),
        ("never started", 2),
        ("wanted more GPUs than the cluster has", 1),
    ];
    assert_eq!(report.left_out, left_out.into());
    let (whole, sharing) = (&report.whole, &report.sharing);
    assert_eq!(
        [whole.mean_wait_seconds, whole.p95_wait_seconds, whole.makespan_seconds],
        [4200.0, 7200.0, 14400.0]
    );
    assert_eq!(
        [sharing.mean_wait_seconds, sharing.mean_slowdown, sharing.makespan_seconds],
        [0.0, 1.0, 7200.0]
    );
    // 2 h at 50%, 1 h at the assumed 25%, and 1 h at 25% of a fifth.
    assert_eq!([whole.utilisation, sharing.utilisation], [0.325, 0.65]);
    assert!(report.assumptions.iter().any(|it| it.contains("no recorded utilisation (2 of 3)")));
    assert!((whole.timeline[75].jobs_waiting - 2.0).abs() < 1e-9);

    // With 60% of the memory for the first job, the third must wait for the second.
    assert_eq!(
        try_replay(SACCT.replace("20G", "24576M")).unwrap().sharing.p95_wait_seconds,
        1800.0
    );
}

#[test]
fn a_list_of_pods() {
    let report = try_replay(PODS).unwrap();
    assert_eq!((report.jobs, report.shared_jobs), (3, 2));
    assert_eq!([report.whole.p95_wait_seconds, report.sharing.p95_wait_seconds], [1100.0, 800.0]);
    assert_eq!(report.sharing.utilisation, 710.0 / 1100.0);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for (text, separator) in [(SACCT, '|'), (PODS, ',')] {
        let quoted = |to: &str| {
            rows(text, separator, |cells| {
                cells
                    .iter()
                    .map(|it| format!("\"{}\"", it.replace('"', "\"\"")))
                    .collect::<Vec<_>>()
                    .join(to)
            })
        };
        let (header, body) = text.split_once('\n').unwrap();
        let blank = separator.to_string().repeat(6);
        let texts = [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            text.replace('\n', "\r"),
            format!(
                "Jobs in March, by \"start\n\n{blank}\n{}{blank}\n# end",
                text.replace('\n', "\n\n")
            ),
            format!("{}\n{body}", header.to_uppercase().replace('_', " ")),
            format!("{text}\u{feff}{header}\n"),
            quoted(","),
            quoted(";"),
            quoted("\t"),
            quoted("|"),
            text.replace('\n', &format!("{separator}\n")),
            rows(text, separator, |cells| cells.into_iter().rev().collect::<Vec<_>>().join(" | ")),
            text.replace("02T", "02 ").replace("-03-", "/03/").replace(":00|2", "|2"),
            text.replace("T09:30:00", "T11:30:00+02:00"),
            text.replace("notebook", "a|b||c"),
        ];
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let latin1 = [b"caf\xe9\n", text.as_bytes()].concat();
        for file in texts.map(Vec::from).into_iter().chain([utf16, latin1]) {
            let shown = String::from_utf8_lossy(&file);
            assert_eq!(try_replay(&file).expect(&shown), try_replay(text).unwrap(), "{shown}");
        }
    }
}

#[test]
fn exports_that_overlap_count_each_run_once() {
    let requeued = SACCT.lines().nth(6).unwrap().replace("03-02", "03-03");
    let report = try_replay(format!("{SACCT}{SACCT}{requeued}")).unwrap();
    assert_eq!((report.jobs, report.left_out["were listed again"]), (4, 4));
}

#[test]
fn a_job_arrives_when_it_is_eligible_and_lasts_as_long_as_slurm_counted() {
    let text =
        "JobIDRaw|Submit|Eligible|Start|End|Elapsed|ReqTRES\n1|0|50|60|70|1-01:01:01|gres/gpu=1";
    let report = try_replay(text).unwrap();
    assert_eq!(
        [report.recorded_mean_wait_seconds, report.whole.makespan_seconds],
        [10.0, 90_061.0]
    );
}

#[test]
fn what_cannot_be_read_is_named_with_its_line() {
    let spaced = format!("title\r\n{}", SACCT.replace('\n', "\r\n\r\n"));
    for (file, cause) in [
        (
            SACCT.replace("2026-03-02T09:30:00", "03/02/2026 09:30"),
            "line 5: Submit is \"03/02/2026 09:30\", which is not a time",
        ),
        (spaced.replace("shard=20", "shard=many"), "line 14: AllocTRES is"),
        (
            SACCT.replace("|Submit|", "|Sent|"),
            "line 1: the header has no Submit column. Make the file with: sacct",
        ),
        (SACCT[..250].into(), "line 3: it has 5 fields, and the header has 7"),
        (SACCT.replace('|', ","), "line 2: it has 11 fields"),
        (SACCT.replace('|', "  "), "--parsable2"),
        (SACCT.replace("gres/", ""), "no job to replay: 6 had no GPU"),
        (format!("{SACCT}Total||||||\n"), "line 13: JobID is \"Total\""),
        (PODS.replace("460", "4600"), "line 2: gpu_milli is \"4600\""),
        (PODS.replace("c,1,1000", "c,1,1.000"), "line 4: gpu_milli is \"1.000\""),
        (PODS.replace(",1300,1000", ",inf,1000"), "line 3: deletion_time is \"inf\""),
        (SACCT.replace("2026-03-02T09:30:00", "46083.39"), "count of days"),
        (String::new(), "no line near its top names the columns"),
    ] {
        let error = format!("{:#}", try_replay(file).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}
