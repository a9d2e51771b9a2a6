//! How much each user has had lately, which orders the queue.

use std::collections::BTreeMap;

/// In milliseconds.
const HALF_LIFE: f64 = 86_400_000.0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lately {
    /// When the figures were true, in milliseconds since 1970.
    pub at: u64,
    /// GPU seconds, by uid.
    pub users: BTreeMap<u32, f64>,
}

impl Lately {
    pub fn seconds(&self, uid: u32) -> f64 {
        self.users.get(&uid).copied().unwrap_or(0.0)
    }

    pub fn add(&mut self, uid: u32, seconds: f64) {
        *self.users.entry(uid).or_default() += seconds;
    }

    pub fn fade(&mut self, now: u64) {
        let kept = 0.5f64.powf(now.saturating_sub(self.at) as f64 / HALF_LIFE);
        self.users.values_mut().for_each(|seconds| *seconds *= kept);
        self.users.retain(|_, seconds| *seconds > 1e-6);
        self.at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_halves_each_day_and_is_then_forgotten() {
        let mut lately = Lately::default();
        lately.add(1, 100.0);
        lately.fade(2 * 86_400_000);
        assert_eq!(lately.seconds(1), 25.0);
        lately.fade(40 * 86_400_000);
        assert!(lately.users.is_empty());
    }
}
