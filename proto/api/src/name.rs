//! A job's name. Names are typed as arguments and shown in tables and logs, so they hold nothing that a
//! terminal or an option parser would act on.

pub const LONGEST_NAME: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} cannot be a job's name. Use 1 to {LONGEST_NAME} letters, digits and any of -_.:/@+=, not \
     starting with -"
)]
pub struct BadName(String);

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || "-_.:/@+=".contains(c)
}

pub fn check_name(name: &str) -> Result<(), BadName> {
    let fits = (1..=LONGEST_NAME).contains(&name.chars().count());
    if !fits || name.starts_with('-') || !name.chars().all(is_name_char) {
        return Err(BadName(name.chars().take(2 * LONGEST_NAME).collect()));
    }
    Ok(())
}

/// Whether `name` is this GPU's index or UUID. CUDA gives only a UUID's bytes, so whoever spells one
/// out may not know that it is a MIG instance's.
pub fn names_gpu(name: &str, index: u32, uuid: &str) -> bool {
    let bytes = (name.strip_prefix("GPU-"), uuid.strip_prefix("MIG-"));
    name == uuid || matches!(bytes, (Some(a), Some(b)) if a == b) || name.parse() == Ok(index)
}

/// The command's name, and the lowest number that makes it unique.
pub fn default_name(command: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let file = command.rsplit('/').next().unwrap_or_default().trim_start_matches('-');
    let tamed = file.chars().map(|c| if is_name_char(c) { c } else { '_' });
    let stem: String = tamed.take(LONGEST_NAME / 2).collect();
    let stem = if stem.is_empty() { "job" } else { &stem };
    (1u64..).map(|n| format!("{stem}-{n}")).find(|name| !is_taken(name)).expect("jobs are finite")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_plain_text() {
        for name in ["train", "81234_7", "ns/pod:main", "données", &"x".repeat(64)] {
            assert!(check_name(name).is_ok(), "{name}");
        }
        for name in ["", "a b", "-x", "a\nb", "\x1b[2J", "a\u{202e}b", &"x".repeat(65)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_default_name_is_valid_and_free() {
        assert_eq!(default_name("/usr/bin/python3", |name| name == "python3-1"), "python3-2");
        assert_eq!(default_name("./my job\n", |_| false), "my_job_-1");
        assert_eq!(default_name("-", |_| false), "job-1");
        assert!(check_name(&default_name(&"é".repeat(300), |_| false)).is_ok());
    }
}
