//! The one exchange of messages on a shim's connection.
//!
//! Each message is [`MAGIC`], a little-endian `u16` length, and that many bytes of protobuf. The
//! magic's first byte tells a shim from a gRPC client, which shares the socket and opens with `P`.

use std::io;

use prost::Message;

pub const MAGIC: [u8; 6] = *b"gpool\0";
pub const HEADER_LEN: usize = MAGIC.len() + 2;
pub const MAX_BODY_LEN: usize = 4096;

/// The layout of the page that this release speaks.
pub const VERSION: u32 = 2;

/// From the shim. It does not say who it is: the daemon asks the kernel.
#[derive(Clone, PartialEq, Message)]
pub struct Hello {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// As NVML writes it: `GPU-` or `MIG-`, and 36 characters.
    #[prost(string, tag = "2")]
    pub gpu_uuid: String,
    /// Ask about the job's memory without starting to use the GPU. No page comes back.
    #[prost(bool, tag = "3")]
    pub only_asking: bool,
    /// The value of [`crate::env::REQUEST`].
    #[prost(string, tag = "4")]
    pub request: String,
    /// One that is only asking does so for CUDA, and so may be about to become a job. A monitor does not.
    #[prost(bool, tag = "5")]
    pub for_cuda: bool,
}

/// From the daemon. Unless it refuses or was only asked, the page's descriptor comes with it.
#[derive(Clone, PartialEq, Message)]
pub struct Welcome {
    /// Why the process cannot be managed, for its user to read.
    #[prost(string, optional, tag = "1")]
    pub refusal: Option<String>,
    #[prost(string, tag = "2")]
    pub job: String,
    /// The process's own slot in the page.
    #[prost(uint32, tag = "3")]
    pub slot: u32,
    #[prost(uint64, optional, tag = "4")]
    pub memory_limit: Option<u64>,
    #[prost(uint64, tag = "5")]
    pub memory_used: u64,
    /// The job's processes on this GPU, as NVML numbers them. Only for one that is only asking.
    #[prost(uint32, repeated, tag = "6")]
    pub pids: Vec<u32>,
    /// With a refusal: the process must not start to use the GPU. Otherwise it runs unmanaged.
    #[prost(bool, tag = "7")]
    pub denied: bool,
}

impl Welcome {
    pub fn refusing(reason: impl ToString) -> Self {
        Self { refusal: Some(reason.to_string()), ..Self::default() }
    }
}

/// A message with its header.
pub fn frame(message: &impl Message) -> io::Result<Vec<u8>> {
    let body = message.encode_to_vec();
    let length = checked_len(body.len())? as u16;
    Ok([&MAGIC[..], &length.to_le_bytes(), &body].concat())
}

/// The length of the body that follows this header.
pub fn body_len(header: [u8; HEADER_LEN]) -> io::Result<usize> {
    let [magic @ .., low, high] = header;
    if magic != MAGIC {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "the peer is not gpool"));
    }
    checked_len(u16::from_le_bytes([low, high]).into())
}

pub fn decode<M: Message + Default>(body: &[u8]) -> io::Result<M> {
    M::decode(body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

fn checked_len(length: usize) -> io::Result<usize> {
    if length > MAX_BODY_LEN {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "the message is too long"));
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_released_hello_keeps_its_bytes() {
        let hello = Hello {
            version: 1,
            gpu_uuid: "GPU-1".into(),
            only_asking: true,
            request: "r".into(),
            for_cuda: true,
        };
        let released = b"gpool\0\x10\0\x08\x01\x12\x05GPU-1\x18\x01\x22\x01r\x28\x01";
        assert_eq!(frame(&hello).unwrap(), released);
        assert_eq!(body_len(released[..HEADER_LEN].try_into().unwrap()).unwrap(), 16);
        assert_eq!(decode::<Hello>(&released[HEADER_LEN..]).unwrap(), hello);
    }

    #[test]
    fn the_released_welcome_keeps_its_bytes() {
        let welcome = Welcome {
            refusal: Some("r".into()),
            job: "j".into(),
            slot: 2,
            memory_limit: Some(3),
            memory_used: 4,
            pids: vec![5],
            denied: true,
        };
        let released =
            b"gpool\0\x11\0\x0a\x01r\x12\x01j\x18\x02\x20\x03\x28\x04\x32\x01\x05\x38\x01";
        assert_eq!(frame(&welcome).unwrap(), released);
    }

    #[test]
    fn strangers_and_long_messages_are_refused() {
        assert!(body_len(*b"PRI * HT").is_err());
        assert!(body_len(*b"gpool\0\xff\xff").is_err());
        assert!(frame(&Welcome::refusing("x".repeat(MAX_BODY_LEN))).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, failure_persistence: None, ..Default::default() })]

        /// Small bytes are likeliest to make tags and lengths.
        #[test]
        fn any_body_is_refused_or_is_a_message(body in vec(prop_oneof![3 => 0..0x3bu8, 1 => any::<u8>()], 0..24)) {
            if let Ok(hello) = decode::<Hello>(&body) {
                prop_assert_eq!(decode::<Hello>(&frame(&hello)?[HEADER_LEN..])?, hello);
            }
            if let Ok(welcome) = decode::<Welcome>(&body) {
                prop_assert_eq!(decode::<Welcome>(&frame(&welcome)?[HEADER_LEN..])?, welcome);
            }
        }
    }
}
