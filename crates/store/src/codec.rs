//! How entries and blob chunks are stored: an XXH3 checksum, then an LZ4 block, which has none of its own.

use lz4_flex::block;
use twox_hash::XxHash3_64;

pub(crate) fn pack(bytes: &[u8]) -> Vec<u8> {
    let block = block::compress_prepend_size(bytes);
    [&XxHash3_64::oneshot(&block).to_le_bytes()[..], &block].concat()
}

/// `None` when the bytes are not what `pack` returned.
pub(crate) fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    block::decompress_size_prepended(checked(packed)?).ok()
}

/// For many in a row, which then share one buffer.
pub(crate) fn unpack_into<'a>(packed: &[u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let (size, block) = block::uncompressed_size(checked(packed)?).ok()?;
    buffer.resize(size.max(buffer.len()), 0);
    let length = block::decompress_into(block, &mut buffer[..size]).ok()?;
    Some(&buffer[..length])
}

fn checked(packed: &[u8]) -> Option<&[u8]> {
    let (checksum, block) = packed.split_first_chunk()?;
    (XxHash3_64::oneshot(block) == u64::from_le_bytes(*checksum)).then_some(block)
}
