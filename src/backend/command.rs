//! What a backend is asked to do.

use super::handle::{Buffer, Staging};
use crate::{error::Result, error::ensure, kernel::Kernel};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Upload,
    Download,
}

/// Every offset and length is in bytes, and a multiple of four.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "nearly every submission has a kernel, so boxing it would save nothing")]
pub(crate) enum Command {
    Transfer(Transfer),
    /// Between two different buffers of the device.
    Copy {
        from: Buffer,
        to: Buffer,
        spans: Vec<Span>,
    },
    Run {
        kernel: Kernel,
        buffers: Vec<Buffer>,
    },
}

/// Between the start of a staging buffer and `offset` in a device buffer.
#[derive(Clone)]
pub(crate) struct Transfer {
    pub direction: Direction,
    pub staging: Staging,
    pub buffer: Buffer,
    pub offset: u64,
    pub bytes: u64,
    /// Whether the rest of both buffers' contents may be lost. The CPU then swaps the buffers and copies nothing.
    pub moves: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub from: u64,
    pub to: u64,
    pub bytes: u64,
}

impl Command {
    fn fits(&self) -> bool {
        let within = |start: u64, bytes: u64, length: u64| start.checked_add(bytes).is_some_and(|end| end <= length);
        match self {
            Self::Transfer(Transfer { staging, buffer, offset, bytes, .. }) => {
                within(0, *bytes, staging.bytes) && within(*offset, *bytes, buffer.bytes)
            }
            Self::Copy { from, to, spans } => spans
                .iter()
                .all(|span| within(span.from, span.bytes, from.bytes) && within(span.to, span.bytes, to.bytes)),
            Self::Run { kernel, buffers } => kernel.fits(&Vec::from_iter(buffers.iter().map(|buffer| buffer.bytes))),
        }
    }

    /// A transfer that [`moves`](Transfer::moves).
    pub fn hand_over(direction: Direction, staging: &Staging, buffer: &Buffer, offset: u64, bytes: u64) -> Self {
        Self::Transfer(Transfer {
            direction,
            staging: staging.clone(),
            buffer: buffer.clone(),
            offset,
            bytes,
            moves: true,
        })
    }
}

/// Commands that stay within their buffers. Only [`Checked::new`] makes them, so a backend may rely on that.
pub(crate) struct Checked(Vec<Command>);

impl Checked {
    pub fn new(commands: Vec<Command>) -> Result<Self> {
        ensure!(
            commands.iter().all(Command::fits),
            InvalidArgument,
            "a command would reach outside its buffers; this is a bug in stillvox"
        );
        Ok(Self(commands))
    }

    pub fn into_commands(self) -> Vec<Command> {
        self.0
    }
}
