//! The last minute, in moments of about a second.

use std::collections::VecDeque;

use gpool_scheduler::{MILLISECOND, Nanos, Total};

const MOMENTS: usize = 60;
/// Tallies come once a second or sooner, and not on the dot.
const FULL: Nanos = 900 * MILLISECOND;

#[derive(Default)]
pub(super) struct Recent {
    /// Each one's length, and what was used in it.
    moments: VecDeque<(Nanos, Total)>,
    /// How many have begun since the last cut.
    uncut: usize,
}

impl Recent {
    pub fn add(&mut self, passed: Nanos, time: Total) {
        match self.moments.back_mut() {
            Some((length, sum)) if self.uncut > 0 && *length < FULL => {
                *length += passed;
                *sum += time;
            }
            _ => {
                self.moments.drain(..self.moments.len().saturating_sub(MOMENTS));
                self.moments.push_back((passed, time));
                self.uncut += 1;
            }
        }
    }

    /// What went before no longer counts towards [`Recent::latest`].
    pub fn cut(&mut self) {
        self.uncut = 0;
    }

    pub fn latest(&self, moments: usize) -> Total {
        let mut sum = Total::default();
        self.moments.iter().rev().take(moments.min(self.uncut)).for_each(|(_, time)| sum += *time);
        sum
    }

    /// The part of each full moment that was used, oldest first.
    pub fn history(&self) -> Vec<f32> {
        let full = self.moments.iter().filter(|(length, _)| *length >= FULL);
        full.map(|(length, time)| (time.used as f32 / *length as f32).min(1.0)).collect()
    }
}
