use std::fs;
use std::path::PathBuf;

use serde_json::json;

use super::record::tests::released_job;
use super::*;

fn closure() -> Closure {
    Closure { drained: true, fault: Some("Xid 79".into()) }
}

fn wait(store: &Store) -> Result<(), String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(store.receipts().on_disk())
}

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let inside = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => [(path.clone(), fs::read(path).unwrap())].into(),
    };
    entries.flat_map(inside).collect()
}

fn copy_of(dir: &Path) -> tempfile::TempDir {
    let copy = tempfile::tempdir().unwrap();
    for (path, bytes) in files(dir) {
        let path = copy.path().join(path.strip_prefix(dir).unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    copy
}

fn fixture() -> tempfile::TempDir {
    copy_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1"))
}

/// The fixture is sled's own files. Never write it again: add another beside it.
#[test]
fn a_store_of_format_1_opens_whole() {
    let dir = fixture();
    let mut store = Store::open(dir.path()).unwrap();
    store.boot = "b".into();
    assert_eq!(store.jobs(), [released_job()]);
    assert_eq!(store.closures(), [("GPU-a".into(), closure())].into());
    assert_eq!(store.warnings(), [""; 0]);

    let export: serde_json::Value = serde_json::from_str(&store.export().to_string()).unwrap();
    assert_eq!(
        (
            &export["format"],
            &export["jobs"][0]["terms"]["share"],
            &export["gpus"]["GPU-a"]["fault"]
        ),
        (&json!(1), &json!(0.125), &json!("Xid 79"))
    );
}

#[test]
fn a_new_boot_forgets_jobs_and_keeps_closed_gpus() {
    let dir = fixture();
    assert_eq!(Store::open(dir.path()).unwrap().jobs(), []);
    let mut store = Store::open(dir.path()).unwrap();
    assert_eq!((store.closures().len(), store.shared.state.lock().records.len()), (1, 1));
}

#[test]
fn a_new_boot_keeps_what_its_jobs_had_used() {
    let dir = tempfile::tempdir().unwrap();
    let stretch = Stretch { used: 5, ..Stretch::default() };
    let mut store = Store::open(dir.path()).unwrap();
    store.put(&Job { stretches: [("GPU-a".into(), stretch.clone())].into(), ..released_job() });
    store.boot = "another".into();
    for _ in 0..2 {
        let (jobs, mut past) = (store.jobs(), Vec::new());
        store.past(0).read(|stretch| past.push(stretch));
        assert_eq!((jobs, past), (vec![], vec![stretch.clone()]));
    }
}

#[test]
fn an_acknowledged_change_is_in_the_files() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    let jobs_in_a_copy = |store: &Store| {
        wait(store).unwrap();
        let copy = copy_of(dir.path());
        Store::open(copy.path()).unwrap().jobs()
    };
    store.put(&released_job());
    assert_eq!(jobs_in_a_copy(&store), [released_job()]);
    store.remove(&released_job());
    assert_eq!(jobs_in_a_copy(&store), []);
}

#[test]
fn the_store_stays_bounded_and_whole() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    store.put(&released_job());
    wait(&store).unwrap();
    // As space that sled has not given back.
    let dead = fs::File::create(dir.path().join("store/blobs/dead")).unwrap();
    dead.set_len(disk::MOST_BYTES).unwrap();
    store.put_closure("GPU-a", Some(&closure()));
    wait(&store).unwrap();
    drop(store);

    assert!(files(dir.path()).values().map(Vec::len).sum::<usize>() < 2 << 20);
    let mut store = Store::open(dir.path()).unwrap();
    assert_eq!((store.jobs(), store.closures().len()), (vec![released_job()], 1));
}

#[test]
fn a_rewrite_that_was_cut_short_loses_nothing() {
    let dir = fixture();
    fs::rename(dir.path().join("store"), dir.path().join("store.new")).unwrap();
    fs::create_dir(dir.path().join("store.old")).unwrap();
    assert_eq!(Store::open(dir.path()).unwrap().closures().len(), 1);
}

#[test]
fn a_damaged_store_is_whole_or_is_set_aside_as_it_was_found() {
    let mut chance = fastrand::Rng::with_seed(1);
    let mut set_aside = 0;
    for case in 0..30 {
        let (dir, name) = (fixture(), if case < 5 { "conf" } else { "db" });
        let mut bytes = fs::read(dir.path().join("store").join(name)).unwrap();
        let at = chance.usize(..bytes.len());
        match case % 3 {
            0 => bytes.truncate(at),
            1 => bytes[at] ^= 0x10,
            _ => chance.fill(&mut bytes[at..]),
        }
        fs::write(dir.path().join("store").join(name), &bytes).unwrap();

        let mut store = Store::open(dir.path()).unwrap();
        store.boot = "b".into();
        let mut entries = fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().path());
        match entries.find(|path| path.to_str().unwrap().contains("damaged")) {
            Some(aside) => {
                assert!(store.warnings()[0].contains("set aside"));
                assert!(fs::read(aside.join(name)).unwrap() == bytes, "{case}");
                set_aside += 1;
            }
            None => assert_eq!((store.jobs(), store.closures().len()), (vec![released_job()], 1)),
        }
        drop(store);
        assert_eq!(Store::open(dir.path()).unwrap().warnings(), [""; 0]);
    }
    assert!(set_aside > 20, "{set_aside}");
}

#[test]
fn an_unreadable_record_is_reported_and_kept() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    store.set(b"job/x".into(), Some(json!({"version": "9"})));
    store.put(&released_job());
    assert_eq!(store.jobs(), [released_job()]);
    assert!(store.warnings()[0].contains("cannot be read"));
    assert!(store.export().to_string().contains(r#""version": "9""#));
}

#[test]
fn a_newer_store_is_refused_untouched() {
    let dir = fixture();
    fs::write(dir.path().join("format"), "2\n").unwrap();
    let before = files(dir.path());
    let refusal = Store::open(dir.path()).err().unwrap().to_string();
    assert!(refusal.contains("has format 2") && refusal.contains("Upgrade"), "{refusal}");
    assert!(files(dir.path()) == before);
}
