//! Runs that keep their state in a journal, and are stopped again and again.

use std::{
    ops::{ControlFlow, Range},
    path::PathBuf,
    time::Duration,
};

use ndarray::{Array3, ArrayD, s};

use super::pipeline::piecewise;
use crate::{
    DType, Denoiser, Device, ErrorKind, Method, Result,
    backend::block_on,
    denoise::{
        journal::{Journal, Leg},
        spill::SourceAndSink,
    },
    kernel::Window,
    support::{assert_same_bits, noise, on_every_backend, run},
    volume::RawVolume,
};

on_every_backend!(legs_that_are_stopped_and_carried_on_change_no_bit);

/// It keeps the states of one image, and tolerates no loss at all.
struct Strict {
    folder: tempfile::TempDir,
    steps: Option<usize>,
    /// The step that the unfinished leg ends at, and the voxels that it has written.
    next: Option<(usize, Array3<bool>)>,
    legs_resumed: usize,
}

impl Strict {
    fn path(&self, steps: usize) -> PathBuf {
        self.folder.path().join(steps.to_string())
    }
}

impl Journal for Strict {
    fn state(&mut self, _: &[Range<usize>], shape: &[usize]) -> Option<(usize, Box<dyn SourceAndSink>)> {
        Some((self.steps?, Box::new(RawVolume::named(&self.path(self.steps?), shape, DType::F32).unwrap())))
    }

    fn unfinished_leg(&self, _: &[Range<usize>]) -> Option<usize> {
        self.next.as_ref().map(|next| next.0)
    }

    fn begin_leg(&mut self, _: &[Range<usize>], steps: usize, shape: &[usize]) -> Result<Leg> {
        let (state, [z, y, x]) =
            (RawVolume::named(&self.path(steps), shape, DType::F32)?, [shape[2], shape[3], shape[4]]);
        let (_, written) = self.next.get_or_insert_with(|| (steps, Array3::default((z, y, x))));
        let whole_slices = written.outer_iter().take_while(|slice| slice.iter().all(|&voxel| voxel)).count();
        self.legs_resumed += usize::from(whole_slices > 0);
        let unwritten = Vec::from_iter((whole_slices < z).then_some([whole_slices..z, 0..y, 0..x]));
        Ok(Leg { state: Box::new(state), unwritten })
    }

    fn state_written(&mut self, window: &Window) -> Result<()> {
        let [z, y, x] = window.clone();
        self.next.as_mut().unwrap().1.slice_mut(s![z, y, x]).fill(true);
        Ok(())
    }

    fn end_leg(&mut self) -> Result<()> {
        let (steps, written) = self.next.take().unwrap();
        assert!(written.iter().all(|&voxel| voxel));
        self.steps = Some(steps);
        Ok(())
    }

    fn loss_limit(&self) -> Option<Duration> {
        Some(Duration::ZERO)
    }

    fn has_room_for(&self, _: u64) -> bool {
        true
    }
}

fn legs_that_are_stopped_and_carried_on_change_no_bit(device: &Device) {
    let (mut rng, mut legs_resumed) = (fastrand::Rng::with_seed(2), 0);
    let usual = Denoiser::builder().weight(0.2).iterations(20);
    for (shape, settings) in [
        (&[60, 9, 11][..], usual.clone()),
        (&[70, 40], usual.clone().method(Method::Ramp)),
        (&[30, 9, 11], usual.clone().model(crate::Model::Tgv)),
        (&[70, 20, 2], usual.couple_channels(true).axes("YXC")),
    ] {
        let input = noise(shape, 1);
        let mut probe = piecewise(device, 1 << 10, 2);
        (probe.limits.slab_voxels, probe.limits.slab_slices, probe.limits.slices_per_phase) = (1, 5, 0);
        let mut journal = Strict { folder: tempfile::tempdir().unwrap(), steps: None, next: None, legs_resumed: 0 };
        let mut output = ArrayD::<f32>::zeros(shape);
        for attempt in 1.. {
            let mut ticks = 0..attempt * rng.usize(10..20);
            let observer = &mut |_| ticks.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()));
            let mut denoiser = settings.build(&probe.device()).unwrap();
            match block_on(denoiser.carry_out(&mut input.view(), &mut output.view_mut(), &mut journal, observer)) {
                Ok(_) => break,
                Err(error) => assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}"),
            }
        }
        assert!(journal.steps >= Some(12));
        assert_same_bits(&output, &run(&settings, device, &input).0);
        legs_resumed += journal.legs_resumed;
    }
    assert!(legs_resumed > 0);
}
