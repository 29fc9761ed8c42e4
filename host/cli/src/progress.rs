//! Progress bars with the time left, on a terminal, for work that has proved long.

use std::sync::LazyLock;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use weightspill_model::progress::Listener;

const LONG: Duration = Duration::from_millis(700);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn start(name: &str, most_steps: u64) -> Listener {
    let (name, began, done, bar) = (crate::output::printable(name), Instant::now(), AtomicU64::new(0), OnceLock::new());
    Box::new(move |steps| {
        let done = done.fetch_add(steps, Relaxed) + steps;
        let show = || {
            let style = ProgressStyle::with_template("{bar:24} {human_pos}/{human_len}, up to {eta} left: {wide_msg}")
                .expect("the template is right");
            let bar = ProgressBar::hidden().with_style(style).with_message(name.clone()).with_elapsed(began.elapsed());
            bar.set_length(most_steps);
            BARS.add(bar.with_finish(ProgressFinish::AndClear))
        };
        if began.elapsed() > LONG {
            bar.get_or_init(show).set_position(done);
        }
    })
}
