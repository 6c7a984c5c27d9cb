//! A folder whose writes and flushes fail on demand, and whose power can be cut. It works through `LD_PRELOAD`.

use std::{
    collections::HashMap,
    fs::{self, File, Permissions},
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    time::UNIX_EPOCH,
};

use tempfile::TempDir;

const SECTOR_BYTES: usize = 512;
/// Of a record in the journal.
const HEAD_BYTES: usize = 40;

pub struct Disk {
    control: TempDir,
    folder: PathBuf,
}

#[derive(Debug, Clone, Copy)]
pub enum DiskFault {
    /// No file can grow.
    Full,
    Writes,
    /// Of files whose names end so. As on Linux, what was to be flushed can still be read, and no later flush saves it.
    Flushes(&'static str),
}

/// Its inode and its time of birth, since files are renamed and inodes used again.
type FileId = (u64, u64);

struct Record<'a> {
    kind: u8,
    offset: usize,
    replaced: &'a [u8],
}

impl Disk {
    pub fn under(folder: &Path) -> Self {
        let disk = Self { control: tempfile::tempdir().unwrap(), folder: folder.canonicalize().unwrap() };
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../faulty-disk/src/lib.rs");
        let mut rustc = Command::new("rustc");
        rustc
            .args(["--edition=2024", "--crate-type=cdylib", "-O", "-o"])
            .arg(disk.path("disk.so"))
            .arg(source);
        assert!(rustc.status().unwrap().success());
        fs::write(disk.path("journal"), "").unwrap();
        // PostgreSQL may run as another user.
        fs::set_permissions(disk.path(""), Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(disk.path("journal"), Permissions::from_mode(0o666)).unwrap();
        disk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.control.path().join(name)
    }

    /// For the processes that use it.
    pub fn environment(&self) -> [(&'static str, PathBuf); 3] {
        [
            ("LD_PRELOAD", self.path("disk.so")),
            ("FAULTY_DISK", self.folder.clone()),
            ("FAULTY_DISK_CONTROL", self.path("")),
        ]
    }

    pub fn fail(&self, fault: DiskFault) {
        let word = match fault {
            DiskFault::Full => "full".into(),
            DiskFault::Writes => "writes".into(),
            DiskFault::Flushes(ending) => format!("flushes of *{ending}"),
        };
        symlink(word, self.path("fault")).unwrap();
    }

    pub fn heal(&self) {
        fs::remove_file(self.path("fault")).unwrap();
    }

    /// Call when a process has been killed or has exited at once, which may cut a record short.
    pub fn note_end(&self) {
        let journal = fs::read(self.path("journal")).unwrap();
        let whole: usize =
            records(&journal).values().flatten().map(|record| HEAD_BYTES + record.replaced.len()).sum();
        File::options().write(true).open(self.path("journal")).unwrap().set_len(whole as u64).unwrap();
    }

    /// Once its processes have ended, takes back what they never flushed: all of it, or sectors by chance. Gives how
    /// many sectors that was.
    pub fn cut_power(&self, rng: &mut fastrand::Rng) -> usize {
        let (journal, chance) =
            (fs::read(self.path("journal")).unwrap(), *rng.choice(&[1.0, 0.5, 0.05]).unwrap());
        let (records, mut lost) = (records(&journal), 0);
        for (id, path) in files(&self.folder) {
            lost += records.get(&id).map_or(0, |records| undo(&path, records, || rng.f64() < chance));
        }
        fs::write(self.path("journal"), "").unwrap();
        lost
    }
}

fn records(mut journal: &[u8]) -> HashMap<FileId, Vec<Record<'_>>> {
    let mut records = HashMap::<_, Vec<_>>::new();
    // A kill may have cut the last one short, and its write was then never made.
    while let Some((words, rest)) = journal.split_first_chunk::<HEAD_BYTES>() {
        let [kind, inode, birth, offset, length] =
            std::array::from_fn(|n| u64::from_le_bytes(words.as_chunks().0[n]));
        assert!(u8::try_from(kind).is_ok_and(|kind| b"wtfx".contains(&kind)), "the journal is out of step");
        let Some((replaced, rest)) = rest.split_at_checked(length as usize) else { break };
        records.entry((inode, birth)).or_default().push(Record {
            kind: kind as u8,
            offset: offset as usize,
            replaced,
        });
        journal = rest;
    }
    records
}

/// From the last record backwards. A byte is settled once a write to it is known to have lasted.
fn undo(path: &Path, records: &[Record], mut is_unlucky: impl FnMut() -> bool) -> usize {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let (mut settled, mut next_flush, mut lost) =
        (vec![false; file.metadata().unwrap().len() as usize], None, 0);
    for &Record { kind, offset, replaced } in records.iter().rev() {
        let (start, end) = (offset.min(settled.len()), (offset + replaced.len()).min(settled.len()));
        match kind {
            b'f' | b'x' => next_flush = Some(kind),
            b't' => settled[start..].fill(true),
            _ if next_flush == Some(b'f') => settled[start..end].fill(true),
            _ => {
                for sector in start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES) {
                    let (start, end) =
                        (start.max(sector * SECTOR_BYTES), end.min((sector + 1) * SECTOR_BYTES));
                    if start >= end || (next_flush.is_none() && !is_unlucky()) {
                        settled[start.min(end)..end].fill(true);
                    } else if settled[start..end].contains(&false) {
                        let mut bytes = vec![0; end - start];
                        file.read_exact_at(&mut bytes, start as u64).unwrap();
                        (start..end)
                            .filter(|&at| !settled[at])
                            .for_each(|at| bytes[at - start] = replaced[at - offset]);
                        file.write_all_at(&bytes, start as u64).unwrap();
                        lost += 1;
                    }
                }
            }
        }
    }
    lost
}

fn files(folder: &Path) -> Vec<(FileId, PathBuf)> {
    let entry = |entry: fs::DirEntry| {
        let metadata = entry.metadata().unwrap();
        let birth = metadata.created().map_or(0, |time| time.duration_since(UNIX_EPOCH).unwrap().as_nanos());
        if metadata.is_dir() {
            files(&entry.path())
        } else {
            vec![((metadata.ino(), birth as u64), entry.path())]
        }
    };
    fs::read_dir(folder).unwrap().flatten().flat_map(entry).collect()
}
