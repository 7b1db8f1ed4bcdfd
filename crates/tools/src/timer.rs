//! Time limits that count only the time in which this process could run.
//!
//! A daemon that was suspended wakes to find its timers due and its work finished but unread, or stalled on
//! a pipe that nobody emptied. An ordinary timer would call that a timeout.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// How often the timer looks at the clock, which is also the most that a suspension can cost.
const TICK: Duration = Duration::from_secs(1);
/// A tick that is this late was not slept through by a running process.
const LATE: Duration = Duration::from_millis(250);

/// Stops a timer's clock for as long as anybody holds it, as while a person is being asked.
#[derive(Clone, Default)]
pub struct Pause {
    holders: watch::Sender<usize>,
}

/// Lets the clock go on when it is dropped.
pub struct HeldPause(Pause);

impl Pause {
    pub fn hold(&self) -> HeldPause {
        self.holders.send_modify(|holders| *holders += 1);
        HeldPause(self.clone())
    }
}

impl Drop for HeldPause {
    fn drop(&mut self) {
        self.0.holders.send_modify(|holders| *holders -= 1);
    }
}

pub async fn sleep(duration: Duration) {
    sleep_unless_paused(duration, &Pause::default()).await;
}

pub async fn sleep_unless_paused(duration: Duration, pause: &Pause) {
    let mut holders = pause.holders.subscribe();
    let mut left = duration;
    while !left.is_zero() {
        // Neither wait can fail, since `pause` keeps the channel open.
        let _ = holders.wait_for(|holders| *holders == 0).await;
        let tick = left.min(TICK);
        let began = Instant::now();
        let _ = tokio::time::timeout(tick, holders.changed()).await;
        let elapsed = began.elapsed();
        if elapsed < tick + LATE {
            left = left.saturating_sub(elapsed);
        } else {
            // What happened meanwhile needs a moment to be read.
            left = left.max(LATE);
        }
    }
}

/// The result of `work`, or `None` if it takes longer than `limit`.
pub async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        result = work => Some(result),
        () = sleep(limit) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_pause_adds_just_its_own_length() {
        let pause = Pause::default();
        let began = Instant::now();
        let pauses_a_minute = async {
            tokio::time::sleep(SECOND / 2).await;
            let _held = pause.hold();
            tokio::time::sleep(60 * SECOND).await;
        };
        tokio::join!(sleep_unless_paused(2 * SECOND, &pause), pauses_a_minute);
        assert_eq!(began.elapsed(), 62 * SECOND);
    }

    #[tokio::test(start_paused = true)]
    async fn time_in_which_nothing_ran_does_not_count() {
        let needs_two_more_seconds = async {
            tokio::task::yield_now().await;
            tokio::time::advance(3600 * SECOND).await;
            tokio::time::sleep(2 * SECOND).await;
        };
        assert_eq!(timeout(3 * SECOND, needs_two_more_seconds).await, Some(()));
        assert_eq!(timeout(3 * SECOND, tokio::time::sleep(4 * SECOND)).await, None);
    }
}
