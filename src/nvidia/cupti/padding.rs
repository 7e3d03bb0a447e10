//! The time that measuring adds to a kernel, compared with the kernel's record under concurrent
//! tracing.

/// In seconds, for each launch. The padding is 0 on a chip where it has not been measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct Padding(f64);

/// No kernel is so short that the padding would be more than this share of its time.
const MOST_OF_A_TIME: f64 = 0.75;

impl Padding {
    /// The padding of a kernel in an auto range, timed by the GPU's cycles or by its serial record.
    pub fn of_range(chip: &str, is_traced_serially: bool) -> Self {
        // On an H100, a dozen kernels of 1 to 200 µs were within 0.4 µs of these figures.
        Self(match (chip, is_traced_serially) {
            ("GH100", false) => 1.25e-6,
            ("GH100", true) => 2.4e-6,
            _ => 0.0,
        })
    }

    /// The padding of a kernel that is alone in a user range, timed by its serial record.
    pub fn of_user_range(chip: &str) -> Self {
        // Measured on an H100, with 13 kernels of 1 µs to 1.6 ms.
        Self(if chip == "GH100" { 1.8e-6 } else { 0.0 })
    }

    /// What a user range adds to a kernel's busy cycles, beyond what an auto range does.
    pub fn beyond_auto_range(chip: &str) -> Self {
        // On an H100, four kernels of 2 to 70 µs were within 0.15 µs of this figure.
        Self(if chip == "GH100" { 2.3e-6 } else { 0.0 })
    }

    /// What the sampler adds to a kernel's busy cycles, beyond what an auto range does.
    pub fn of_sampler(chip: &str) -> Self {
        // On an H100, six kernels of 1.6 µs were within 0.5 µs of their records with this off.
        Self(if chip == "GH100" { 0.5e-6 } else { 0.0 })
    }

    /// By how many seconds a time may be off after `take_off`, beyond the usual jitter.
    pub fn doubt(self) -> f64 {
        if self.0 > 0.0 { 0.0 } else { 2.5e-6 }
    }

    pub fn take_off(self, seconds: f64, launches: u64) -> f64 {
        seconds - (self.0 * launches as f64).min(MOST_OF_A_TIME * seconds)
    }
}
