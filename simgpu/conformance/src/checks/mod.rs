//! A check's name is the assumption that it tests.

use crate::bench::{Bench, Result};

pub type Check = (&'static str, fn(&Bench) -> Result);

macro_rules! checks {
    ($($name:ident),* $(,)?) => {
        pub const CHECKS: &[super::Check] = &[$((stringify!($name), $name)),*];
    };
}

mod capture;
mod driver;
mod graphs;
mod memory;
mod time;

pub const ALL: &[&[Check]] =
    &[driver::CHECKS, time::CHECKS, capture::CHECKS, graphs::CHECKS, memory::CHECKS];
