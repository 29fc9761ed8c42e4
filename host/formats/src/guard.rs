//! Other people's parsers, some of which panic on damaged files.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::error::{Result, damaged};

thread_local!(static GUARDED: Cell<bool> = const { Cell::new(false) });

/// Runs a parser, and reports a panic in it as the damage that caused it.
pub(crate) fn guarded<T>(format: &str, parse: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIETEN: Once = Once::new();
    QUIETEN.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !GUARDED.get() {
                usual(panic);
            }
        }));
    });
    let outer = GUARDED.replace(true);
    let parsed = panic::catch_unwind(AssertUnwindSafe(parse));
    GUARDED.set(outer);
    parsed.unwrap_or_else(|_| damaged(format!("it is no valid {format} file")))
}
