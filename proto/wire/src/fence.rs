//! What stands between a job and more memory. The page holds these by number.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum Fence {
    /// What other jobs have reserved.
    #[default]
    Others = 0,
    UserCeiling = 1,
    GroupCeiling = 2,
    /// The job's own limit.
    Limit = 3,
    /// The driver has no more.
    Card = 4,
}

impl From<u32> for Fence {
    fn from(word: u32) -> Self {
        let all = [Self::UserCeiling, Self::GroupCeiling, Self::Limit, Self::Card];
        all.into_iter().find(|fence| *fence as u32 == word).unwrap_or_default()
    }
}
