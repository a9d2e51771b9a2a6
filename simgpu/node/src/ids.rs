use crate::words::words;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub $inner);
        words!($name { 0 });
    )*};
}

ids! {
    /// A GPU's index in NVML's order.
    GpuId(u32);
    /// The part of the file that one attached process owns.
    SeatId(u32);
    /// A place for one queued operation in a seat.
    SlotId(u32);
    /// A context, unique within its process.
    ContextId(u64);
    /// A stream, unique within its process.
    StreamId(u64);
    /// An operation's number. It only ever grows within a seat, whoever sits there.
    Seq(u64);
    /// Device memory that several processes can hold, unique within the node.
    BlockId(u64);
}

impl GpuId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
