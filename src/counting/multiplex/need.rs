//! The samples that one class of launches wants in one pass.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// To see whether anything has changed.
    #[default]
    Routine,
    /// To confirm a sample, or for a small kernel.
    Minor,
    /// For work that no sample explains.
    Major,
    /// For a notable kernel's first sample in a pass, if that is quick.
    First,
}

/// Every how many launches one comes that no sample explains, and how much that matters.
pub type Unexplained = Option<(f64, Urgency)>;

#[derive(Default)]
pub struct Need {
    pub patches_kernels: bool,
    pub taken: u32,
    /// The launches that are still to be measured, and how much that matters.
    pub wanted: u32,
    pub urgency: Urgency,
    /// The first sample is still in the counters, so that nothing can be explained yet.
    pub is_owed: bool,
    /// The searches so far for launches that are still unexplained.
    searches: u32,
    /// After searches in vain, the next waits for this many of the class's launches.
    not_before: u64,
}

impl Need {
    /// `is_wanted` says whether the pass gets a sample before anything is known.
    pub fn new(patches_kernels: bool, is_wanted: bool) -> Self {
        Self {
            patches_kernels,
            wanted: is_wanted.into(),
            urgency: Urgency::First,
            ..Self::default()
        }
    }

    pub fn ask(&mut self, launches: u32, urgency: Urgency) {
        let earlier = if self.wanted > 0 { self.urgency } else { Urgency::Routine };
        (self.wanted, self.urgency) = (self.wanted.max(launches), urgency.max(earlier));
    }

    pub fn note_sample(&mut self) {
        self.is_owed |= self.taken == 0;
        (self.taken, self.wanted) = (self.taken + 1, self.wanted.saturating_sub(1));
    }

    /// Has all launches measured until an unexplained one must have come. `launches` is the class's.
    pub fn search(&mut self, unexplained: Unexplained, launches: u64) {
        let is_under_way = self.wanted > 0 && (self.searches > 0 || self.taken == 0);
        match unexplained.filter(|_| !self.is_owed) {
            None if self.searches > 0 => (self.wanted, self.searches, self.not_before) = (0, 0, 0),
            Some((_, urgency)) if is_under_way && self.taken > 0 => self.urgency = urgency,
            Some((period, urgency)) if !is_under_way && launches >= self.not_before => {
                let urgency = if self.taken == 0 { Urgency::First } else { urgency };
                self.ask((1.25 * period).round() as u32, urgency);
                let rest = 8_u64.pow(self.searches.min(8)) - 1;
                self.not_before = launches + rest * u64::from(self.wanted);
                self.searches += 1;
            }
            _ => {}
        }
    }

    /// So many samples show whether like launches vary.
    pub fn confirm(&mut self, samples: u32) {
        if (1..samples).contains(&self.taken) {
            self.ask(1, if self.patches_kernels { Urgency::Routine } else { Urgency::Minor });
        }
    }
}
