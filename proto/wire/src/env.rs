//! What a job's environment may tell the shim. None of it grants anything.

/// The path of the daemon's socket.
pub const SOCKET: &str = "GPOOL_SOCKET";

/// The job's memory limits when it started, as `UUID=BYTES,…`. A process that starts while no
/// daemon answers holds itself to these.
pub const MEMORY_LIMITS: &str = "GPOOL_MEMORY_LIMITS";

/// What the job asked for when it started. The shim hands it to the daemon unread, and a daemon that
/// has no record of the job takes it as it would any other request of that user's.
pub const REQUEST: &str = "GPOOL_REQUEST";

/// Not empty if the job has been told that no daemon answers, so that its processes need not say so.
pub const WARNED: &str = "GPOOL_WARNED";

/// Why a Slurm job's limits do not hold, for each of its CUDA processes to say on standard error.
pub const NOTICE: &str = "GPOOL_NOTICE";

/// The value of [`MEMORY_LIMITS`] for these GPUs and limits.
pub fn write_limits<'a>(limits: impl Iterator<Item = (&'a str, u64)>) -> String {
    limits.map(|(uuid, bytes)| format!("{uuid}={bytes}")).collect::<Vec<_>>().join(",")
}

/// One GPU's limit in a value of [`MEMORY_LIMITS`].
pub fn read_limit(limits: &str, uuid: &str) -> Option<u64> {
    let mut entries = limits.split(',').filter_map(|entry| entry.split_once('='));
    entries.find(|(gpu, _)| *gpu == uuid)?.1.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_gpu_reads_its_own_limit() {
        let limits = write_limits([("GPU-a", 1), ("GPU-ab", 2)].into_iter());
        assert_eq!(read_limit(&limits, "GPU-a"), Some(1));
        assert_eq!(read_limit(&limits, "GPU-ab"), Some(2));
        assert_eq!(read_limit(&limits, "GPU-c"), None);
        assert_eq!(read_limit("GPU-a=lots", "GPU-a"), None);
    }
}
