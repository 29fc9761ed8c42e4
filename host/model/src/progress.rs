//! How far long work has come, for whichever program wants to show that.

use std::sync::OnceLock;

/// Hears how many more steps are done.
pub type Listener = Box<dyn Fn(u64) + Send + Sync>;

static LISTEN: OnceLock<fn(&str, u64) -> Listener> = OnceLock::new();

/// `start` is given each piece of work's name and its most steps. The listener is dropped when the work ends.
pub fn listen(start: fn(&str, u64) -> Listener) {
    LISTEN.get_or_init(|| start);
}

pub struct Progress(Option<Listener>);

impl Progress {
    pub fn start(name: &str, most_steps: u64) -> Self {
        Self(LISTEN.get().map(|start| start(name, most_steps)))
    }

    pub fn advance(&self, steps: u64) {
        self.0.iter().for_each(|listener| listener(steps));
    }

    /// Counts each item once the next is asked for.
    pub fn over<I: IntoIterator<IntoIter: ExactSizeIterator>>(
        name: &str,
        items: I,
    ) -> impl Iterator<Item = I::Item> + use<I> {
        let items = items.into_iter();
        let progress = Self::start(name, items.len() as u64);
        items.enumerate().map(move |(index, item)| {
            progress.advance(u64::from(index > 0));
            item
        })
    }
}
