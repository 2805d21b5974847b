//! Opens an input as a seekable file of UTF-8. A pipe, a compressed file or UTF-16 is first copied to a temporary file.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Seek, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use forkcast_config::{InputError, Record, Records, open_file, read_records_from_file};
use forkcast_core::Text;

/// A compressed file may expand to this many times its size.
const MAX_COMPRESSION_RATIO: u64 = 200;
/// Any compressed file may expand to this size, whatever the ratio.
const MIN_EXPANSION_LIMIT_BYTES: u64 = 64 << 20;
const MAX_COPY_BYTES: u64 = 16 << 30;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";
pub(super) const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// Compression formats that are not read: xz and bzip2.
const UNSUPPORTED_MAGICS: [&[u8]; 2] = [b"\xfd7zXZ", b"BZh91AY"];
/// POSIX's and GNU's.
const TAR_MAGICS: [&[u8]; 2] = [b"ustar\0", b"ustar  \0"];
const TAR_MAGIC_OFFSET: usize = 257;
const PARQUET_MAGIC: &[u8] = b"PAR1\x15";
const COMPRESSION_EXTENSIONS: [&str; 2] = ["gz", "zst"];

/// An open input.
pub(super) struct InputFile {
    /// The name that errors show.
    pub path: PathBuf,
    /// Names the conversations that have no id.
    pub stem: Text,
    pub file: File,
}

/// How many more bytes a compressed file or an archive may expand to.
pub(super) struct ExpansionBudget {
    limit_bytes: u64,
    remaining_bytes: u64,
}

impl ExpansionBudget {
    /// The budget for the compressed `file`.
    pub fn from_file(file: &File) -> io::Result<Self> {
        let ratio_limit = file.metadata()?.len().saturating_mul(MAX_COMPRESSION_RATIO);
        Ok(Self::from_limit(ratio_limit.clamp(MIN_EXPANSION_LIMIT_BYTES, MAX_COPY_BYTES)))
    }

    fn from_limit(limit_bytes: u64) -> Self {
        Self { limit_bytes, remaining_bytes: limit_bytes }
    }

    pub fn is_exhausted(&self) -> bool {
        self.remaining_bytes == 0
    }

    /// Copies `source` to an unnamed temporary file. Fails as soon as the budget is exceeded.
    pub fn copy_to_temporary_file(&mut self, source: impl Read) -> io::Result<File> {
        let mut writer = BufWriter::with_capacity(1 << 18, tempfile::tempfile()?);
        let copied_bytes = io::copy(&mut source.take(self.remaining_bytes + 1), &mut writer)?;
        let is_too_large = copied_bytes > self.remaining_bytes;
        self.remaining_bytes = self.remaining_bytes.saturating_sub(copied_bytes);
        if is_too_large {
            let limit_mib = self.limit_bytes >> 20;
            return Err(io::Error::other(format!(
                "it expands past the limit of {limit_mib} MiB; decompress it to a file, and read that"
            )));
        }
        finish_temporary_file(writer)
    }
}

fn finish_temporary_file(writer: BufWriter<File>) -> io::Result<File> {
    let mut file = writer.into_inner()?;
    file.rewind()?;
    Ok(file)
}

impl InputFile {
    pub fn open_path(path: &Path, stem: Text) -> Result<Self, InputError> {
        Self::from_file(path, stem, open_file(path)?)
    }

    pub fn from_file(path: &Path, stem: Text, file: File) -> Result<Self, InputError> {
        let file = decode_file(file).map_err(|error| build_read_error(path, error))?;
        Ok(Self { path: path.to_owned(), stem, file })
    }

    /// Reads the file as JSON or CSV records.
    pub fn read_records(&self, known_columns: &[&str], exact_paths: Vec<String>) -> Result<Records, InputError> {
        let file = self.file.try_clone().map_err(|error| build_read_error(&self.path, error))?;
        read_records_from_file(&self.path, file, known_columns, exact_paths)
    }

    /// Replaces the content with `records` as JSONL, each on its original line.
    pub fn replace_with_jsonl(
        &mut self,
        records: impl Iterator<Item = Result<Record, InputError>>,
    ) -> Result<(), InputError> {
        let to_input_error = |error| build_read_error(&self.path, error);
        let mut writer = BufWriter::new(tempfile::tempfile().map_err(to_input_error)?);
        let mut line = 1;
        for record in records {
            let record = record?;
            let newlines = "\n".repeat(record.line.saturating_sub(line));
            write!(writer, "{newlines}{}", record.value).map_err(to_input_error)?;
            line = record.line;
        }
        self.file = finish_temporary_file(writer).map_err(to_input_error)?;
        Ok(())
    }
}

pub(super) fn build_read_error(path: &Path, error: impl std::fmt::Display) -> InputError {
    InputError::from_file(path, format!("cannot be read: {error}"))
}

/// Returns `path` without the extension of a compression format.
pub(super) fn strip_compression_extension(path: &Path) -> PathBuf {
    let is_compressed = has_extension(path, &COMPRESSION_EXTENSIONS);
    if is_compressed { path.with_extension("") } else { path.to_owned() }
}

pub(super) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|extension| extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

/// Returns up to `length` bytes from the start of `file`, without moving its cursor.
pub(super) fn read_prefix(file: &File, length: usize) -> io::Result<Vec<u8>> {
    let mut prefix = vec![0; length];
    let read_length = file.read_at(&mut prefix, 0)?;
    prefix.truncate(read_length);
    Ok(prefix)
}

fn decode_file(mut file: File) -> io::Result<File> {
    if !file.metadata()?.is_file() {
        file = ExpansionBudget::from_limit(MAX_COPY_BYTES).copy_to_temporary_file(file)?;
    }
    let magic = read_prefix(&file, 8)?;
    if magic.starts_with(GZIP_MAGIC) {
        file = ExpansionBudget::from_file(&file)?.copy_to_temporary_file(flate2::read::MultiGzDecoder::new(&file))?;
    } else if magic.starts_with(ZSTD_MAGIC) {
        file = ExpansionBudget::from_file(&file)?.copy_to_temporary_file(zstd::Decoder::new(&file)?)?;
    } else if UNSUPPORTED_MAGICS.iter().any(|unsupported| magic.starts_with(unsupported)) {
        return Err(io::Error::other("only gzip, zstd and ZIP are decompressed; decompress it first"));
    }
    let prefix = read_prefix(&file, TAR_MAGIC_OFFSET + 8)?;
    if TAR_MAGICS.iter().any(|magic| prefix.get(TAR_MAGIC_OFFSET..).is_some_and(|rest| rest.starts_with(magic))) {
        return Err(io::Error::other("it is a tar archive; extract it, and name the directory"));
    }
    if prefix.starts_with(PARQUET_MAGIC) {
        return Err(io::Error::other("it is a Parquet file; convert it to JSONL"));
    }
    if matches!(prefix[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).build(&file);
        file = ExpansionBudget::from_limit(MAX_COPY_BYTES).copy_to_temporary_file(decoded)?;
    }
    Ok(file)
}
