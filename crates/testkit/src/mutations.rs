//! Damaged copies of an input, for fuzzing a parser.

use std::{env, iter};

const TELLING: &[&[u8]] = &[
    b"\"",
    b"\\",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b":",
    b";",
    b"'",
    b"$",
    b"%",
    b"&",
    b"=",
    b"/*",
    b"\0",
    b"\xff",
    b"\xf0\x9f",
    b"\\ud800",
    b"-1",
    b"1e999",
    b"99999999999999999999",
    "é".as_bytes(),
];

/// The same 2,000 each time. `ONCEWARD_TEST_MUTATIONS` sets how many.
pub fn mutations(input: &[u8]) -> impl Iterator<Item = Vec<u8>> + use<> {
    let (input, mut rng) = (input.to_vec(), fastrand::Rng::with_seed(1));
    let damaged = move || {
        let mut bytes = input.clone();
        for _ in 0..rng.u8(1..4) {
            let start = rng.usize(..=bytes.len());
            let end = bytes.len().min(start + rng.usize(..4) * rng.usize(..8));
            let new = match rng.u8(..4) {
                0 => vec![rng.u8(..)],
                1 => bytes[start..end].repeat(rng.usize(..40)),
                2 => Vec::new(),
                _ => TELLING[rng.usize(..TELLING.len())].into(),
            };
            bytes.splice(start..end, new);
        }
        bytes
    };
    iter::repeat_with(damaged)
        .take(env::var("ONCEWARD_TEST_MUTATIONS").map_or(2000, |count| count.parse().unwrap()))
}
