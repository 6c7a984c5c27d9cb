//! Finds damage in a write-ahead log that a crash has left.
//!
//! SQLite takes the first bad frame for the end of the log, and would drop the acknowledged commits behind it without a
//! word. The format is at <https://sqlite.org/fileformat.html#the_write_ahead_log>.

use std::{
    fs::File,
    io::{self, BufReader, ErrorKind, Read},
    path::{Path, PathBuf},
};

use super::open::PAGE_BYTES;

const HEADER_BYTES: usize = 32;
const FRAME_HEAD_BYTES: usize = 24;

pub(crate) fn path(store: &Path) -> PathBuf {
    let mut path = store.to_owned().into_os_string();
    path.push("-wal");
    path.into()
}

/// A power cut can tear only the last commit. So a bad frame is damage if a whole commit ends after it, and another begins.
pub(crate) fn is_damaged(wal: &Path) -> io::Result<bool> {
    match search(wal) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => Ok(false),
        found => found,
    }
}

fn search(wal: &Path) -> io::Result<bool> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(wal)?);
    let (mut header, mut frame) = ([0; HEADER_BYTES], [0; FRAME_HEAD_BYTES + PAGE_BYTES]);
    file.read_exact(&mut header)?;
    file.read_exact(&mut frame)?;
    let mut previous = stored(&header[24..]);
    let mut is_broken = checksum([0, 0], &header[..24]) != previous;
    let salts = stored(if is_broken { &frame[8..] } else { &header[16..] });
    let mut commit_frame = None::<Vec<u8>>;
    loop {
        let ([_, pages_after_commit], own) = (stored(&frame), stored(&frame[16..]));
        let is_whole = stored(&frame[8..]) == salts
            && checksum(checksum(previous, &frame[..8]), &frame[FRAME_HEAD_BYTES..]) == own;
        // On some disks SQLite repeats a commit's last frame, to fill a sector.
        let is_repeat =
            |last: &[u8]| last[..8] == frame[..8] && last[FRAME_HEAD_BYTES..] == frame[FRAME_HEAD_BYTES..];
        if is_whole && commit_frame.is_some_and(|last| !is_repeat(&last)) {
            return Ok(true);
        }
        is_broken |= !is_whole;
        commit_frame = (is_broken && is_whole && pages_after_commit > 0).then(|| frame.to_vec());
        previous = own;
        file.read_exact(&mut frame)?;
    }
}

fn stored(bytes: &[u8]) -> [u32; 2] {
    let words = bytes.as_chunks().0;
    [words[0], words[1]].map(u32::from_be_bytes)
}

/// SQLite sums in the byte order of the machine that wrote the log.
fn checksum(start: [u32; 2], bytes: &[u8]) -> [u32; 2] {
    bytes.as_chunks::<4>().0.as_chunks().0.iter().fold(start, |[first, second], &[one, other]| {
        let first = first.wrapping_add(u32::from_ne_bytes(one)).wrapping_add(second);
        [first, second.wrapping_add(u32::from_ne_bytes(other)).wrapping_add(first)]
    })
}
