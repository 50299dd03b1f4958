//! Delays between tries. The only user of the `backoff` crate.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff as _};

const LONGEST: Duration = Duration::from_secs(300);

/// The delay after the given number of failures: `first`, doubling with jitter to five minutes.
pub fn delay(first: Duration, failures: u32) -> Duration {
    delay_up_to(first, LONGEST.max(first), failures)
}

/// The delay after the given number of refusals for lack of credit.
pub fn credit_delay(refusals: u32) -> Duration {
    delay(Duration::from_secs(1), refusals)
}

/// The delay before reconnecting to a service: short, so that its return is noticed soon.
pub fn reconnect_delay(failures: u32) -> Duration {
    delay_up_to(Duration::from_millis(100), Duration::from_secs(3), failures)
}

/// The delay before a probe of a provider that is down. Its return must be noticed within 10 s.
pub fn probe_delay(number: u32) -> Duration {
    delay_up_to(Duration::from_millis(250), Duration::from_secs(5), number)
}

fn delay_up_to(first: Duration, longest: Duration, failures: u32) -> Duration {
    let jitter = 0.2;
    // The crate's randomness takes no seed.
    #[cfg(test)]
    let jitter = if super::simulated::MACHINE.get().is_some() { 0.0 } else { jitter };
    let mut backoff = ExponentialBackoffBuilder::new()
        .with_initial_interval(first)
        .with_multiplier(2.0)
        .with_randomization_factor(jitter)
        .with_max_interval(longest)
        .with_max_elapsed_time(None)
        .build();
    let delays = std::iter::from_fn(|| backoff.next_backoff());
    delays.take(failures.clamp(1, 64) as usize).last().unwrap_or(longest).min(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_are_never_more_than_five_seconds_apart() {
        assert!(
            (1..100).chain([u32::MAX]).all(|number| probe_delay(number) <= Duration::from_secs(5))
        );
    }

    #[test]
    fn delays_double_and_level_off() {
        let seconds = |failures| delay(Duration::from_secs(1), failures).as_secs_f64();
        assert!((0.79..=1.21).contains(&seconds(1)));
        assert!((3.19..=4.81).contains(&seconds(3)));
        assert!((239.0..=300.0).contains(&seconds(u32::MAX)));
    }
}
