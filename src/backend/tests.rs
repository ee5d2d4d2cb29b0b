//! What every backend must do, whatever runs on it.

use super::{Buffer, Command, Direction, Span, Staging, Transfer, block_on};
use crate::{
    Device, ErrorKind,
    denoise::tuning::{TrialProblem, kernels},
    kernel::{Carry, Constants, Fields, INBOX, Kernel, OUTBOX, Step},
    support::on_every_backend,
};

on_every_backend!(
    a_command_that_passes_the_end_of_a_buffer_is_refused,
    fields_are_loaded_and_emitted_as_the_table_says
);

fn transfer(direction: Direction, staging: &Staging, buffer: &Buffer, offset: u64, bytes: u64) -> Command {
    Command::Transfer(Transfer {
        direction,
        staging: staging.clone(),
        buffer: buffer.clone(),
        offset,
        bytes,
        moves: false,
    })
}

fn complete(device: &Device, command: Command) -> crate::Result<()> {
    block_on(device.backend().wait(&device.backend().enqueue(vec![command])?))
}

fn floats_in(device: &Device, buffer: &Buffer) -> Vec<f32> {
    let mut floats = vec![0.0; buffer.bytes as usize / 4];
    crate::transfer::fetch(device, buffer, 0, bytemuck::cast_slice_mut(&mut floats)).unwrap();
    floats
}

fn a_command_that_passes_the_end_of_a_buffer_is_refused(device: &Device) {
    let backend = device.backend();
    let [small, large] = [64, 256].map(|bytes| backend.allocate(bytes).unwrap());
    let [up, down] = [Direction::Upload, Direction::Download].map(|way| backend.allocate_staging(128, way).unwrap());
    let copy = |from, to, bytes| Command::Copy {
        from: small.clone(),
        to: large.clone(),
        spans: vec![Span { from, to, bytes }],
    };
    let step = TrialProblem { size: [4, 4, 4], iterations: 1, ..TrialProblem::default() }.step(&backend.limits());
    for command in [
        transfer(Direction::Upload, &up, &large, 0, 132),
        transfer(Direction::Upload, &up, &small, 4, 64),
        transfer(Direction::Download, &down, &large, 0, 132),
        transfer(Direction::Download, &down, &large, u64::MAX - 3, 8),
        copy(4, 0, 64),
        copy(0, 196, 64),
        Command::Run { kernel: Kernel::Sweep(step.clone()), buffers: vec![small.clone(); 8] },
        Command::Run { kernel: Kernel::Sweep(step), buffers: vec![backend.allocate(1 << 16).unwrap(); 7] },
    ] {
        assert_eq!(complete(device, command).unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    complete(device, copy(0, 192, 64)).unwrap();
    complete(device, transfer(Direction::Upload, &up, &large, 128, 128)).unwrap();
}

/// Each carried field gets numbers of its own, and a pass of no iterations hands them on.
fn fields_are_loaded_and_emitted_as_the_table_says(device: &Device) {
    let models = |has_y| {
        let coupled = |extrapolates| Fields { channels: 3, ..Fields::tv(has_y, extrapolates) };
        [Fields::tv(has_y, true), Fields::tv(has_y, false), coupled(true), coupled(false), Fields::tgv(has_y)]
    };
    for (size, fields) in
        [[3, 2, 16], [3, 1, 16]].into_iter().flat_map(|size| models(size[1] > 1).map(|own| (size, own)))
    {
        let (backend, has_y, voxels) = (device.backend(), size[1] > 1, size.iter().product::<usize>());
        for gpu_kernel in kernels(device, has_y).into_iter().take(if fields.is_plain_tv() { usize::MAX } else { 1 }) {
            let step = TrialProblem { size, ..TrialProblem::default() }.step(&backend.limits().with(gpu_kernel, has_y));
            let constants = Constants { fields, ..step.constants };
            let step = Step { restores: Carry::State, saves: Carry::State, constants, ..step };
            let (layout, samples) = (step.layout, voxels * fields.channels);
            let sizes = layout
                .field_bytes(fields)
                .into_iter()
                .chain([step.inbox(), step.outbox()].map(|mailbox| 4 * mailbox.end as u64));
            let buffers: Vec<_> = sizes.map(|bytes| backend.allocate(bytes.max(4)).unwrap()).collect();
            let inbox: Vec<f32> = (0..step.inbox().end).map(|index| index as f32).collect();
            crate::transfer::store(device, &buffers[INBOX], 0, bytemuck::cast_slice(&inbox)).unwrap();
            complete(device, Command::Run { kernel: Kernel::Sweep(step), buffers: buffers.clone() }).unwrap();

            let carried = fields.rings(layout.is_blocked()).filter(|ring| ring.travels_with(Carry::State));
            for (ring, sent) in carried.zip(inbox[samples..].chunks(voxels)) {
                let held = floats_in(device, &buffers[ring.buffer]);
                assert_eq!(held[ring.position * layout.ring_slices * layout.slice..][..voxels], *sent, "{ring:?}");
            }
            assert_eq!(floats_in(device, &buffers[OUTBOX]), inbox[samples..]);
        }
    }
}

/// A transfer on CUDA uses the very memory that `read` and `write` lend out.
#[test]
#[cfg(feature = "cuda")]
fn pinned_memory_is_lent_out_only_when_its_transfer_is_over() {
    crate::support::on("cuda", |device| {
        let backend = device.backend();
        let buffer = backend.allocate(4).unwrap();
        let [up, down] = [Direction::Upload, Direction::Download].map(|way| backend.allocate_staging(4, way).unwrap());
        let fill = |value: u8| {
            backend.write(&up, &mut |mut writer| {
                writer.put(0, &[value; 4]);
                Ok(())
            })
        };
        fill(1).unwrap();
        backend.enqueue(vec![transfer(Direction::Upload, &up, &buffer, 0, 4)]).unwrap();
        fill(2).unwrap();
        backend.enqueue(vec![transfer(Direction::Download, &down, &buffer, 0, 4)]).unwrap();
        let mut arrived = Vec::new();
        let keep = &mut |bytes: &[u8]| {
            arrived = bytes.to_vec();
            Ok(())
        };
        backend.read(&down, keep).unwrap();
        assert_eq!(arrived, [1; 4]);
    });
}
