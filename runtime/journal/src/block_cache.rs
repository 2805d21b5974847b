//! A block cache for small reads at scattered but mostly nearby offsets, to reduce system calls.

use std::{fs::File, io, os::unix::fs::FileExt};

const BLOCK_BYTES: usize = 4096;
const SLOT_COUNT: usize = 61;

/// A direct-mapped cache of a file's blocks. Keep it short-lived: a resume may rewrite a torn last line that a block
/// holds.
pub(crate) struct BlockCache<'a> {
    file: &'a File,
    /// Each cached block's index and bytes, in slot `index % SLOT_COUNT`.
    slots: [(u64, Vec<u8>); SLOT_COUNT],
}

impl<'a> BlockCache<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, slots: std::array::from_fn(|_| (0, Vec::new())) }
    }

    /// Returns the bytes from `offset` to the end of its block, or an empty slice at the end of the file.
    pub fn read_from(&mut self, offset: u64) -> io::Result<&[u8]> {
        let (index, offset_in_block) = (offset / BLOCK_BYTES as u64, (offset % BLOCK_BYTES as u64) as usize);
        let (cached_index, bytes) = &mut self.slots[(index % SLOT_COUNT as u64) as usize];
        if *cached_index != index || offset_in_block >= bytes.len() {
            bytes.resize(BLOCK_BYTES, 0);
            let read_count =
                self.file.read_at(bytes, offset - offset_in_block as u64).inspect_err(|_| bytes.clear())?;
            bytes.truncate(read_count);
            *cached_index = index;
        }
        Ok(bytes.get(offset_in_block..).unwrap_or_default())
    }

    /// Returns the offset of the line that contains the byte at `offset`.
    pub fn find_line_start(&mut self, mut offset: u64) -> io::Result<u64> {
        while offset > 0 {
            let block_start = (offset - 1) / BLOCK_BYTES as u64 * BLOCK_BYTES as u64;
            let block = self.read_from(block_start)?;
            let preceding = &block[..block.len().min((offset - block_start) as usize)];
            if let Some(newline) = memchr::memrchr(b'\n', preceding) {
                return Ok(block_start + newline as u64 + 1);
            }
            offset = block_start;
        }
        Ok(0)
    }

    /// Appends `length` bytes from `offset` to `target`.
    pub fn append_range(&mut self, target: &mut Vec<u8>, mut offset: u64, mut length: usize) -> io::Result<()> {
        while length > 0 {
            let bytes = self.read_from(offset)?;
            let chunk_length = length.min(bytes.len());
            if chunk_length == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            target.extend_from_slice(&bytes[..chunk_length]);
            (offset, length) = (offset + chunk_length as u64, length - chunk_length);
        }
        Ok(())
    }
}
