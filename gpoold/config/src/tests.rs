use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn the_shipped_file_shows_the_defaults() {
    let shipped = include_str!("../../../config/gpoold.toml");
    assert_eq!(Config::parse(shipped.as_bytes()).unwrap(), Config::default());

    // Settings are commented out with no space after the `#`.
    let settings: Vec<_> = shipped
        .lines()
        .filter(|line| !line.starts_with("# ") && !line.contains("admin_group"))
        .map(|line| line.trim_start_matches('#'))
        .collect();
    assert_eq!(settings.iter().filter(|line| line.contains('=')).count(), 27);
    assert_eq!(Config::parse(settings.join("\n").as_bytes()).unwrap(), Config::default());
}

#[test]
fn the_shipped_examples_are_valid() {
    let shipped = include_str!("../../../config/gpoold.toml");
    let examples: Vec<_> = shipped.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
    let config = Config::parse(examples.join("\n").as_bytes()).unwrap();
    assert_eq!((config.groups.len(), config.profiles.len()), (1, 1));
}

#[test]
fn a_choice_overrides_its_profile_term_by_term() {
    let config = Config::parse(b"default_profile = 'quarter'\nprofiles.half.cap = 50").unwrap();
    let terms = |choice| config.terms(&choice).unwrap().to_string();
    let named = |name: &str| Choice { profile: Some(name.into()), ..Choice::default() };
    assert_eq!(terms(Choice::default()), "[share 25%, cap none, memory 25%, priority normal]");
    assert_eq!(terms(named("none")), Terms::default().to_string());
    assert_eq!(terms(named("half")), "[share none, cap 50%, memory none, priority normal]");
    let unlimited = Choice { memory: Some(None), ..named("eighth") };
    assert_eq!(terms(unlimited), "[share 12.5%, cap none, memory none, priority normal]");
}

#[test]
fn windows_editors_change_nothing() {
    let config = Config::parse(b"\xef\xbb\xbf[users]\r\nmax_share = 0.25\r\n").unwrap();
    assert_eq!(config.users.max_share, "25%".parse().unwrap());
}

#[test]
fn faults_have_a_line_and_a_cause() {
    for (text, line, cause) in [
        (&b"\nsockit = 'a'"[..], 2, "unknown field `sockit`, expected one of `socket`"),
        (b"[users]\n\nmax_share = '130%'", 3, "\"130%\": it is more than the whole GPU"),
        (b"[memory]\nheadroom = 256", 2, "a size needs a unit"),
        (b"log_level = 'loud'", 1, "\"debug\""),
        (b"admin_group = 'no-such-group'", 1, "no group named \"no-such-group\""),
        (b"mode = 'watch'", 1, "expected `enforce` or `observe`"),
        (b"[unmanaged]\naction = 'ban'", 2, "`report`, `stop`, `kill`"),
        (b"[unmanaged]\ngrace = 10", 2, "with its unit"),
        (b"[users]\nmax_jobs = -1", 2, "-1"),
        (b"[slurm]\nqos_priority = { low = 'idle' }", 2, "background"),
        (b"[slurm]\nreport_to = ['mail']", 2, "`stderr` or `admin_comment`"),
        (b"\ndefault_profile = 'third'", 2, "are: eighth, half, quarter, none"),
        (b"[profiles.a]\n[profiles.none]", 2, "kept for having no profile"),
        (b"[profiles.a]\nmemory = 4", 2, "a size needs a unit"),
        (b"\n[groups.no-such-group]\nquota = 0.5", 2, "lists no members"),
        (b"[groups.root]\nquota = 60\n[groups.z]\nquota = 50\nmembers = []", 3, "add up to 110%"),
        (b"[groups]\na.members = ['u']\nb.members = ['u']", 3, "in both \"a\" and \"b\""),
        (b"[users.memory_ceilings]\nu = 'lots'", 2, "not a size"),
        (b"[history]\nkeep = '3M'", 2, "minutes or months"),
        (b"[metrics]\nlisten = 9835", 2, "an IP address and a port"),
        (b"\xff\xfes\0", 1, "save the file as UTF-8"),
    ] {
        let fault = Config::parse(text).unwrap_err();
        assert!(fault.0 == line && fault.1.contains(cause), "{fault:?}");
    }
}

const LINE: &str = "(mode|ceiling|grace|max_jobs|max_share|job_xids|\"\\\\u001b\"|.) ?= ?\
                    ([\"'\\[]?[0-9a-zG%./ ,-]{0,9}[\"'\\]]?|.{0,4})|\\[(memory|users|unmanaged|health|.)\\]?";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_file_is_read_or_gets_one_printable_line_of_blame(lines in vec(LINE, 0..4)) {
        if let Err((line, why)) = Config::parse(lines.join("\n").as_bytes()) {
            prop_assert!((1..=lines.len()).contains(&line));
            prop_assert!(!why.is_empty() && !why.contains(char::is_control));
        }
    }
}
