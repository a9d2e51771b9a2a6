use super::*;

/// As format 1 wrote it. Every later release must read this.
const RELEASED: &str = r#"{"version":"1","boot":"b","key":7,"id":"train","uid":1000,"user":"u",
    "terms":{"share":0.125,"cap":0.5,"memory_bytes":1073741824,"memory_fraction":null,"priority":"background"},
    "granted":{"share":0.3,"cap":null,"memory_bytes":null,"memory_fraction":0.25},
    "paused":true,"paused_by_admin":true,"gpus":{"GPU-a":{"time":true,"memory":true},
    "GPU-b":{"time":false,"memory":false},"GPU-c":{"time":true,"memory":false}},
    "processes":[[41,99]],"has_ceiling":true,"overseen":true}"#;

pub fn released_job() -> Job {
    Job {
        key: JobId(7),
        id: "train".into(),
        uid: 1000,
        user: "u".into(),
        terms: Terms {
            share: "12.5%".parse().ok(),
            cap: "50%".parse().ok(),
            memory: "1G".parse().ok(),
            priority: Priority::Background,
        },
        granted: Terms {
            share: "30%".parse().ok(),
            cap: None,
            memory: "25%".parse().ok(),
            ..Terms::default()
        },
        pause: Some(Pause::ByAdmin),
        gpus: [
            ("GPU-a".into(), Place::Reserved),
            ("GPU-b".into(), Place::Guest),
            ("GPU-c".into(), Place::GuestWithShare),
        ]
        .into(),
        processes: [Process { pid: 41, started: 99 }].into(),
        has_ceiling: true,
        overseen: true,
        ..Job::empty(String::new(), 0, String::new(), Terms::default())
    }
}

#[test]
fn the_released_record_of_a_slurm_job_is_read_whole() {
    let more = r#","grant":"key 7\nid train\n","lapses":["why"],"measured_ms":6,"tallies":
        {"GPU-a":{"used":1,"wanted":2,"present":3,"peak_memory":4,"refused_memory":5}}}"#;
    let text = RELEASED.strip_suffix('}').unwrap().to_owned() + more;
    let time = Total::new(1, 2, 3);
    let job = Job {
        grant: Some(Grant { key: 7, id: "train".into(), ..Grant::default() }),
        lapses: vec!["why".into()],
        tallies: [(
            "GPU-a".into(),
            Tally { time, peak_memory: 4, refused_memory: 5, ..Tally::default() },
        )]
        .into(),
        measured: Duration::from_millis(6),
        ..released_job()
    };
    assert_eq!(Record::decode(text.as_bytes()).unwrap().into_job("b").unwrap(), Some(job));
}

#[test]
fn the_released_record_of_a_job_in_a_group_is_read_whole() {
    let more = r#","group":"g","firm":true,"container":4,"active_at":{"GPU-a":3},
        "expiries":[{"at":1,"share":0.123457,"granted":null,"firm":false},null],
        "stretches":[[0,"","",null,0,"GPU-a",0,0,2,0,0,0,0]]}"#;
    let text = RELEASED.strip_suffix('}').unwrap().to_owned() + more;
    let expiry = Expiry { at: 1, share: "0.123457".parse().ok(), granted: None, firm: false };
    let stretch = Stretch { uuid: "GPU-a".into(), used: 2, ..Stretch::default() };
    let job = Job {
        group: Some("g".into()),
        firm: true,
        container: Some(4),
        active_at: [("GPU-a".into(), 3)].into(),
        expiries: Expiries { by_admin: Some(expiry), by_owner: None },
        stretches: [("GPU-a".into(), stretch)].into(),
        ..released_job()
    };
    for record in [Record::decode(text.as_bytes()).unwrap(), Record::new(&job, "b")] {
        assert_eq!(record.into_job("b").unwrap().as_ref(), Some(&job));
    }
}

#[test]
fn the_released_record_is_read_whole() {
    let record = Record::decode(RELEASED.as_bytes()).unwrap();
    assert_eq!(record.into_job("b").unwrap(), Some(released_job()));
}

#[test]
fn a_job_does_not_outlive_its_boot() {
    let record = Record::decode(RELEASED.as_bytes()).unwrap();
    assert_eq!(record.into_job("another").unwrap(), None);
}
