use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use weightspill_device::boards::Board;
use weightspill_device::qemu::Qemu;
use weightspill_device::{DeviceError, serial};

use crate::board::probe;
use crate::output::{self, Format, Page, Report};

#[derive(Serialize, JsonSchema)]
pub struct Devices {
    boards: Vec<Listed>,
    has_qemu: bool,
    serial_ports: Vec<String>,
    probes: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
struct Listed {
    #[serde(flatten)]
    board: Board,
    has_target: bool,
}

pub fn run(format: Format) -> Result<()> {
    let boards = Board::all()
        .or_else(|error| if matches!(error, DeviceError::NoCheckout) { Ok(Vec::new()) } else { Err(error) })?;
    let boards = boards.into_iter().map(|board| Listed { has_target: board.has_target(), board }).collect();
    output::print(
        &Devices {
            boards,
            has_qemu: Qemu::check_installed().is_ok(),
            serial_ports: serial::ports(),
            probes: probe::probes(),
        },
        format,
    )
}

impl Report for Devices {
    fn write_text(&self, page: &mut Page) {
        for Listed { board, has_target } in &self.boards {
            let specs: Vec<String> = board.specs().map(|spec| spec.to_string()).collect();
            let missing =
                if *has_target { String::new() } else { format!("; {}", DeviceError::NoTarget(board.target.clone())) };
            page.line(&board.name, format!("{}{missing}", specs.join(" or ")));
        }
        if self.boards.is_empty() {
            page.line("boards", DeviceError::NoCheckout.to_string());
        }
        if !self.has_qemu {
            page.line("QEMU", DeviceError::NoQemu.to_string());
        }
        let ports: Vec<String> = self.serial_ports.iter().map(|port| format!("serial:{port}")).collect();
        for (label, found) in [("serial ports", &ports), ("probes", &self.probes)] {
            page.line(label, if found.is_empty() { "none".to_owned() } else { found.join(", ") });
        }
    }
}
