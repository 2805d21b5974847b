//! Passes libFuzzer's inputs to the target that `FUZZ_TARGET` names. The `run` script builds and starts this binary.
#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("dot") => forkcast_fuzz::fuzz_dot,
    Ok("condition") => forkcast_fuzz::fuzz_condition,
    Ok("stylesheet") => forkcast_fuzz::fuzz_stylesheet,
    Ok("mermaid") => forkcast_fuzz::fuzz_mermaid,
    Ok("journal") => forkcast_fuzz::fuzz_journal,
    Ok("transcript") => forkcast_fuzz::fuzz_transcript,
    Ok("otlp") => forkcast_fuzz::fuzz_otlp,
    _ => panic!("FUZZ_TARGET names no target"),
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
