//! The fixtures follow the format strings in each release's source.

use super::*;

const OLD: &str = include_str!("22.05.txt");
const NEW: &str = include_str!("26.05.txt");

fn parse(text: &str) -> Record {
    Record::parse(text, 8, "node1", "WORD").unwrap()
}

fn given(index: usize, shards: Option<u64>, of: Option<u64>) -> Given {
    Given { index, shards, of }
}

fn with_details(details: &str) -> String {
    OLD.replace("Nodes=node1 CPU_IDs=0 Mem=100 GRES=shard:a100:30(IDX:1)", details)
}

#[test]
fn the_oldest_and_newest_releases_read_alike() {
    for (text, of) in [(OLD, None), (NEW, Some(100))] {
        let expected = Record {
            id: "7_3".into(),
            state: "RUNNING".into(),
            account: Some("vision".into()),
            qos: vec!["scavenger".into()],
            partition: Some("shared".into()),
            gpus: Some(vec![given(1, Some(30), of)]),
            stderr: Some("/home/user1/my runs/7_3.out".into()),
        };
        assert_eq!(parse(text), expected);
    }
}

#[test]
fn every_form_of_gres_is_read() {
    for (gres, expected) in [
        ("", vec![]),
        ("nic:1(IDX:0)", vec![]),
        ("gpu:2(IDX:0,3)", vec![given(0, None, None), given(3, None, None)]),
        ("gpu:a:0(IDX:),gpu:b:2(IDX:1-2)", vec![given(1, None, None), given(2, None, None)]),
        ("shard:5(4/4,0/4,1/8)", vec![given(0, Some(4), Some(4)), given(2, Some(1), Some(8))]),
    ] {
        let text = with_details(&format!("Nodes=node1 CPU_IDs=0 Mem=100 GRES={gres}"));
        assert_eq!(parse(&text).gpus, Some(expected), "{gres}");
    }
}

#[test]
fn an_unknown_form_is_an_error_that_quotes_it() {
    for gres in ["shard:30", "shard:30(IDX:0-1)", "gpu:1(CNT:1)"] {
        let text = with_details(&format!("Nodes=node1 CPU_IDs=0 Mem=100 GRES={gres}"));
        let error = Record::parse(&text, 8, "node1", "WORD").unwrap_err();
        assert!(error.to_string().contains(gres), "{error}");
    }
}

#[test]
fn a_job_on_several_nodes_gives_this_nodes_part() {
    let text = with_details(
        "Nodes=node[01-02,10] CPU_IDs=0 Mem=100 GRES=gpu:1(IDX:0)\n     \
         Nodes=node03 CPU_IDs=0 Mem=100 GRES=gpu:1(IDX:2)",
    );
    let on = |node| Record::parse(&text, 8, node, "WORD").unwrap().gpus;
    assert_eq!(on("node10"), Some(vec![given(0, None, None)]));
    assert_eq!(on("node03"), Some(vec![given(2, None, None)]));
    assert_eq!(on("node1"), None);
}

#[test]
fn a_name_or_comment_that_looks_like_a_record_gains_nothing() {
    for text in [OLD, NEW] {
        let forged = with_details("Nodes=node1 CPU_IDs=0 Mem=100 GRES=gpu:2(IDX:0-1)")
            .replace("WORD", "guess")
            .replace("vision", "nlp")
            .replace("scavenger", "debug");
        let lie = format!("\n{forged}");
        let named = text.replace("JobName=train", &format!("JobName={lie}"));
        let commented = text.replace("   StdErr", &format!("   Comment={lie}   StdErr"));
        // Another task of the array comes first, and its name starts like this task's record.
        let sibling = with_details("Nodes=node1 CPU_IDs=0 Mem=100 GRES=shard:100(IDX:0)")
            .replace("JobId=8", "JobId=9")
            .replace("JobName=train", "JobName=\nJobId=8 JobName=x");
        for told in [named, commented, sibling + text] {
            let (told, truth) = (parse(&told), parse(text));
            assert_eq!((told.id, told.gpus, told.account), (truth.id, truth.gpus, truth.account));
            assert!(told.qos.contains(&"scavenger".into()));
        }
    }
}
