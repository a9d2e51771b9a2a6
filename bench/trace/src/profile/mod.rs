//! A PyTorch profiler trace, as Kineto saves it.

mod activity;
mod json;
mod reduce;

use std::io::Read;

use self::activity::Activity;
use crate::{Call, Cause};

pub fn read(input: impl Read) -> Result<Vec<Call>, Cause> {
    let mut activity = Activity::default();
    json::for_each_event(input, |event| activity.add(&event))?;
    if !activity.has_used_gpu {
        return Err(Cause::NoGpuActivity);
    }
    Ok(reduce::calls(activity))
}
