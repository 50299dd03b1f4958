//! Time that no step of the wall clock moves, and that stands still while the process is frozen.
//!
//! The journal's times are the wall clock's. Timeouts and short delays are on this scale, which is
//! the wall clock less all its jumps since the process began.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_lite::future;
use futures_util::FutureExt as _;

use super::clock::{self, Millis};
use super::lock::lock;

const HEARTBEAT: Duration = Duration::from_millis(250);
/// With no look at the clocks for this long, the process was frozen.
const SHORTEST_FREEZE: Duration = Duration::from_millis(750);
const SMALLEST_STEP_MILLIS: u64 = 500;
/// A timer that is this late may have waited out a freeze too short to be noticed as one.
const LATE: Duration = Duration::from_millis(50);

/// What has happened to time since the process began.
#[derive(Debug, Clone, Copy, Default)]
pub struct Jumps {
    /// How many steps and freezes there have been.
    pub count: u64,
    /// The sum of the wall clock's steps.
    pub stepped_millis: i64,
    pub frozen: Duration,
}

struct Watch {
    jumps: Jumps,
    /// Both clocks, at the last look.
    wall: Millis,
    monotonic: Instant,
}

/// `None` until `watch` is called.
static WATCH: Mutex<Option<Watch>> = Mutex::new(None);

impl Watch {
    fn look(&mut self, wall: Millis, monotonic: Instant) -> Jumps {
        let passed = monotonic - self.monotonic;
        let step = wall as i64 - self.wall as i64 - clock::millis(passed) as i64;
        if step.unsigned_abs() >= SMALLEST_STEP_MILLIS {
            self.jumps.count += 1;
            self.jumps.stepped_millis += step;
        }
        if passed >= SHORTEST_FREEZE {
            self.jumps.count += 1;
            self.jumps.frozen += passed - HEARTBEAT;
        }
        self.wall = wall;
        self.monotonic = monotonic;
        self.jumps
    }
}

/// Starts to notice jumps. The heartbeat has its own thread, so that no load passes for a freeze.
pub fn watch() -> std::io::Result<()> {
    *lock(&WATCH) =
        Some(Watch { jumps: Jumps::default(), wall: clock::now(), monotonic: Instant::now() });
    let beat = || {
        loop {
            std::thread::sleep(HEARTBEAT);
            jumps();
        }
    };
    std::thread::Builder::new().name("heartbeat".into()).spawn(beat).map(drop)
}

/// Looks at the clocks itself, so it has a jump that the heartbeat has yet to see.
pub fn jumps() -> Jumps {
    #[cfg(test)]
    if let Some(machine) = super::simulated::MACHINE.get() {
        return (machine.jumps)();
    }
    let mut watch = lock(&WATCH);
    watch.as_mut().map(|watch| watch.look(clock::now(), Instant::now())).unwrap_or_default()
}

/// One instant on both scales. A moment that is worked out from `wall` must be converted by the same
/// reading, since the clock may step at any time after it.
#[derive(Clone, Copy)]
pub struct Reading {
    pub wall: Millis,
    pub steady: Millis,
}

impl Reading {
    pub fn steady_of(self, wall: Millis) -> Millis {
        wall.saturating_add(self.steady).saturating_sub(self.wall)
    }

    pub fn wall_of(self, steady: Millis) -> Millis {
        steady.saturating_add(self.wall).saturating_sub(self.steady)
    }
}

pub fn read() -> Reading {
    loop {
        let before = jumps();
        let wall = clock::now();
        if jumps().count == before.count {
            return Reading { wall, steady: before.take_from(wall) };
        }
    }
}

pub fn now() -> Millis {
    read().steady
}

impl Jumps {
    fn take_from(self, wall: Millis) -> Millis {
        wall.saturating_add_signed(-self.stepped_millis - clock::millis(self.frozen) as i64)
    }
}

/// Resolves at `moment`, or never.
pub async fn sleep_until(moment: Option<Millis>) {
    let Some(moment) = moment else { return std::future::pending().await };
    tokio::time::sleep(Duration::from_millis(moment.saturating_sub(now()))).await;
}

/// A limit on time, to which a freeze adds its length. An answer may have arrived meanwhile.
#[derive(Clone, Copy)]
pub struct Deadline {
    start: tokio::time::Instant,
    limit: Duration,
    frozen_before: Duration,
}

#[derive(Debug)]
pub struct TimedOut;

impl Deadline {
    pub fn after(limit: Duration) -> Self {
        Self { start: tokio::time::Instant::now(), limit, frozen_before: jumps().frozen }
    }

    fn used(self) -> Duration {
        self.start.elapsed().saturating_sub(jumps().frozen - self.frozen_before)
    }

    pub fn left(self) -> Duration {
        self.limit.saturating_sub(self.used())
    }

    pub async fn passed(self) {
        while !self.left().is_zero() {
            tokio::time::sleep(self.left()).await;
        }
        if self.used().saturating_sub(self.limit) >= LATE {
            tokio::time::sleep(LATE).await;
        }
    }

    /// `work` wins a tie. An `async fn` would hold it twice, in every run that is in flight.
    pub fn bound<T>(
        self,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, TimedOut>> {
        // Otherwise work that is ready, in a task that must yield, would lose.
        let passed = tokio::task::coop::cooperative(self.passed());
        future::or(work.map(Ok), passed.map(|()| Err(TimedOut)))
    }
}

/// For all that a timeout would be blamed on: a model, a tool, a program or a receiver.
pub fn timeout<T>(
    limit: Duration,
    work: impl Future<Output = T>,
) -> impl Future<Output = Result<T, TimedOut>> {
    Deadline::after(limit).bound(work)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn ready_work_wins_a_tie_even_if_its_task_must_yield_first() {
        use tokio::task::coop::{consume_budget, has_budget_remaining};
        while has_budget_remaining() {
            consume_budget().await;
        }
        assert!(timeout(Duration::ZERO, consume_budget()).await.is_ok());
    }

    #[test]
    fn steps_and_freezes_are_told_apart_and_leave_the_scale_steady() {
        const HOUR: Millis = 3_600_000;
        let start = Instant::now();
        let mut watch = Watch { jumps: Jumps::default(), wall: 9 * HOUR, monotonic: start };
        for (wall, monotonic, count, steady) in [
            (9 * HOUR + 251, 250, 0, 251),
            (10 * HOUR + 501, 500, 1, 501),
            (8 * HOUR + 751, 750, 2, 751),
            (8 * HOUR + 60_751, 60_750, 3, 1001),
        ] {
            let jumps = watch.look(wall, start + Duration::from_millis(monotonic));
            assert_eq!((jumps.count, jumps.take_from(wall)), (count, 9 * HOUR + steady));
        }
    }
}
