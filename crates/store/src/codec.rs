//! How entries and blob chunks are stored: a checksum, then an LZ4 block, which has none of its own.

const CHECKSUM: usize = 8;

pub(crate) fn pack(bytes: &[u8]) -> Vec<u8> {
    let block = lz4_flex::block::compress_prepend_size(bytes);
    [&blake3::hash(&block).as_bytes()[..CHECKSUM], &block].concat()
}

/// `None` when the bytes are not what `pack` returned.
pub(crate) fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    let (checksum, block) = packed.split_at_checked(CHECKSUM)?;
    if blake3::hash(block).as_bytes()[..CHECKSUM] != *checksum {
        return None;
    }
    lz4_flex::block::decompress_size_prepended(block).ok()
}
