//! Waiting in the daemon's queue.

use std::thread;
use std::time::Duration;

use gpool_api::v1;

use crate::client::{Client, Down};
use crate::render::printable;

/// How often the first in the queue asks. Those behind ask less often.
const PAUSE: Duration = Duration::from_millis(200);

/// Asks until the job has started. It says so when its place changes, or what ails the daemon.
pub fn for_room(
    client: &Client,
    request: &v1::CreateJobRequest,
) -> anyhow::Result<v1::CreateJobResponse> {
    let mut told = None;
    loop {
        let (place, news) = match client.create_job(request.clone()) {
            Ok(v1::CreateJobResponse { waiting: Some(it), .. }) => {
                (it.place, format!("{} is number {} in the queue: {}", it.id, it.place, it.reason))
            }
            Ok(job) => {
                told.into_iter().for_each(|_| eprintln!("gpoolctl: {} starts", job.id));
                return Ok(job);
            }
            Err(error) => (0, format!("{}. Waiting for it", error.downcast::<Down>()?.cause)),
        };
        let standing = if place > 0 { Ok(place) } else { Err(news.clone()) };
        if told.as_ref() != Some(&standing) {
            eprintln!("gpoolctl: {}", printable(&news));
            told = Some(standing);
        }
        thread::sleep(PAUSE * place.clamp(1, 10));
    }
}
