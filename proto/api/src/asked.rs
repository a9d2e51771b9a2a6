//! What a job asked for when it started, as its processes carry it in their environment.
//!
//! A daemon that has no record of the job, because it was down then or has lost its store, admits it
//! on these terms as it would any request of that user's.

use std::fmt;

use crate::priority::Priority;
use crate::quantity::{Share, Size};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Asked {
    /// The job's mark. The rest counts only for a process that bears it.
    pub mark: u64,
    pub share: Option<Share>,
    pub cap: Option<Share>,
    pub memory: Option<Size>,
    pub priority: Priority,
    pub name: Option<String>,
}

/// Marks are far above any limit on file locks that someone might mean.
pub const MARKS: std::ops::Range<u64> = 1 << 48..1 << 62;

impl Asked {
    /// Words that it does not know are skipped, as they may be a later release's.
    pub fn parse(text: &str) -> Option<Self> {
        let (words, name) = match text.split_once(" name=") {
            Some((words, name)) => (words, Some(name.into())),
            None => (text, None),
        };
        let mut asked = Self { name, ..Self::default() };
        for (key, value) in words.split(' ').filter_map(|word| word.split_once('=')) {
            match key {
                "mark" => asked.mark = value.parse().ok()?,
                "share" => asked.share = Some(value.parse().ok()?),
                "cap" => asked.cap = Some(value.parse().ok()?),
                "memory" => asked.memory = Some(value.parse().ok()?),
                "priority" => asked.priority = value.parse().ok()?,
                _ => {}
            }
        }
        MARKS.contains(&asked.mark).then_some(asked)
    }
}

impl fmt::Display for Asked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = |share: Share| format!("{}%", f64::from(share.millionths()) / 1e4);
        let memory = self.memory.map(|size| match size {
            Size::Bytes(bytes) => format!("{bytes}B"),
            Size::Part(part) => exact(part),
        });
        write!(f, "mark={} priority={}", self.mark, self.priority)?;
        let rest = [self.share.map(exact), self.cap.map(exact), memory, self.name.clone()];
        (["share", "cap", "memory", "name"].into_iter().zip(rest))
            .filter_map(|(key, value)| Some((key, value?)))
            .try_for_each(|(key, value)| write!(f, " {key}={value}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::option;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_released_text_is_read_whole() {
        let text =
            "mark=281474976710656 priority=background share=12.5% cap=50% memory=1024B name=a=b";
        let asked = Asked {
            mark: 1 << 48,
            share: "12.5%".parse().ok(),
            cap: Some(Share::HALF),
            memory: Some(Size::Bytes(1024)),
            priority: Priority::Background,
            name: Some("a=b".into()),
        };
        assert_eq!((asked.to_string(), Asked::parse(text)), (text.into(), Some(asked)));
    }

    fn share() -> impl Strategy<Value = Share> {
        (1000..=1_000_000u32).prop_map(|n| Share::from_fraction(f64::from(n) / 1e6).unwrap())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Default::default() })]

        #[test]
        fn terms_come_back_exactly(
            mark in MARKS,
            share in option::of(share()),
            cap in option::of(share()),
            memory in option::of(prop_oneof![share().prop_map(Size::Part), (0..1u64 << 50).prop_map(Size::Bytes)]),
            name in option::of("( share=100%|.){0,9}"),
        ) {
            let asked = Asked { mark, share, cap, memory, name, priority: Priority::Normal };
            prop_assert_eq!(Asked::parse(&asked.to_string()), Some(asked));
        }

        #[test]
        fn any_text_is_refused_or_gives_terms_in_range(
            share in "[0-9./% eE+-]{0,12}|.{0,6}",
            size in "[0-9. ]{0,24}[kKmMgGtTé]?[iI]?[bB]?|.{0,6}",
        ) {
            let in_range = |share: Share| (1000..=1_000_000).contains(&share.millionths());
            prop_assert!(share.parse().ok().is_none_or(in_range));
            prop_assert!(size.parse::<Size>().ok().is_none_or(|size| size.bytes(1 << 44) < 1 << 63));
            let asked = Asked::parse(&format!("mark={} share={share} memory={size}", MARKS.start));
            prop_assert!(asked.and_then(|asked| asked.share).is_none_or(in_range));
        }
    }
}
