//! A serial port at 115,200 baud.

use std::io::ErrorKind;
use std::time::Duration;

use serialport::SerialPort;

use crate::{DeviceError, Link, Result};

/// A frame takes far less than this to send.
const WRITE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Serial(Box<dyn SerialPort>);

impl Serial {
    pub fn open(path: &str) -> Result<Self> {
        serialport::new(path, 115_200).open().map(Self).map_err(|error| DeviceError::Port(error.to_string()))
    }
}

pub fn ports() -> Vec<String> {
    // Listing panics where Linux has no /sys.
    let can_list = !cfg!(target_os = "linux") || std::path::Path::new("/sys/class/tty").is_dir();
    let ports = can_list.then(serialport::available_ports).into_iter().flatten().flatten();
    ports.map(|port| port.port_name).collect()
}

impl Link for Serial {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.set_timeout(WRITE_PATIENCE).map_err(std::io::Error::from)?;
        Ok(self.0.write_all(bytes)?)
    }

    fn read(&mut self, bytes: &mut [u8], patience: Duration) -> Result<usize> {
        self.0.set_timeout(patience).map_err(std::io::Error::from)?;
        match self.0.read(bytes) {
            Err(error) if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Interrupted) => Ok(0),
            read => Ok(read?),
        }
    }
}
