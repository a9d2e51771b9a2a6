//! Slices: which are offered, what they are called, and which a container should get.

use std::collections::BTreeMap;
use std::fmt;

use gpool_api::v1::Gpu;

#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub uuid: String,
    pub usable: u64,
    /// Why its slices are withdrawn.
    pub unhealthy: Option<String>,
}

impl Offer {
    pub fn all(gpus: &[Gpu]) -> Vec<Self> {
        let memory = |gpu: &Gpu| gpu.mig.as_ref().map(|it| (it.card, it.gpu_instance));
        let offer = |gpu: &Gpu| {
            // Each would be handed all of the memory that they have between them.
            let is_shared =
                gpu.mig.is_some() && gpus.iter().filter(|it| memory(it) == memory(gpu)).count() > 1;
            let shared = is_shared.then(|| "it shares its GPU instance with another".into());
            let unhealthy =
                gpu.fault.clone().or(gpu.drained.then(|| "it is drained".into())).or(shared);
            Self { uuid: gpu.uuid.clone(), usable: gpu.memory_usable_bytes, unhealthy }
        };
        gpus.iter().map(offer).collect()
    }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.unhealthy {
            Some(why) => write!(f, "{} is withdrawn: {why}", self.uuid),
            None => write!(f, "{} is offered", self.uuid),
        }
    }
}

pub fn id(uuid: &str, number: u32) -> String {
    format!("{uuid}::{number}")
}

/// Some slices of one GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub uuid: String,
    /// A bit for each.
    numbers: u128,
}

impl Holding {
    /// The error is shown to the pod's owner.
    pub fn of(ids: &[String]) -> Result<Self, String> {
        let mut gpus = BTreeMap::<&str, u128>::new();
        for id in ids {
            let read = || {
                id.rsplit_once("::")
                    .and_then(|(uuid, it)| Some((uuid, 1u128.checked_shl(it.parse().ok()?)?)))
            };
            let (uuid, bit) = read()
                .filter(|(uuid, _)| !uuid.contains('/'))
                .ok_or(format!("{id:?} is not one of gpool's slices"))?;
            *gpus.entry(uuid).or_default() |= bit;
        }
        match (gpus.pop_first(), gpus.is_empty()) {
            (Some((uuid, numbers)), true) => Ok(Self { uuid: uuid.into(), numbers }),
            _ => Err(format!(
                "a container's slices must all come from one GPU, and no GPU on this node has {} free. \
                 Ask for fewer, or try again when other pods have ended",
                ids.len()
            )),
        }
    }

    pub fn count(&self) -> u32 {
        self.numbers.count_ones()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.uuid == other.uuid && self.numbers & other.numbers != 0
    }

    /// The kubelet asks for a container's mounts once, and uses them after any restart. So the name of
    /// the one that marks the container follows from its slices alone.
    pub fn mount(&self) -> String {
        format!("{}_{:x}", self.uuid, self.numbers)
    }

    pub fn of_mount(mount: &str) -> Option<Self> {
        let (uuid, numbers) = mount.rsplit_once('_')?;
        Some(Self { uuid: uuid.into(), numbers: u128::from_str_radix(numbers, 16).ok()? })
    }
}

/// `count` slices of one GPU, with all of those that are `required`, or none if no GPU has them.
pub fn prefer(free: &[String], required: &[String], count: usize, spread: bool) -> Vec<String> {
    let mut gpus = BTreeMap::<_, Vec<&String>>::new();
    for id in required.iter().chain(free.iter().filter(|id| !required.contains(id))) {
        gpus.entry(id.rsplit_once("::").map(|(uuid, _)| uuid)).or_default().push(id);
    }
    let fitting = gpus
        .into_values()
        .filter(|ids| ids.len() >= count && required.iter().all(|it| ids.contains(&it)));
    let best = fitting.min_by_key(|ids| if spread { usize::MAX - ids.len() } else { ids.len() });
    best.into_iter().flatten().take(count).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(text: &str) -> Vec<String> {
        text.split_whitespace().map(|it| id(&it[..1], it[1..].parse().unwrap())).collect()
    }

    #[test]
    fn a_container_gets_the_fullest_gpu_that_has_room() {
        let free = ids("a0 a1 a2 b2 b3 c0");
        for (required, count, spread, expected) in [
            ("", 1, false, "c0"),
            ("", 2, false, "b2 b3"),
            ("", 1, true, "a0"),
            ("a2", 2, false, "a2 a0"),
            ("b3", 3, false, ""),
            ("", 4, false, ""),
        ] {
            assert_eq!(prefer(&free, &ids(required), count, spread), ids(expected));
        }
    }

    #[test]
    fn a_holding_is_of_one_gpu_and_is_known_by_its_mount() {
        let holding = Holding::of(&ids("a99 a0")).unwrap();
        assert_eq!((holding.count(), Holding::of_mount(&holding.mount())), (2, Some(holding)));
        assert!(Holding::of(&ids("a0 b0")).unwrap_err().contains("no GPU on this node has 2 free"));
        assert!(Holding::of(&ids("a128")).is_err() && Holding::of(&ids("/1")).is_err());
    }
}
