//! The kernel's conversion from TSC ticks to the time in perf records.

use std::sync::atomic::Ordering::Acquire;

use super::{
    Error,
    event::{Event, Target, dummy_attr},
    header_page::HeaderPage,
};
use crate::trace::TscConversion;

const CAP_USER_TIME_ZERO: u64 = 1 << 4;

/// A TSC packet has only the low seven bytes of the counter.
const PACKET_TSC_MASK: u64 = (1 << 56) - 1;

/// The conversion for the values in TSC packets around the time `now`. The counter outgrows them
/// after about nine months, and they would then seem older than every context switch.
fn for_packets(kernel: TscConversion, now: u64) -> TscConversion {
    let time_zero = kernel.nanoseconds(now & !PACKET_TSC_MASK);
    TscConversion {
        time_zero,
        ..kernel
    }
}

/// Asks the kernel for its current conversion of TSC packets. Most virtual machines have none.
pub fn tsc_conversion() -> Result<TscConversion, Error> {
    let event = Event::open(dummy_attr(), Target::Thread(0))?;
    let conversion = read_conversion(&HeaderPage::map(&event, 0)?)?;
    // SAFETY: every x86-64 CPU has the instruction.
    Ok(for_packets(conversion, unsafe {
        std::arch::x86_64::_rdtsc()
    }))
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
    use std::{sync::atomic::Ordering::SeqCst, thread, time::Duration};

    use super::*;

    #[test]
    fn a_conversion_is_read_only_when_offered_and_complete() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(4096).unwrap();
        let page = HeaderPage::map(&file, 0).unwrap();
        page.time_mult().store(1, SeqCst);
        std::assert_matches!(read_conversion(&page), Err(Error::NoTscConversion));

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
    fn packets_tell_the_kernels_time_after_the_counter_has_outgrown_them() {
        let kernel = TscConversion {
            time_mult: 715_827_883,
            time_shift: 31,
            time_zero: 500u64.wrapping_neg(),
        };
        for tsc in [123_456, (1 << 56) + 123_456, (5 << 56) - 1] {
            let time = for_packets(kernel, tsc).nanoseconds(tsc & PACKET_TSC_MASK);
            assert_eq!(time, kernel.nanoseconds(tsc));
        }
    }

    #[test]
    fn the_kernel_gives_a_plausible_rate_or_says_it_has_none() {
        match tsc_conversion() {
            Ok(clock) => {
                let ticks = clock.nanoseconds(1000).wrapping_sub(clock.time_zero);
                assert!((100..2000).contains(&ticks), "{clock:?}");
            }
            Err(error) => std::assert_matches!(error, Error::NoTscConversion),
        }
    }
}
