use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::PathBuf,
};

use nix::{
    errno::Errno,
    fcntl::{self, OFlag},
    sys::{
        stat::Mode,
        termios::{self, ControlFlags as Control, InputFlags as Input, SetArg},
    },
};

use super::Stream;

const PARITY: Control = Control::PARENB
    .union(Control::PARODD)
    .union(Control::CMSPAR);

/// `PATH[?OPTION&...]`. What no option names stays as the device has it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SerialLine {
    pub path: PathBuf,
    baud: Option<u32>,
    parity: Option<Control>,
    parity_check: Option<Input>,
    two_stop_bits: Option<bool>,
}

impl SerialLine {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (path, options) = text.split_once('?').unwrap_or((text, ""));
        let mut line = Self {
            path: path.into(),
            ..Self::default()
        };
        for option in options.split_terminator('&') {
            line.set(option).ok_or_else(|| {
                format!(
                    "{option:?} is none of baud=RATE, parity=no|even|odd|mark|space, \
                     parity-check=no|replace|ignore and stop-bits=1|2"
                )
            })?;
        }
        Ok(line)
    }

    fn set(&mut self, option: &str) -> Option<()> {
        match option.split_once('=')? {
            ("baud", rate) => self.baud = Some(rate.parse().ok().filter(|&it| it > 0)?),
            ("parity", "no") => self.parity = Some(Control::empty()),
            ("parity", "even") => self.parity = Some(Control::PARENB),
            ("parity", "odd") => self.parity = Some(Control::PARENB | Control::PARODD),
            ("parity", "mark") => self.parity = Some(PARITY),
            ("parity", "space") => self.parity = Some(Control::PARENB | Control::CMSPAR),
            ("parity-check", "no") => self.parity_check = Some(Input::empty()),
            ("parity-check", "replace") => self.parity_check = Some(Input::INPCK),
            ("parity-check", "ignore") => self.parity_check = Some(Input::INPCK | Input::IGNPAR),
            ("stop-bits", bits @ ("1" | "2")) => self.two_stop_bits = Some(bits == "2"),
            _ => return None,
        }
        Some(())
    }

    pub fn open(&self) -> io::Result<Stream> {
        // Without O_NONBLOCK, opening would wait for a modem's carrier.
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let device = fcntl::open(&self.path, flags, Mode::empty())?;
        let mut settings = termios::tcgetattr(&device)?;
        termios::cfmakeraw(&mut settings);
        // Packets may hold the bytes of software flow control.
        settings.input_flags -= Input::IXOFF;
        settings.control_flags |= Control::CLOCAL | Control::CREAD;
        if let Some(parity) = self.parity {
            settings.control_flags = (settings.control_flags - PARITY) | parity;
        }
        if let Some(check) = self.parity_check {
            settings.input_flags = (settings.input_flags - Input::INPCK - Input::IGNPAR) | check;
        }
        if let Some(two) = self.two_stop_bits {
            settings.control_flags.set(Control::CSTOPB, two);
        }
        termios::tcsetattr(&device, SetArg::TCSANOW, &settings)?;
        if let Some(baud) = self.baud {
            set_baud(&device, baud)?;
        }
        Stream::new(device)
    }
}

/// `termios2` takes any rate, where `cfsetspeed` knows only a list.
fn set_baud(device: &OwnedFd, baud: u32) -> nix::Result<()> {
    // SAFETY: zeroes are a valid `termios2`, which is what both requests take.
    unsafe {
        let mut settings: libc::termios2 = std::mem::zeroed();
        Errno::result(libc::ioctl(
            device.as_raw_fd(),
            libc::TCGETS2,
            &mut settings,
        ))?;
        settings.c_cflag = settings.c_cflag & !(libc::CBAUD | libc::CIBAUD) | libc::BOTHER;
        settings.c_ospeed = baud;
        Errno::result(libc::ioctl(device.as_raw_fd(), libc::TCSETS2, &settings)).map(drop)
    }
}
