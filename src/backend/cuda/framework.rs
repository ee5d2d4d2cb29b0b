//! What it takes to work on a framework's arrays: copying between layouts, uploading into them, and ordering with its streams.

use std::{ffi::c_void, ptr, sync::Arc};

use super::{
    Cuda,
    driver::{Event, Shared, call},
    memory::{DeviceMemory, PinnedMemory},
};
use crate::{
    backend::{Backend, Buffer, Staging},
    error::{Result, ensure, lock},
    kernel::WORKGROUP,
};

const MOST_AXES: usize = 6;
/// Enough to fill any card. Each invocation takes several samples of a larger array.
const MOST_GROUPS: u64 = 1 << 14;

/// `Params` in `restride.cu`.
#[derive(Default)]
#[repr(C)]
struct Params {
    count: u64,
    shape: [u64; MOST_AXES],
    from_strides: [i64; MOST_AXES],
    to_strides: [i64; MOST_AXES],
    axes: u32,
    sample_bytes: u32,
    groups: u32,
}

impl Params {
    /// Axes that follow on from each other in both layouts are joined, since each costs a division.
    fn new(shape: &[usize], sample_bytes: usize, from: &[i64], to: &[i64]) -> Result<Self> {
        let mut axes: Vec<(u64, i64, i64)> = Vec::new();
        for ((&side, &from), &to) in shape.iter().zip(from).zip(to).rev().filter(|&((&side, _), _)| side != 1) {
            match axes.last_mut() {
                Some(inner) if (from, to) == (inner.0 as i64 * inner.1, inner.0 as i64 * inner.2) => {
                    inner.0 *= side as u64
                }
                _ => axes.push((side as u64, from, to)),
            }
        }
        ensure!(axes.len() <= MOST_AXES, InvalidArgument, "an array may have at most {MOST_AXES} axes");
        let count: u64 = axes.iter().map(|axis| axis.0).product();
        let groups = count.div_ceil(WORKGROUP as u64).clamp(1, MOST_GROUPS) as u32;
        let mut params =
            Self { count, axes: axes.len() as u32, sample_bytes: sample_bytes as u32, groups, ..Self::default() };
        for (at, axis) in axes.into_iter().enumerate() {
            (params.shape[at], params.from_strides[at], params.to_strides[at]) = axis;
        }
        Ok(params)
    }
}

/// Queues a copy from the first layout to the second. Each is a buffer that starts at the first sample, and the
/// bytes from one sample to the next along each axis.
///
/// # Safety
///
/// Every sample of both layouts must lie aligned in memory of the backend's context, until the copy is over.
pub(crate) unsafe fn restride(
    backend: &dyn Backend,
    shape: &[usize],
    sample_bytes: usize,
    [from, to]: [(&Buffer, &[i64]); 2],
) -> Result<()> {
    let (cuda, mut params) = (Cuda::of(backend)?, Params::new(shape, sample_bytes, from.1, to.1)?);
    let (from, to) = (from.0.handle.get::<DeviceMemory>()?, to.0.handle.get::<DeviceMemory>()?);
    let (mut addresses, groups) = ([from.address, to.address], params.groups);
    let mut arguments = [addresses.as_mut_ptr().cast::<c_void>(), (&raw mut params).cast()];
    let launch = || {
        let (mut function, stream, arguments) = (ptr::null_mut(), cuda.compute.0, arguments.as_mut_ptr());
        // SAFETY: the module is loaded, and the name ends in a zero. The driver copies both structs, which have the
        // kernel's layout, before it returns. The caller answers for the samples.
        unsafe {
            call!(cuModuleGetFunction(&mut function, cuda.context.module.0, c"restride".as_ptr()))?;
            call!(cuLaunchKernel(function, groups, 1, 1, WORKGROUP as u32, 1, 1, 0, stream, arguments, ptr::null_mut()))
        }
    };
    let _in_turn = lock(&cuda.submitting);
    cuda.guarded(|| cuda.context.enter(|| cuda.in_order(cuda.compute, &[&from.usage, &to.usage], launch))).map(drop)
}

/// Some bytes of a staging buffer, and where on the card they go.
#[derive(Clone, Copy)]
pub(crate) struct Parcel {
    pub offset: usize,
    pub address: u64,
    pub bytes: usize,
}

/// Queues the uploads. The staging buffer cannot be written or freed until they are over.
///
/// # Safety
///
/// Each parcel must lie within the staging buffer, and its address have room for it until the mark is reached.
pub(crate) unsafe fn upload(
    backend: &dyn Backend,
    staging: &Staging,
    mut parcels: impl Iterator<Item = Parcel>,
) -> Result<Mark> {
    let (cuda, pinned) = (Cuda::of(backend)?, staging.handle.get::<PinnedMemory>()?);
    let queue = |host: *mut c_void| {
        // SAFETY: the caller answers for both ends of each copy.
        parcels.try_for_each(|Parcel { offset, address, bytes }| unsafe {
            call!(cuMemcpyHtoDAsync_v2(address, host.byte_add(offset), bytes, cuda.upload.0))
        })?;
        Event::record(&cuda.context, cuda.upload)
    };
    cuda.guarded(|| cuda.context.enter(|| pinned.transfer(cuda.upload, queue))).map(Mark)
}

/// Holds back later uploads until `stream` has done what it has queued.
///
/// # Safety
///
/// `stream` must be a live stream of the card's primary context.
pub(crate) unsafe fn upload_after(backend: &dyn Backend, stream: *mut c_void) -> Result<()> {
    let cuda = Cuda::of(backend)?;
    cuda.context.enter(|| Event::record(&cuda.context, Shared(stream.cast()))?.precede(cuda.upload))
}

/// The stream that kernels and copies within the card run on.
pub(crate) fn compute_stream(backend: &dyn Backend) -> Result<*mut c_void> {
    Ok(Cuda::of(backend)?.compute.0.cast())
}

/// The end of some work that has been queued on a card.
pub struct Mark(Arc<Event>);

impl Mark {
    /// For all that is on the [compute stream](compute_stream).
    pub(crate) fn new(backend: &dyn Backend) -> Result<Self> {
        let cuda = Cuda::of(backend)?;
        cuda.guarded(|| cuda.context.enter(|| Event::record(&cuda.context, cuda.compute))).map(Self)
    }

    /// Blocks until the card gets here.
    ///
    /// # Errors
    ///
    /// If the card is lost.
    pub fn wait(&self) -> Result<()> {
        self.0.wait()
    }

    /// Holds back later work on `stream` until the card gets here.
    ///
    /// # Safety
    ///
    /// `stream` must be a live stream of the card's primary context.
    ///
    /// # Errors
    ///
    /// If the card is lost.
    pub unsafe fn hold_back(&self, stream: *mut c_void) -> Result<()> {
        self.0.context.enter(|| self.0.precede(Shared(stream.cast())))
    }
}
