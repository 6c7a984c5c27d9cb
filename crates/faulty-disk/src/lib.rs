//! Stands between a process and the C library, for the files under `FAULTY_DISK`. `testkit::Disk` is its other half.
//!
//! The link `fault` in `FAULTY_DISK_CONTROL` names what fails now. To `journal`, beside it, goes a record of each write,
//! truncation and flush: five words (kind, inode, birth, offset, length), and for a write the bytes that it replaces.
//! It needs only `std`, so that one call of `rustc` builds it.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]
#![allow(clippy::missing_safety_doc, reason = "each function has the contract of the one that it replaces")]

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_void},
    fs::{self, File, Metadata},
    io::Write,
    mem::{self, ManuallyDrop},
    os::{
        fd::FromRawFd,
        unix::fs::{FileExt, MetadataExt},
    },
    path::PathBuf,
    sync::LazyLock,
    time::UNIX_EPOCH,
};

const EIO: c_int = 5;
const ENOSPC: c_int = 28;
const RTLD_NEXT: *mut c_void = usize::MAX as _;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    fn __errno_location() -> *mut c_int;
}

static CONTROL: LazyLock<PathBuf> = LazyLock::new(|| env::var_os("FAULTY_DISK_CONTROL").unwrap().into());

struct Watched {
    path: PathBuf,
    metadata: Metadata,
    file: ManuallyDrop<File>,
    fault: String,
}

impl Watched {
    fn of(fd: c_int) -> Option<Self> {
        let path = fs::read_link(format!("/proc/self/fd/{fd}")).ok()?;
        if !path.starts_with(env::var_os("FAULTY_DISK")?) {
            return None;
        }
        let file = ManuallyDrop::new(unsafe { File::from_raw_fd(fd) });
        // A link, since reading one needs no descriptor, and the process may have none left.
        let fault = fs::read_link(CONTROL.join("fault")).unwrap_or_default().display().to_string();
        Some(Self { metadata: file.metadata().ok()?, path, file, fault })
    }

    fn note(&self, kind: u8, offset: u64, replaced: &[u8]) {
        let birth =
            self.metadata.created().map_or(0, |time| time.duration_since(UNIX_EPOCH).unwrap().as_nanos());
        let words = [kind.into(), self.metadata.ino(), birth as u64, offset, replaced.len() as u64];
        journal().write_all(&[words.map(u64::to_le_bytes).as_flattened(), replaced].concat()).unwrap();
    }
}

fn journal() -> &'static File {
    static JOURNAL: LazyLock<File> =
        LazyLock::new(|| File::options().append(true).open(CONTROL.join("journal")).unwrap());
    &JOURNAL
}

fn fail(errno: c_int) -> c_int {
    unsafe { *__errno_location() = errno };
    -1
}

unsafe fn next<Function>(name: &CStr) -> Function {
    unsafe { mem::transmute_copy(&dlsym(RTLD_NEXT, name.as_ptr())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pwrite(fd: c_int, bytes: *const c_void, length: usize, offset: u64) -> isize {
    if let Some(watched) = Watched::of(fd) {
        match &*watched.fault {
            "writes" => return fail(EIO) as isize,
            // At a start SQLite empties this file, and so frees the space that it then fills.
            "full" if watched.path.to_string_lossy().ends_with("-shm") => {}
            "full" if offset + length as u64 > watched.metadata.len() => return fail(ENOSPC) as isize,
            _ => {}
        }
        let mut replaced = vec![0; length];
        // PostgreSQL opens some files only for writing.
        if watched.file.read_at(&mut replaced, offset).is_err() {
            File::open(&watched.path).and_then(|file| file.read_at(&mut replaced, offset)).unwrap();
        }
        watched.note(b'w', offset, &replaced);
    }
    unsafe {
        next::<extern "C" fn(c_int, *const c_void, usize, u64) -> isize>(c"pwrite")(fd, bytes, length, offset)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftruncate(fd: c_int, length: u64) -> c_int {
    let result = unsafe { next::<extern "C" fn(c_int, u64) -> c_int>(c"ftruncate")(fd, length) };
    Watched::of(fd).filter(|_| result == 0).inspect(|watched| watched.note(b't', length, &[]));
    result
}

/// The page cache is the disk here, so nothing has to reach the real one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fsync(fd: c_int) -> c_int {
    let Some(watched) = Watched::of(fd) else { return 0 };
    let fails = watched
        .fault
        .strip_prefix("flushes of *")
        .is_some_and(|end| watched.path.to_string_lossy().ends_with(end));
    watched.note(if fails { b'x' } else { b'f' }, 0, &[]);
    if fails { fail(EIO) } else { 0 }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pwrite64(fd: c_int, bytes: *const c_void, length: usize, offset: u64) -> isize {
    unsafe { pwrite(fd, bytes, length, offset) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftruncate64(fd: c_int, length: u64) -> c_int {
    unsafe { ftruncate(fd, length) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn fdatasync(fd: c_int) -> c_int {
    unsafe { fsync(fd) }
}
