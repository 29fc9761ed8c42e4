//! Progress bars with the time left. They show only on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn bar(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len}, about {eta} left  {wide_msg}")
        .expect("the template is right");
    let bar = ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(500));
    bar
}

/// Counts the step before as done.
pub fn begin(bar: &ProgressBar, step: &str) {
    bar.inc(u64::from(!bar.message().is_empty()));
    bar.set_message(crate::output::printable(step));
}
