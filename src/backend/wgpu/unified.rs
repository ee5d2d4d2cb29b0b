//! Where the GPU shares the host's memory, a sweep reads and writes the staging buffers themselves.

use crate::{
    backend::{Command, Direction, Transfer},
    kernel::{INBOX, Kernel, OUTBOX},
};

pub(super) const FEATURE: wgpu::Features = wgpu::Features::MAPPABLE_PRIMARY_BUFFERS;

/// The transfers whose staging buffers can stand in for their device buffers, throughout a
/// submission: those that fill an inbox or empty an outbox, for one sweep and nothing else.
pub(super) fn shortcuts(commands: &[Command]) -> Vec<&Transfer> {
    let qualifies = |transfer: &Transfer| {
        let mut users = commands.iter().filter(|command| match command {
            Command::Transfer(other) => {
                !std::ptr::eq(other, transfer) && other.buffer.handle.is(&transfer.buffer.handle)
            }
            Command::Copy { from, to, .. } => {
                from.handle.is(&transfer.buffer.handle) || to.handle.is(&transfer.buffer.handle)
            }
            Command::Run { buffers, .. } => buffers.iter().any(|buffer| buffer.handle.is(&transfer.buffer.handle)),
        });
        let (Some(Command::Run { kernel: Kernel::Sweep(step), buffers }), None) = (users.next(), users.next()) else {
            return false;
        };
        let (level, mailbox) =
            if transfer.direction == Direction::Upload { (0, INBOX) } else { (step.emit_level(), OUTBOX) };
        transfer.moves
            && transfer.offset == 0
            && step.levels.contains(&level)
            && buffers[mailbox].handle.is(&transfer.buffer.handle)
    };
    let transfers = commands.iter().filter_map(|command| match command {
        Command::Transfer(transfer) => Some(transfer),
        _ => None,
    });
    transfers.filter(|transfer| qualifies(transfer)).collect()
}
