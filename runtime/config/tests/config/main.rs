//! Tests of the config readers against files on disk.

mod cases;
mod manual;
mod properties;
mod settings;
mod twins;
mod values;

use tempfile::TempDir;

fn create_temp_dir_with_files(files: &[(&str, &str)]) -> TempDir {
    let directory = TempDir::new().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    directory
}

#[track_caller]
fn assert_error_contains(error: impl ToString, expected: &str) {
    let error = error.to_string();
    assert!(error.contains(expected), "`{expected}` is not in:\n{error}");
}
