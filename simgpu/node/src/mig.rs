//! A card's MIG layout. Each compute instance takes turns by itself, and each GPU instance has memory
//! of its own.

use std::str::FromStr;

use crate::Error;
use crate::words::words;

/// A card has seven slices of compute, and eight of memory.
const SLICES: u32 = 7;

/// Empty for a card that is not in MIG mode. Each compute instance takes nine bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MigLayout(u64);

words!(MigLayout { 0 });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    /// Among the card's compute instances.
    pub number: u32,
    pub gpu_instance: u32,
    /// How many slices of compute the GPU instance has, and how many of those are this one's.
    pub slices: u32,
    pub compute: u32,
}

impl MigLayout {
    pub fn instances(self) -> impl Iterator<Item = Instance> {
        let read = move |number: u32| {
            let [gpu_instance, slices, compute] =
                [0, 3, 6].map(|at| (self.0 >> (9 * number + at)) as u32 & 7);
            Instance { number, gpu_instance, slices, compute }
        };
        (0..SLICES).map(read).take_while(|instance| instance.compute > 0)
    }
}

impl Instance {
    pub fn eighths_of_memory(self) -> u64 {
        u64::from(self.slices.next_power_of_two())
    }

    /// As NVIDIA names it, given the GPU instance's memory.
    pub fn profile(self, memory_bytes: u64) -> String {
        let part =
            if self.compute < self.slices { format!("{}c.", self.compute) } else { String::new() };
        format!("{part}{}g.{}gb", self.slices, memory_bytes.div_ceil(1 << 30))
    }
}

/// Reads `1c.3g,2c.3g,2g,1g`. Neighbours with a `c` fill one GPU instance before they start another.
impl FromStr for MigLayout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (mut bits, mut sizes, mut left) = (0, Vec::<Instance>::new(), 0);
        for (number, entry) in (0..).zip(text.split(',').map(str::trim)) {
            let count = |text: &str, unit| text.strip_suffix(unit)?.parse::<u32>().ok();
            let (compute, slices) = match entry.split_once("c.") {
                Some((compute, slices)) => (compute.parse().ok(), count(slices, 'g')),
                None => (count(entry, 'g'), count(entry, 'g')),
            };
            let (Some(compute @ 1..), Some(slices @ (1..=4 | 7))) = (compute, slices) else {
                return Err(Error::Config(format!(
                    "{entry:?} is not an instance such as 3g or 1c.3g"
                )));
            };
            if compute > left || sizes.last().is_some_and(|last| last.slices != slices) {
                sizes.push(Instance { number, gpu_instance: 0, slices, compute });
                left = slices;
            }
            let fits = sizes.iter().map(|it| it.slices).sum::<u32>() <= SLICES
                && sizes.iter().map(|it| it.eighths_of_memory()).sum::<u64>() <= 8;
            left = (left.checked_sub(compute).filter(|_| fits))
                .ok_or_else(|| Error::Config(format!("the card has no room for {entry:?}")))?;
            bits |= u64::from(sizes.len() as u32 | slices << 3 | compute << 6) << (9 * number);
        }
        Ok(Self(bits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layout_is_read_only_if_a_card_could_have_it() {
        let layout: MigLayout = "1c.3g,2c.3g,1g,1g".parse().unwrap();
        let read: Vec<_> =
            layout.instances().map(|it| (it.gpu_instance, it.profile(5 << 30))).collect();
        let expected = [(1, "1c.3g.5gb"), (1, "2c.3g.5gb"), (2, "1g.5gb"), (3, "1g.5gb")];
        assert_eq!(read, expected.map(|(id, name)| (id, name.to_owned())));
        for text in ["", "5g", "0c.1g", "4c.3g", "4g,4g", "3g,3g,1g", "1g,1g,1g,1g,1g,1g,1g,1g"] {
            assert!(text.parse::<MigLayout>().is_err(), "{text}");
        }
    }
}
