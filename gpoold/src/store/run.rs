//! What a job used, as it is stored once the job has ended. A new shape is a new variant of [`RunRecord`].

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(tag = "version")]
pub enum RunRecord {
    #[serde(rename = "1")]
    V1(Run),
}

/// Times are in seconds, and moments count from 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    pub user: String,
    pub group: Option<String>,
    pub started: f64,
    pub ended: f64,
    pub measured: f64,
    pub gpus: Vec<GpuUse>,
    pub unenforced: Vec<String>,
}

/// Times are in nanoseconds, and memory is in bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuUse {
    pub index: u32,
    pub uuid: String,
    /// `None` for a whole GPU.
    pub shards: Option<u64>,
    pub shards_per_gpu: u64,
    pub usable: u64,
    pub context: u64,
    pub limit: Option<u64>,
    pub used: u64,
    pub wanted: u64,
    pub present: u64,
    pub peak: u64,
    pub refused: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_released_run_keeps_its_text() {
        let released = concat!(
            r#"{"version":"1","id":"5_1","user":"u","group":"g","started":1.0,"ended":9.5,"measured":8.0,"#,
            r#""gpus":[{"index":1,"uuid":"GPU-a","shards":25,"shards_per_gpu":100,"usable":9,"context":1,"#,
            r#""limit":2,"used":3,"wanted":4,"present":5,"peak":6,"refused":7}],"unenforced":["why"]}"#
        );
        let record: RunRecord = serde_json::from_str(released).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), released);
    }
}
