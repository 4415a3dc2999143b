//! What the kernel's `intel_pt` PMU offers, and how to ask it for a trace.

use std::path::Path;

use perf_event_open_sys::bindings::perf_event_attr;

use super::{
    Error,
    aux_ring::AuxRing,
    event::{Event, Target, user_mode_attr},
};
use crate::trace::{Options, cpus::list as cpu_list};

/// The machine's Intel PT unit, as sysfs describes it.
#[derive(Clone, Debug)]
pub struct Pmu {
    event_type: u32,
    tsc_shift: u16,
    psb_period_shift: u16,
    /// Ascending, and never without 0.
    psb_periods: Vec<u64>,
    /// A PMU that covers only some cores of a hybrid part lists them.
    cpus: Option<Vec<u32>>,
}

impl Pmu {
    pub fn probe() -> Result<Self, Error> {
        Self::from_sysfs(Path::new("/sys/bus/event_source/devices/intel_pt"))
    }

    fn from_sysfs(folder: &Path) -> Result<Self, Error> {
        let hex = |text: &str| u16::from_str_radix(text, 16).ok();
        let event_type = read(folder, "type", |text| text.parse().ok())?.ok_or(Error::NoPmu)?;
        let tsc_shift = read(folder, "format/tsc", config_shift)?
            .ok_or_else(|| Error::sysfs(&folder.join("format/tsc"), "it is missing"))?;
        // Before Linux 4.3, and on Broadwell, the period is fixed.
        let psb_period_shift = read(folder, "format/psb_period", config_shift)?;
        let allowed = match (psb_period_shift, read(folder, "caps/psb_cyc", hex)?) {
            (Some(_), Some(1)) => read(folder, "caps/psb_periods", hex)?.unwrap_or(0),
            _ => 0,
        };
        let cpus = folder.join("cpus");
        Ok(Self {
            event_type,
            tsc_shift,
            psb_period_shift: psb_period_shift.unwrap_or(0),
            psb_periods: (0..16).filter(|n| (allowed | 1) >> n & 1 == 1).collect(),
            cpus: cpus.exists().then(|| cpu_list::read(&cpus)).transpose()?,
        })
    }

    /// The machine's PMU, if a trace opens on it.
    pub fn usable() -> Result<Self, Error> {
        let pmu = Self::probe()?;
        pmu.check().map(|()| pmu)
    }

    /// Tries the smallest trace on the calling thread, without starting it.
    fn check(&self) -> Result<(), Error> {
        self.open(Target::Thread(0), &Options::SMALLEST).map(drop)
    }

    pub(super) fn covers(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    /// Opens a disabled event with its buffer: the driver cannot start one that has none.
    pub(super) fn open(
        &self,
        target: Target,
        options: &Options,
    ) -> Result<(Event, AuxRing), Error> {
        let event = Event::open(self.attr(options)?, target)?;
        let ring = AuxRing::map(&event, options.size as usize)?;
        Ok((event, ring))
    }

    /// The period that `options` asks for, if the CPU has it.
    pub fn psb_period(&self, options: &Options) -> Result<u64, Error> {
        Ok(options.psb_period_among(&self.psb_periods)?)
    }

    fn attr(&self, options: &Options) -> Result<perf_event_attr, Error> {
        let period = self.psb_period(options)?;
        // With bit 0 clear, the driver turns branch tracing on by itself.
        let config =
            u64::from(options.timestamps) << self.tsc_shift | period << self.psb_period_shift;
        let mut attr = user_mode_attr(self.event_type, config);
        attr.set_exclude_idle(1);
        Ok(attr)
    }
}

/// The value in a sysfs file, or `None` if there is no such file.
fn read<T>(folder: &Path, name: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>, Error> {
    let path = folder.join(name);
    match std::fs::read_to_string(&path) {
        Ok(text) => parse(text.trim())
            .map(Some)
            .ok_or_else(|| Error::sysfs(&path, format!("unexpected value {text:?}"))),
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::sysfs(&path, cause)),
    }
}

/// The lowest bit of a format such as `config:24-27`.
fn config_shift(format: &str) -> Option<u16> {
    let (low, high) = cpu_list::parse_range(format.strip_prefix("config:")?)?;
    (high < 64).then_some(low)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A Skylake's files, with some replaced. The type is the software PMU's.
    fn pmu_with(changes: &[(&str, &str)]) -> Result<Pmu, Error> {
        let folder = tempfile::tempdir().unwrap();
        let usual = [
            ("type", "1"),
            ("format/tsc", "config:10"),
            ("format/psb_period", "config:24-27"),
            ("caps/psb_cyc", "1"),
            ("caps/psb_periods", "3f"),
        ];
        for (name, value) in usual.iter().chain(changes) {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{value}\n")).unwrap();
        }
        Pmu::from_sysfs(folder.path())
    }

    fn config(pmu: &Pmu, period: u64) -> Result<u64, String> {
        let options = Options {
            size: 4096,
            timestamps: true,
            psb_period: Some(period),
        };
        let attr = pmu.attr(&options).map_err(|error| error.to_string())?;
        Ok(attr.config)
    }

    #[test]
    fn config_bits_come_from_sysfs() {
        let pmu = pmu_with(&[("format/tsc", "config:40")]).unwrap();
        assert_eq!(config(&pmu, 5), Ok(1 << 40 | 5 << 24));
    }

    #[test]
    fn an_unsupported_period_lists_the_valid_ones() {
        let refusal = |valid| Err(format!("Invalid psb_period. Valid values are: {valid}."));
        let sparse = pmu_with(&[("caps/psb_periods", "2a")]).unwrap();
        for period in [2, 6, 64, u64::MAX] {
            assert_eq!(config(&sparse, period), refusal("0, 1, 3, 5"));
        }
        let fixed = pmu_with(&[("caps/psb_cyc", "0")]).unwrap();
        assert_eq!(config(&fixed, 1), refusal("0"));
        assert_eq!(config(&fixed, 0), Ok(1 << 10));
    }

    #[test]
    fn missing_and_malformed_files_are_errors() {
        let absent = Pmu::from_sysfs(Path::new("/nonexistent"));
        std::assert_matches!(absent, Err(Error::NoPmu));
        for change in [("type", "x"), ("format/tsc", "config:64"), ("cpus", "-")] {
            let text = pmu_with(&[change]).unwrap_err().to_string();
            assert!(text.contains(change.0), "{text}");
        }
    }

    #[test]
    fn a_pmu_covers_every_cpu_unless_it_lists_some() {
        assert!(pmu_with(&[]).unwrap().covers(9));
        let partial = pmu_with(&[("cpus", "0-7")]).unwrap();
        assert!(partial.covers(7) && !partial.covers(8));
    }

    /// The kernel checks the AUX offset and size (EINVAL) before it asks the PMU for an area.
    #[test]
    fn the_kernel_accepts_our_mapping_up_to_the_missing_aux_support() {
        let error = pmu_with(&[]).unwrap().check().unwrap_err();
        let Error::System { cause, .. } = &error else {
            panic!("{error}");
        };
        assert_eq!(cause.raw_os_error(), Some(libc::EOPNOTSUPP));
    }
}
