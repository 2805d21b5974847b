//! Stable identifiers for errors.

/// An error that can reach a user. `--json` and the HTTP API report its code as `error_code`.
pub trait ErrorCode {
    /// A `snake_case` identifier that programs may match on. Messages can be reworded, but a released code never changes.
    fn error_code(&self) -> &'static str;
}

impl ErrorCode for std::io::Error {
    fn error_code(&self) -> &'static str {
        match self.kind() {
            std::io::ErrorKind::StorageFull | std::io::ErrorKind::FileTooLarge => "disk_full",
            _ => "io_error",
        }
    }
}
