//! The kernel's conversion from TSC ticks to the time in perf records.

use std::sync::atomic::Ordering::Acquire;

use super::Error;
use super::event::{Event, Target, dummy_attr};
use super::header_page::HeaderPage;

const CAP_USER_TIME_ZERO: u64 = 1 << 4;

/// Nanoseconds are `time_zero + (tsc * time_mult >> time_shift)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TscConversion {
    pub time_mult: u32,
    pub time_shift: u16,
    pub time_zero: u64,
}

impl TscConversion {
    pub fn nanoseconds(&self, tsc: u64) -> u64 {
        let scaled = u128::from(tsc) * u128::from(self.time_mult);
        let elapsed = scaled.checked_shr(self.time_shift.into()).unwrap_or(0);
        // `time_zero` is usually negative: the TSC starts before the kernel's clock does.
        self.time_zero.wrapping_add(elapsed as u64)
    }
}

/// Asks the kernel for its current conversion. Most virtual machines have none.
pub fn tsc_conversion() -> Result<TscConversion, Error> {
    let event = Event::open(dummy_attr(), Target::Thread(0))?;
    read_conversion(&HeaderPage::map(&event, 0)?)
}

fn read_conversion(page: &HeaderPage) -> Result<TscConversion, Error> {
    loop {
        let sequence = page.sequence().load(Acquire);
        let capabilities = page.capabilities().load(Acquire);
        let conversion = TscConversion {
            time_mult: page.time_mult().load(Acquire),
            time_shift: page.time_shift().load(Acquire),
            time_zero: page.time_zero().load(Acquire),
        };
        // The kernel steps the sequence before and after each update.
        if sequence.is_multiple_of(2) && page.sequence().load(Acquire) == sequence {
            // Clients divide by the multiplier.
            let usable = capabilities & CAP_USER_TIME_ZERO != 0 && conversion.time_mult != 0;
            return usable.then_some(conversion).ok_or(Error::NoTscConversion);
        }
        std::hint::spin_loop();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::SeqCst;
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_conversion_is_read_only_when_offered_and_complete() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(4096).unwrap();
        let page = HeaderPage::map(&file, 0).unwrap();
        page.time_mult().store(1, SeqCst);
        assert!(matches!(
            read_conversion(&page),
            Err(Error::NoTscConversion)
        ));

        page.sequence().store(1, SeqCst);
        page.capabilities().store(CAP_USER_TIME_ZERO, SeqCst);
        let conversion = thread::scope(|scope| {
            let reader = scope.spawn(|| read_conversion(&page));
            thread::sleep(Duration::from_millis(20));
            page.time_mult().store(1 << 30, SeqCst);
            page.time_shift().store(31, SeqCst);
            page.time_zero().store(500u64.wrapping_neg(), SeqCst);
            page.sequence().store(2, SeqCst);
            reader.join().unwrap().unwrap()
        });
        assert_eq!(conversion.nanoseconds(1 << 50), (1 << 49) - 500);
    }

    #[test]
    fn the_kernel_gives_a_plausible_rate_or_says_it_has_none() {
        match tsc_conversion() {
            Ok(clock) => {
                let ticks = clock.nanoseconds(1000).wrapping_sub(clock.time_zero);
                assert!((100..2000).contains(&ticks), "{clock:?}");
            }
            Err(error) => assert!(matches!(error, Error::NoTscConversion), "{error}"),
        }
    }
}
