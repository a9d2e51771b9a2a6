//! Opens a file, unpacks it, and tells its form from its first bytes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use crate::{Call, Cause, profile, table};

/// The most bytes in each form, once unpacked. A table is held in memory, and a profile is not.
const MAX_TABLE: u64 = 128 << 20;
const MAX_PROFILE: u64 = 2 << 30;

const BUFFER: usize = 1 << 16;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub fn read(path: &Path) -> Result<Vec<Call>, Cause> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut file = BufReader::with_capacity(BUFFER, file);
    if !file.fill_buf()?.starts_with(b"\x1f\x8b") {
        return read_unpacked(file, size);
    }
    let unpacked = BufReader::with_capacity(BUFFER, MultiGzDecoder::new(file));
    read_unpacked(unpacked, size).map_err(|cause| match cause {
        Cause::Io(error) if error.kind() == io::ErrorKind::UnexpectedEof => Cause::GzipCutShort,
        cause => cause,
    })
}

/// `size` is the least that it can hold.
fn read_unpacked(mut input: impl BufRead, size: u64) -> Result<Vec<Call>, Cause> {
    if input.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        input.consume(BYTE_ORDER_MARK.len());
    }
    let start = input.fill_buf()?;
    if start.starts_with(b"PK\x03\x04") {
        return Err(Cause::Zip);
    }
    let mut marks = start.iter().filter(|byte| !byte.is_ascii_whitespace());
    let is_json = matches!(
        (marks.next(), marks.next()),
        (Some(b'{'), _) | (Some(b'['), None | Some(b'{' | b']'))
    );
    let (form, limit) = if is_json { ("a profile", MAX_PROFILE) } else { ("a table", MAX_TABLE) };
    if size > limit {
        return Err(Cause::TooLarge { form, limit });
    }

    let mut input = input.take(limit + 1);
    if is_json {
        // The parser takes a byte at a time, which only a `BufReader` on the outside makes fast.
        let calls = profile::read(BufReader::with_capacity(BUFFER, &mut input));
        if input.limit() > 0 {
            return calls;
        }
    } else {
        let mut bytes = Vec::new();
        input.read_to_end(&mut bytes)?;
        if input.limit() > 0 {
            return table::read(&encoding_rs::UTF_8.decode(&bytes).0);
        }
    }
    Err(Cause::TooLarge { form, limit })
}
