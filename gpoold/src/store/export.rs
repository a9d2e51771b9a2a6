//! Every record, as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Value, json};

use super::disk::{FORMAT, Records};
use super::history::HISTORY;
use super::queue::{LATELY, QUEUE};
use super::{GPUS, JOBS, RUNS, under};

/// A copy of the records, so that writing them out holds no lock.
pub struct Export(pub(super) Records);

impl fmt::Display for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = |kind| under(&self.0, kind).map(|(_, record)| value(record)).collect::<Vec<_>>();
        let gpus: BTreeMap<_, _> = under(&self.0, GPUS)
            .map(|(uuid, record)| (String::from_utf8_lossy(uuid), value(record)))
            .collect();
        let mut export = json!({"format": FORMAT, "gpus": gpus, "lately": all(LATELY).pop()});
        for (name, kind) in [("jobs", JOBS), ("runs", RUNS), ("queue", QUEUE), ("history", HISTORY)]
        {
            export[name] = all(kind).into();
        }
        write!(f, "{export:#}")
    }
}

/// A record that is not JSON is given as text.
fn value(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())
}
