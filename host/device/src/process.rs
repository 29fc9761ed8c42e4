//! Child processes that never outlive the program.

use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

static RUNNING: Mutex<Vec<Weak<Mutex<Child>>>> = Mutex::new(Vec::new());

/// A child that is killed, with all that it started, and reaped when this is dropped.
pub(crate) struct Supervised(Arc<Mutex<Child>>);

impl Supervised {
    pub fn spawn(command: &mut Command) -> std::io::Result<Self> {
        #[cfg(unix)]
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
    // No other may start.
    std::mem::forget(running);
}

fn stop(child: &mut Child) {
    // These fail only where it has already gone.
    #[cfg(unix)]
    let _ = rustix::process::kill_process_group(rustix::process::Pid::from_child(child), rustix::process::Signal::KILL);
    let _ = child.kill().and_then(|()| child.wait());
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
