//! Another tool that works as a preloaded library.

use std::path::{Path, PathBuf};
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub library: PathBuf,
    variables: Vec<(String, String)>,
}

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = shlex::split(text).ok_or("a quote in it is not closed")?.into_iter();
        let library = words.next().ok_or("write the library's path, then any NAME=VALUE")?;
        let library = std::fs::canonicalize(&library)
            .map_err(|error| format!("cannot find the library {library:?}: {error}"))?;
        let variable = |word: String| match word.split_once('=') {
            Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
            _ => Err(format!("{word:?} is not NAME=VALUE")),
        };
        Ok(Self { library, variables: words.map(variable).collect::<Result<_, _>>()? })
    }
}

impl Peer {
    /// One job's environment.
    pub fn environment(&self, job: &str, percent: f64, folder: &Path) -> Vec<(String, String)> {
        let fill = |(name, value): &(String, String)| {
            let value = value.replace("{percent}", &percent.to_string()).replace("{job}", job);
            (name.clone(), value.replace("{folder}", &folder.to_string_lossy()))
        };
        let preload = ("LD_PRELOAD".into(), self.library.to_string_lossy().into());
        self.variables.iter().map(fill).chain([preload]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_job_has_its_own_values() {
        let peer: Peer = "/dev/null LIMIT={percent} 'FILE={folder}/a {job}=1'".parse().unwrap();
        let expected = [("LIMIT", "30"), ("FILE", "/f/a j=1"), ("LD_PRELOAD", "/dev/null")];
        assert_eq!(
            peer.environment("j", 30.0, Path::new("/f")),
            expected.map(|(name, value)| (name.into(), value.into()))
        );
    }

    #[test]
    fn a_bad_peer_names_its_fault() {
        for (text, says) in [
            ("", "path"),
            ("/no/such.so", "/no/such.so"),
            ("/dev/null A", "\"A\""),
            ("'a", "quote"),
        ] {
            assert!(text.parse::<Peer>().unwrap_err().contains(says), "{text}");
        }
    }
}
