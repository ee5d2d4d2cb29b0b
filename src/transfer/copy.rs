//! Occasional copies to and from a device, outside any pipeline.

use std::sync::Mutex;

use crate::{
    Device, DeviceKind,
    backend::{Backend, Buffer, Command, Direction, IN_BROWSER, Staging, Transfer, block_on},
    error::{Result, ensure, lock},
};

const BOUNCE_BYTES: usize = 1 << 20;

/// A staging buffer for each direction, kept for occasional transfers outside any pipeline.
type Bounce = Mutex<[Option<Staging>; 2]>;

fn check_may_wait(device: &Device) -> Result<()> {
    ensure!(
        !IN_BROWSER || device.info().kind() == DeviceKind::Cpu,
        InvalidArgument,
        "a browser cannot block on a copy to or from its GPU; use arrays on the host, or give `run_async` buffers of \
         finite f32, a weight above zero and no `keep_nan`"
    );
    Ok(())
}

/// Copies any bytes of a device buffer to the host, and waits for them.
pub(crate) fn fetch(device: &Device, buffer: &Buffer, offset: u64, out: &mut [u8]) -> Result<()> {
    check_may_wait(device)?;
    let backend = device.backend();
    let bounce = device.attachment(Bounce::default);
    let bounce = &mut *lock(&bounce);
    for (at, out) in (offset..).step_by(BOUNCE_BYTES - 4).zip(out.chunks_mut(BOUNCE_BYTES - 4)) {
        let skip = (at % 4) as usize;
        let staging = bounce_buffer(backend, bounce, Direction::Download)?;
        complete(
            backend,
            Direction::Download,
            &staging,
            buffer,
            at - skip as u64,
            (skip + out.len()).next_multiple_of(4),
        )?;
        backend.read(&staging, &mut |bytes| {
            out.copy_from_slice(&bytes[skip..][..out.len()]);
            Ok(())
        })?;
    }
    Ok(())
}

/// Copies bytes to any place in a device buffer, and waits until they are there.
pub(crate) fn store(device: &Device, buffer: &Buffer, offset: u64, bytes: &[u8]) -> Result<()> {
    check_may_wait(device)?;
    let backend = device.backend();
    for (at, bytes) in (offset..).step_by(BOUNCE_BYTES - 4).zip(bytes.chunks(BOUNCE_BYTES - 4)) {
        // Devices move whole words, so the bytes that share the first and the last are read first.
        let (skip, end) = ((at % 4) as usize, at + bytes.len() as u64);
        let (mut before, mut after) = (vec![0; skip], vec![0; (end.wrapping_neg() % 4) as usize]);
        fetch(device, buffer, at - skip as u64, &mut before)?;
        fetch(device, buffer, end, &mut after)?;
        let bounce = device.attachment(Bounce::default);
        let bounce = &mut *lock(&bounce);
        let staging = bounce_buffer(backend, bounce, Direction::Upload)?;
        backend.write(&staging, &mut |mut writer| {
            [(0, &before[..]), (skip, bytes), (skip + bytes.len(), &after)]
                .into_iter()
                .for_each(|(at, part)| writer.put(at, part));
            Ok(())
        })?;
        complete(backend, Direction::Upload, &staging, buffer, at - skip as u64, skip + bytes.len() + after.len())?;
    }
    Ok(())
}

fn bounce_buffer(backend: &dyn Backend, kept: &mut [Option<Staging>; 2], direction: Direction) -> Result<Staging> {
    Ok(match &mut kept[direction as usize] {
        Some(staging) => staging.clone(),
        none => none.insert(backend.allocate_staging(BOUNCE_BYTES as u64, direction)?).clone(),
    })
}

fn complete(
    backend: &dyn Backend,
    direction: Direction,
    staging: &Staging,
    buffer: &Buffer,
    offset: u64,
    bytes: usize,
) -> Result<()> {
    let transfer = Transfer {
        direction,
        staging: staging.clone(),
        buffer: buffer.clone(),
        offset,
        bytes: bytes as u64,
        moves: false,
    };
    block_on(backend.wait(&backend.enqueue(vec![Command::Transfer(transfer)])?))
}
