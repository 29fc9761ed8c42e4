//! Child processes, and their folders, that never outlive the program.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

static RUNNING: Mutex<Vec<Weak<Mutex<Child>>>> = Mutex::new(Vec::new());
static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A folder that is removed when this is dropped, or on a signal.
pub(crate) struct TemporaryFolder(tempfile::TempDir);

impl TemporaryFolder {
    pub fn new() -> std::io::Result<Self> {
        let mut folders = lock(&FOLDERS);
        let folder = tempfile::Builder::new().prefix("weightspill").tempdir()?;
        folders.push(folder.path().to_owned());
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        lock(&FOLDERS).retain(|folder| folder != self.0.path());
    }
}

/// A child that is killed, with all that it started, and reaped when this is dropped.
pub(crate) struct Supervised(Arc<Mutex<Child>>);

impl Supervised {
    pub fn spawn(command: &mut Command) -> std::io::Result<Self> {
        std::os::unix::process::CommandExt::process_group(command, 0);
        // Held across the start, so that an interrupt cannot fall between it and the entry.
        let mut running = lock(&RUNNING);
        let child = Arc::new(Mutex::new(command.spawn()?));
        running.retain(|child| child.strong_count() > 0);
        running.push(Arc::downgrade(&child));
        Ok(Self(child))
    }

    pub fn child(&self) -> MutexGuard<'_, Child> {
        lock(&self.0)
    }

    /// How it ended, if it does within this time.
    pub fn wait(&self, patience: Duration) -> Option<ExitStatus> {
        let (start, mut pause) = (Instant::now(), Duration::from_micros(100));
        loop {
            match self.child().try_wait() {
                Ok(None) if start.elapsed() < patience => {}
                ended => return ended.ok().flatten(),
            }
            std::thread::sleep(pause);
            pause = (2 * pause).min(Duration::from_millis(5));
        }
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        stop(&mut self.child());
    }
}

/// Kills and reaps every child, for a program that is about to exit on a signal.
pub fn stop_all() {
    let running = lock(&RUNNING);
    running.iter().filter_map(Weak::upgrade).for_each(|child| stop(&mut lock(&child)));
    lock(&FOLDERS).iter().for_each(|folder| drop(std::fs::remove_dir_all(folder)));
    // No other may start.
    std::mem::forget(running);
}

fn stop(child: &mut Child) {
    // These fail only where it has already gone.
    let _ = nix::sys::signal::killpg(nix::unistd::Pid::from_raw(child.id() as i32), nix::sys::signal::SIGKILL);
    let _ = child.kill().and_then(|()| child.wait());
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
