//! For metrics of several passes: keeps raw counters until each pass has those of a like launch.

use std::collections::BTreeMap;
use std::ops::Range;

/// Launches of one class are alike if their times differ by at most this share and these seconds.
const LIKE_TIMES: (f64, f64) = (0.1, 1e-6);
/// How many like launches wait in each pass.
const MOST_ALIKE: usize = 16;

/// A launch's seconds, and its raw counters.
pub type RawLaunch = (f64, Vec<u64>);

/// By class and pass, the oldest first.
#[derive(Default)]
pub struct Unpaired(BTreeMap<(usize, usize), Vec<RawLaunch>>);

impl Unpaired {
    /// Returns the counters of each of the `joint` passes, once this launch completes them.
    pub fn add(
        &mut self,
        (class, pass): (usize, usize),
        joint: Range<usize>,
        launch: RawLaunch,
    ) -> Option<Vec<Vec<u64>>> {
        let seconds = launch.0;
        let is_like = |it: &RawLaunch| {
            (it.0 - seconds).abs() <= LIKE_TIMES.0 * it.0.min(seconds) + LIKE_TIMES.1
        };
        let own = self.0.entry((class, pass)).or_default();
        if own.iter().filter(|it| is_like(it)).count() >= MOST_ALIKE {
            own.remove(own.iter().position(is_like)?);
        }
        own.push(launch);
        let latest = |pass| Some((pass, self.0.get(&(class, pass))?.iter().rposition(is_like)?));
        let places = joint.map(latest).collect::<Option<Vec<_>>>()?;
        let take = |(pass, at)| Some(self.0.get_mut(&(class, pass))?.remove(at).1);
        places.into_iter().map(take).collect()
    }
}
