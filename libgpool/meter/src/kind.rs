//! Launches that probably take about as long as each other: the same work, at a similar size.

/// A hash of the work and its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind(pub(crate) u64);

#[inline]
pub fn volume(extent: [usize; 3]) -> u64 {
    extent.iter().fold(1, |volume: u64, side| volume.saturating_mul(*side as u64))
}

impl Kind {
    #[inline]
    pub fn kernel(function: usize, [x, y, z]: [u32; 3]) -> Self {
        Self::sized(function, x as f32 * y as f32 * z as f32)
    }

    pub fn graph(exec: usize) -> Self {
        Self::sized(exec, 0.0)
    }

    // No function or graph has an address as low as these two.
    pub fn memset(extent: [usize; 3]) -> Self {
        Self::sized(1, volume(extent) as f32)
    }

    pub fn copy(bytes: u64) -> Self {
        Self::sized(2, bytes as f32)
    }

    #[inline]
    fn sized(what: usize, size: f32) -> Self {
        // The exponent and two more bits: four sizes to each doubling. Addresses leave the top bits free.
        let size = u64::from(size.to_bits() >> 21);
        let key = (what as u64 ^ size << 52).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(key ^ key >> 32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn similar_sizes_are_one_kind() {
        let kind = |function, blocks| Kind::kernel(function, [blocks, 1, 1]);
        assert_eq!(kind(64, 1024), kind(64, 1200));
        assert_eq!(kind(64, 1024), Kind::kernel(64, [32, 8, 4]));
        assert_ne!(kind(64, 1024), kind(64, 1400));
        assert_ne!(kind(64, 1024), kind(128, 1024));
    }
}
